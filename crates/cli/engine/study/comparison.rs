//! A study's table, from the runs that have results so far.

use anyhow::Result;
use report::{Comparison, Results, Row};
use storage::{OutputFile, Store};

use crate::study::file::Level;
use crate::study::{Study, Trial};

impl Study {
    /// `results` has an entry for each trial.
    pub fn table(&self, results: &[Option<Results>]) -> Comparison {
        let finished = Vec::from_iter(
            self.trials.iter().zip(results).filter_map(|(trial, results)| Some((trial, results.as_ref()?))),
        );
        let per_video = self.level == Level::Video && finished.iter().all(|(_, results)| results.per_video.is_some());
        let row_of = |name: &str, belongs: &dyn Fn(&Trial) -> bool| {
            let runs = || finished.iter().filter(|(trial, _)| belongs(trial)).map(|(_, results)| *results);
            let summaries =
                runs().map(|results| results.per_video.as_ref().filter(|_| per_video).unwrap_or(&results.per_frame));
            let dev = Vec::from_iter(runs().map(|results| results.run.as_ref()?.dev));
            Row::of(name, &Vec::from_iter(summaries)).with_dev(&dev)
        };
        let means =
            Vec::from_iter(self.rows.iter().enumerate().map(|(row, name)| row_of(name, &|trial| trial.row == row)));
        let dev_rates = |row: &Row| Some((row.dev_acer?.mean, row.dev_eer?.mean));
        let mut rows = Vec::new();
        for (position, mean) in means.iter().enumerate() {
            // Rows that tie keep the order of the file.
            let is_ahead = |own| {
                move |(other, row): &(usize, &Row)| {
                    dev_rates(row).is_some_and(|theirs| (theirs, *other) < (own, position))
                }
            };
            let rank = dev_rates(mean).map(|own| 1 + means.iter().enumerate().filter(is_ahead(own)).count());
            rows.push(Row { rank, ..mean.clone() });
            for fold in self.folds(position) {
                let belongs = |trial: &Trial| trial.row == position && trial.fold() == Some(fold);
                rows.push(Row { rank, ..row_of(&format!("{}, on {fold}", mean.name), &belongs) });
            }
        }

        let level = if per_video { "video" } else { "image" };
        let data = match &self.trials[0].test {
            Some(test) if test.fold.is_some() => "all of the data set that was left out",
            Some(_) => "the test split of another data set",
            None => "the test split",
        };
        let mut notes = vec![format!(
            "Ranked by dev ACER, since choosing by the test rates would flatter them. \
             The other rates are per {level}, on {data}, at each run's own dev threshold."
        )];
        let leaks = finished.iter().filter_map(|(_, results)| results.leaks.as_ref()).map(|leaks| leaks.samples);
        if let Some(leaks @ 1..) = leaks.max() {
            notes.push(format!(
                "Up to {leaks} test samples of a run were left out, because it was trained or tuned on their pictures."
            ));
        }
        let skipped =
            finished.iter().filter_map(|(_, results)| results.skipped).map(|skipped| skipped.live + skipped.spoof);
        if let Some(skipped @ 1..) = skipped.max() {
            notes.push(format!("Up to {skipped} test samples of a run were skipped when the data was prepared."));
        }
        if finished.len() < self.trials.len() {
            notes.push(format!(
                "Only {} of {} runs are done. The same command goes on.",
                finished.len(),
                self.trials.len()
            ));
        }
        notes.extend(self.notes.iter().cloned());
        Comparison { title: self.title.clone(), rows, notes }
    }

    /// The names of the data sets that a row leaves out in turn.
    fn folds(&self, row: usize) -> Vec<&str> {
        let mut folds = Vec::new();
        for fold in self.trials.iter().filter(|trial| trial.row == row).filter_map(Trial::fold) {
            if !folds.contains(&fold) {
                folds.push(fold);
            }
        }
        folds
    }
}

impl Trial {
    fn fold(&self) -> Option<&str> {
        self.test.as_ref()?.fold.as_deref()
    }
}

/// A study's table as Markdown, CSV and HTML.
pub struct TableFiles {
    markdown: OutputFile,
    csv: OutputFile,
    html: OutputFile,
}

impl TableFiles {
    /// Refuses if one of them would replace anything but an earlier table.
    pub fn claim(out: &str) -> Result<TableFiles> {
        let store = Store::open(out)?;
        Ok(TableFiles {
            markdown: OutputFile::claim_in(&store, "table.md", "--out", Comparison::is_markdown)?,
            csv: OutputFile::claim_in(&store, "table.csv", "--out", Comparison::is_csv)?,
            html: OutputFile::claim_in(&store, "table.html", "--out", report::is_page)?,
        })
    }

    pub fn write(&self, table: &Comparison) -> Result<()> {
        self.markdown.write(table.markdown().into())?;
        self.csv.write(table.csv()?)?;
        self.html.write(table.html()?.into()).map(drop)
    }
}
