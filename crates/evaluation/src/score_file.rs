//! Files of scores: `label,score` and any other columns.

use std::collections::HashMap;

use anyhow::Result;
use common::fault::refuse;
use common::table::{self, Labels, Row, Table, columns, plain_name};
use ingest::{SplitColumn, SplitNames};
use scoring::{Column, LIVE, SPOOF, Samples};
use shards::Split;

use crate::selection::Selection;

const MAX_BYTES: u64 = 1 << 30;
/// The first columns of what [`write`] writes.
const WRITTEN_COLUMNS: [&str; 8] = ["source", "frame", "label", "score", "decision", "subject", "video", "attack"];
/// Columns that [`write`] adds. They do not describe the sample, so the rates are not broken down by them.
const IGNORED: [&str; 2] = ["decision", "frame"];

/// Some rows of a file.
#[derive(Default)]
pub struct Part {
    pub samples: Samples,
    lines: Vec<u64>,
    names: Column,
    frames: Column,
}

/// A file's rows by split. Without a column of splits, all are test rows.
#[derive(Default)]
pub struct ScoreFile {
    pub dev: Part,
    pub test: Part,
    /// Whether 0 and 1 were assumed to mean live and spoof, because the user did not say what they mean.
    pub assumed_numbers: bool,
    /// If so, the scores here are negated.
    pub higher_is_live: bool,
}

/// Where each thing is in a row.
struct Columns {
    label: usize,
    score: usize,
    attack: Option<usize>,
    subject: Option<usize>,
    video: Option<usize>,
    split: Option<SplitColumn>,
    name: Option<usize>,
    frame: Option<usize>,
    others: Vec<(String, usize)>,
}

impl ScoreFile {
    pub fn read(location: &str, labels: &Labels, split_names: &SplitNames, higher_is_live: bool) -> Result<ScoreFile> {
        if std::fs::metadata(location).is_ok_and(|file| file.len() > MAX_BYTES) {
            refuse!("{location} is over the limit of 1 GiB for a file of scores; check the path, or drop columns");
        }
        let table = Table::read(location, &storage::read_file(location)?, &[columns::LABEL, &any_score()])?;
        let columns = Columns::of(&table, split_names)?;
        if columns.split.is_none() {
            split_names.refuse_unused(location)?;
        }
        let higher_is_live = higher_is_live || table.column(columns::SCORE).is_none();
        let mut file = ScoreFile { higher_is_live, ..ScoreFile::default() };
        for part in [&mut file.dev, &mut file.test] {
            part.samples.others = columns.others.iter().map(|(name, _)| (name.clone(), Column::default())).collect();
        }
        for row in table.rows() {
            let row = row?;
            let part = match columns.split.as_ref().map(|split| split.read(&row)).transpose()? {
                Some(Split::Train) => continue,
                Some(Split::Dev) => &mut file.dev,
                Some(Split::Test) | None => &mut file.test,
            };
            part.push(&row, &columns, read_label(&row, columns.label, labels)?)?;
            file.assumed_numbers |= labels.is_empty() && table::label_word(row.get(columns.label)).is_none();
        }
        if higher_is_live {
            file.dev.samples.scores.iter_mut().chain(&mut file.test.samples.scores).for_each(|score| *score = -*score);
        }
        let samples = &mut file.test.samples;
        samples.subject = samples.subject.merged_by(plain_name);
        samples.video = samples.video.merged_by(plain_name);
        file.test.check_videos(location)?;
        Ok(file)
    }
}

fn any_score() -> Vec<&'static str> {
    [columns::SCORE, columns::LIVE_SCORE].concat()
}

impl Columns {
    fn of(table: &Table, split_names: &SplitNames) -> Result<Columns> {
        let label = table.column(columns::LABEL).expect("the table has the required columns");
        let score = table.column(&any_score()).expect("the table has the required columns");
        let attack = table.column(columns::ATTACK);
        let subject = table.column(columns::SUBJECT);
        let video = table.column(columns::VIDEO);
        let name = table.column(&[&["source"], columns::PATH, &["name"]].concat());
        // The further columns of our own file are labels, even where one looks like splits, as `data set` may.
        let is_ours = table.columns().iter().take(WRITTEN_COLUMNS.len()).eq(WRITTEN_COLUMNS);
        let may_have_splits = !is_ours || table.column(&["split"]).is_some();
        let split = if may_have_splits { SplitColumn::find(table, split_names)? } else { None };
        let is_other = |(header, column): &(String, usize)| {
            let is_used = [Some(label), Some(score), attack, subject, video, name].contains(&Some(*column))
                || split.as_ref().is_some_and(|split| split.uses(*column));
            !header.is_empty() && !IGNORED.contains(&header.as_str()) && !is_used
        };
        let others = table.columns().iter().cloned().zip(0..).filter(is_other).collect();
        Ok(Columns { label, score, attack, subject, video, split, name, frame: table.column(&["frame"]), others })
    }
}

