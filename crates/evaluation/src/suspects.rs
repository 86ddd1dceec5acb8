//! The samples whose scores speak most against their labels, as a sheet to look at and a list to correct.

use anyhow::Result;
use common::table;
use ingest::sheet;
use scoring::SPOOF;
use shards::crop;

use crate::selection::Selection;

/// `cluemap update --changes` reads the first four.
const COLUMNS: [&str; 8] = ["source", "frame", "data", "new_label", "label", "score", "sheet_row", "sheet_column"];

pub struct Suspects {
    pub list: Vec<u8>,
    pub sheet: Vec<u8>,
}

impl Suspects {
    pub fn of(selection: &Selection, scores: &[f64], threshold: f64) -> Result<Suspects> {
        let labels = selection.labels();
        // The way from the threshold to each class's extreme counts as 1, since a threshold may lie near either end.
        let reach = [
            scores.iter().fold(threshold, |highest, &score| highest.max(score)) - threshold,
            threshold - scores.iter().fold(threshold, |lowest, &score| lowest.min(score)),
        ];
        let doubt = |row: usize| {
            let offset = scores[row] - threshold;
            let position = offset / reach[usize::from(offset < 0.0)].max(f64::MIN_POSITIVE);
            if labels[row] == SPOOF { -position } else { position }
        };
        let mut rows = Vec::from_iter(0..scores.len());
        rows.sort_by(|&first, &second| doubt(second).total_cmp(&doubt(first)));
        rows.truncate(sheet::ROWS * sheet::COLUMNS);

        let line = |(place, &row): (usize, &usize)| {
            let (set, sample) = &selection.rows[row];
            [
                sample.source.clone(),
                sample.frame.map(|frame| frame.to_string()).unwrap_or_default(),
                selection.sets[*set].location().to_owned(),
                String::new(),
                if sample.label == SPOOF { "spoof" } else { "live" }.to_owned(),
                scores[row].to_string(),
                (place / sheet::COLUMNS + 1).to_string(),
                (place % sheet::COLUMNS + 1).to_string(),
            ]
        };
        let list = table::write_csv([COLUMNS.map(String::from)].into_iter().chain(rows.iter().enumerate().map(line)))?;
        let pixels = selection.read(&rows)?;
        let crops = pixels.chunks(crop::bytes(selection.sets[0].side())).zip(&rows);
        let cells = Vec::from_iter(crops.map(|(pixels, &row)| (pixels.to_vec(), labels[row])));
        Ok(Suspects { list, sheet: sheet::encode(cells.chunks(sheet::COLUMNS).map(Vec::from).collect())? })
    }
}

/// Whether a file is such a list, in which nobody has filled in a new label.
pub fn is_untouched_list(content: &[u8]) -> bool {
    let Ok(table) = table::Table::read("", content, &[]) else { return false };
    table.columns() == COLUMNS && table.rows().all(|row| row.is_ok_and(|row| row.get(3).is_empty()))
}
