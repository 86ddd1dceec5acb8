//! Evaluating any model by a file of its scores.

use anyhow::Result;
use common::fault::refuse;
use common::table::Labels;
use ingest::SplitNames;
use report::HardCase;
use scoring::Aim;

use crate::eval_report::{EvalReport, hardest_rows};
use crate::score_file::{Part, ScoreFile};
use crate::{Threshold, ThresholdRule};

#[derive(Default)]
pub struct FileOptions {
    pub threshold: ThresholdRule,
    /// A file of dev scores, for when the file has no `split` column.
    pub dev_scores: Option<String>,
    pub labels: Labels,
    pub splits: SplitNames,
    pub higher_is_live: bool,
}

impl FileOptions {
    fn read(&self, location: &str) -> Result<ScoreFile> {
        ScoreFile::read(location, &self.labels, &self.splits, self.higher_is_live)
    }
}

pub fn of_file(location: &str, options: &FileOptions) -> Result<EvalReport> {
    let given = options.threshold.given()?;
    let ScoreFile { dev, mut test, assumed_numbers, higher_is_live } = options.read(location)?;
    if test.samples.scores.is_empty() {
        refuse!(
            "{location} has no scores to rate; it needs rows below its header, marked `test` if it has a column of splits"
        );
    }
    let threshold = match given {
        Some(given) if higher_is_live => Threshold { value: report::mirrored(given.value), ..given },
        Some(given) => given,
        None => threshold_on_dev(location, &dev, &test, options)?,
    };
    let title = format!("Scores in {}", location.rsplit('/').next().unwrap_or(location));
    let hard_case = |row| HardCase { row, name: test.name(row), face: None, clue_map: None };
    let hard_cases = hardest_rows(&test.samples).into_iter().map(hard_case).collect();
    let mut evaluation = EvalReport::new(title, std::mem::take(&mut test.samples), threshold)?;
    evaluation.hard_cases = hard_cases;
    evaluation.keys = test.keys();
    if higher_is_live {
        let results = &mut evaluation.results;
        results.higher_is_live = true;
        results.threshold = report::mirrored(results.threshold) + 0.0;
        results.notes.push("A higher score means live here, so the report's charts show the scores negated.".into());
    }
    if assumed_numbers {
        let note = "Label 0 was read as live and 1 as spoof. If 1 means live in this file, pass --live 1.";
        evaluation.results.notes.push(note.into());
    }
    Ok(evaluation)
}

fn threshold_on_dev(location: &str, dev: &Part, test: &Part, options: &FileOptions) -> Result<Threshold> {
    let aim = options.threshold.aim().unwrap_or(Aim::EQUAL_ERROR);
    let on = |name: &str, dev: &Part| {
        if (&dev.samples.scores, &dev.samples.labels) == (&test.samples.scores, &test.samples.labels) {
            refuse!(
                "the dev scores are the test scores; a threshold must be set on other samples than it is tested on"
            );
        }
        Threshold::on_dev(name, &dev.samples.scores, &dev.samples.labels, aim)
    };
    match &options.dev_scores {
        Some(other) => {
            let file = options.read(other)?;
            on(other, if file.dev.samples.scores.is_empty() { &file.test } else { &file.dev })
        }
        None if !dev.samples.scores.is_empty() => on("the file's dev rows", dev),
        None => refuse!(
            "{location} needs a threshold, which must not come from the scores that it rates; \
             give --threshold T or --dev-scores FILE, or mark rows `dev` and `test` in a `split` column"
        ),
    }
}