impl Part {
    /// What to call a row in the report.
    pub fn name(&self, row: usize) -> String {
        let line = self.lines[row];
        match [self.names.get(row), self.samples.video.get(row)].into_iter().find(|name| !name.is_empty()) {
            Some(name) => format!("{name} (line {line})"),
            None => format!("line {line}"),
        }
    }

    /// Each row's file and frame, as a run names them.
    pub fn keys(&self) -> Vec<String> {
        let key = |row| match (self.names.get(row), self.frames.get(row)) {
            (name, "") | (name @ "", _) => name.to_owned(),
            (name, frame) => format!("{name}, frame {frame}"),
        };
        (0..self.lines.len()).map(key).collect()
    }

    fn push(&mut self, row: &Row, columns: &Columns, label: u8) -> Result<()> {
        let text = row.get(columns.score);
        let Some(score) = table::number(text).filter(|score| score.is_finite()) else {
            return Err(row.refusal(format!("the score {text:?} is not a finite number; correct or remove the row")));
        };
        let cell = |column: Option<usize>| column.map_or("", |column| row.get(column));
        self.lines.push(row.line());
        self.names.push(cell(columns.name));
        self.frames.push(cell(columns.frame));
        let samples = &mut self.samples;
        samples.scores.push(score);
        samples.labels.push(label);
        // "Print" and "print" are one attack type.
        samples.attack.push(&cell(columns.attack).to_lowercase());
        samples.subject.push(cell(columns.subject));
        samples.video.push(cell(columns.video));
        for ((_, values), (_, column)) in samples.others.iter_mut().zip(&columns.others) {
            values.push(row.get(*column));
        }
        Ok(())
    }

    fn check_videos(&self, location: &str) -> Result<()> {
        let Samples { labels, subject, video, .. } = &self.samples;
        let mut first_rows = HashMap::new();
        for row in (0..labels.len()).filter(|&row| !video.get(row).is_empty()) {
            let first = *first_rows.entry((subject.get(row), video.get(row))).or_insert(row);
            if labels[first] != labels[row] {
                refuse!(
                    "{location}, line {}: the video {:?} has the other label on line {}; \
                     correct the label, or give each video its own name",
                    self.lines[row],
                    video.get(row),
                    self.lines[first]
                );
            }
        }
        Ok(())
    }
}

/// Unless the user says what labels mean, 0 is live and 1 is spoof.
fn read_label(row: &Row, column: usize, labels: &Labels) -> Result<u8> {
    let text = row.get(column);
    match (labels.of_cell(text), table::number(text)) {
        (Some(label), _) => Ok(label),
        (None, Some(0.0)) if labels.is_empty() => Ok(LIVE),
        (None, Some(1.0)) if labels.is_empty() => Ok(SPOOF),
        _ => Err(row.refusal(format!(
            "the label {text:?} is neither live nor spoof; write `live` or `spoof` (0 or 1), \
             or say what it means with --live or --spoof"
        ))),
    }
}

/// Whether a file starts as those that [`write`] writes.
pub fn is_written_by_us(start: &[u8]) -> bool {
    start.starts_with(WRITTEN_COLUMNS.join(",").as_bytes())
}

/// Every sample's score, in a form that [`ScoreFile::read`] takes. If only some rows are `rated`, a `split` column marks
/// the others as `train`, so that reading the file gives the same rates.
pub fn write(samples: &Samples, selection: &Selection, rated: &[usize], threshold: f64) -> Result<Vec<u8>> {
    let has_leaks = rated.len() < selection.rows.len();
    let class = |is_spoof: bool| if is_spoof { "spoof" } else { "live" };
    let mut header = WRITTEN_COLUMNS.map(String::from).to_vec();
    for (name, _) in &samples.others {
        let is_taken = name == "split" || header.contains(name);
        header.push(if is_taken { format!("{name} (label)") } else { name.clone() });
    }
    header.extend(has_leaks.then(|| "split".into()));
    let rows = selection.rows.iter().enumerate().map(|(row, (_, sample))| {
        let score = samples.scores[row];
        let mut cells = vec![
            sample.source.clone(),
            sample.frame.map(|frame| frame.to_string()).unwrap_or_default(),
            class(samples.labels[row] == SPOOF).to_owned(),
            score.to_string(),
            class(scoring::is_spoof(score, threshold)).to_owned(),
        ];
        let others = samples.others.iter().map(|(_, column)| column);
        let columns = [&samples.subject, &samples.video, &samples.attack].into_iter().chain(others);
        cells.extend(columns.map(|column| column.get(row).to_owned()));
        cells.extend(has_leaks.then(|| if rated.binary_search(&row).is_ok() { "test" } else { "train" }.into()));
        cells
    });
    table::write_csv(std::iter::once(header).chain(rows))
}
