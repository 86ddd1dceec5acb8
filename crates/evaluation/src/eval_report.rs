//! All that one evaluation found, and the files that hold it.

use std::collections::HashSet;

use anyhow::Result;
use common::fault::refusal;
use ingest::sheet;
use report::{HardCase, LeakedRates, Leaks, Results, Training};
use scoring::{Curve, LIVE, SPOOF, Samples, Summary};
use storage::{OutputFile, Store};

use crate::suspects::{self, Suspects};
use crate::{Threshold, score_file};

const METRICS: &str = "metrics.json";
const REPORT: &str = "report.html";
const SCORES: &str = "scores.csv";
const SUSPECTS_LIST: &str = "suspects.csv";
const SUSPECTS_SHEET: &str = "suspects.png";
/// The report shows so many of each class.
const HARD_CASES: usize = 8;

pub struct EvalReport {
    pub results: Results,
    /// Where the files go when the user names no place.
    pub usual_location: Option<String>,
    pub samples: Samples,
    /// Each sample's name, by which two evaluations are paired.
    pub keys: Vec<String>,
    pub hard_cases: Vec<HardCase>,
    pub training: Training,
    pub score_file: Option<Vec<u8>>,
    pub suspects: Option<Suspects>,
}

impl EvalReport {
    pub fn new(title: String, samples: Samples, threshold: Threshold) -> Result<EvalReport> {
        let (per_frame, per_video) = summarise(&samples, threshold.value)?;
        let results = Results {
            title,
            threshold: threshold.value,
            higher_is_live: false,
            per_video,
            threshold_origin: threshold.origin,
            notes: warning(&samples, &per_frame).into_iter().collect(),
            per_frame,
            skipped: None,
            non_response: None,
            leaks: None,
            clue_maps: None,
            run: None,
            report: None,
            scores: None,
            suspects: None,
            calibration: None,
        };
        Ok(EvalReport {
            results,
            usual_location: None,
            samples,
            keys: Vec::new(),
            hard_cases: Vec::new(),
            training: Training::default(),
            score_file: None,
            suspects: None,
        })
    }

    /// `all` has every sample, if the leaked ones were left out.
    pub fn count_leaks(&mut self, count: usize, all: Option<&Samples>) -> Result<()> {
        let rates = all.map(|all| summarise(all, self.results.threshold)).transpose()?;
        let with_leaks = rates.map(|(per_frame, per_video)| LeakedRates { per_frame, per_video });
        self.results.leaks = Some(Leaks { samples: count as u64, with_leaks });
        Ok(())
    }

    /// Refuses a location that cannot be written to or holds unrelated files. Call it before the hours of scoring.
    pub fn check_location(location: &str, with_suspects: bool) -> Result<()> {
        let store = Store::open(location)?;
        Files::claim(&store, true, with_suspects)?;
        let probe = format!("probe-{}", run_state::unique_id());
        store.put(&probe, storage::Bytes::new()).and_then(|()| store.delete(&probe))
    }

    /// Writes the report, the scores and, last, the rates into a folder or under a URL.
    /// It writes none of them if one would replace anything but an earlier evaluation's.
    pub fn save(&mut self, location: &str) -> Result<()> {
        let files = Files::claim(&Store::open(location)?, self.score_file.is_some(), self.suspects.is_some())?;
        let page = report::page(&self.results, &self.samples, &self.hard_cases, &self.training)?;
        self.results.report = Some(files.report.write(page.into())?);
        if let Some((file, content)) = files.scores.zip(self.score_file.take()) {
            self.results.scores = Some(file.write(content)?);
        }
        if let Some(([list, sheet], suspects)) = files.suspects.zip(self.suspects.take()) {
            sheet.write(suspects.sheet)?;
            self.results.suspects = Some(list.write(suspects.list)?);
        }
        files.metrics.write(serde_json::to_vec_pretty(&self.results)?).map(drop)
    }
}

/// The rates per frame and per video.
fn summarise(samples: &Samples, threshold: f64) -> Result<(Summary, Option<Summary>)> {
    let summary = |samples: &Samples| Summary::of(samples, threshold).map_err(|error| refusal!("{error}"));
    Ok((summary(samples)?, samples.per_video().as_ref().map(summary).transpose()?))
}

struct Files {
    report: OutputFile,
    scores: Option<OutputFile>,
    /// The list and the sheet.
    suspects: Option<[OutputFile; 2]>,
    metrics: OutputFile,
}

impl Files {
    fn claim(store: &Store, with_scores: bool, with_suspects: bool) -> Result<Files> {
        let claim = |name, is_ours: fn(&[u8]) -> bool| OutputFile::claim_in(store, name, "--out", is_ours);
        let suspects = || {
            anyhow::Ok([claim(SUSPECTS_LIST, suspects::is_untouched_list)?, claim(SUSPECTS_SHEET, sheet::is_sheet)?])
        };
        Ok(Files {
            report: claim(REPORT, report::is_page)?,
            scores: with_scores.then(|| claim(SCORES, score_file::is_written_by_us)).transpose()?,
            suspects: with_suspects.then(suspects).transpose()?,
            metrics: claim(METRICS, is_metrics)?,
        })
    }
}

fn is_metrics(start: &[u8]) -> bool {
    start.starts_with(b"{\n  \"title\":") && String::from_utf8_lossy(start).contains("\n  \"threshold_origin\":")
}

/// What [`EvalReport::save`] left at `location`, if it can be read.
pub fn stored_results(location: &str) -> Result<Option<Results>> {
    Ok(Store::open(location)?.get(METRICS)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

/// The attacks with the lowest scores and the live samples with the highest, one per video.
pub fn hardest_rows(samples: &Samples) -> Vec<usize> {
    let mut ascending = Vec::from_iter(0..samples.scores.len());
    ascending.sort_by(|&first, &second| samples.scores[first].total_cmp(&samples.scores[second]));
    let mut videos = HashSet::new();
    let mut is_new = |label: u8, row: usize| {
        let video = samples.video.get(row);
        samples.labels[row] == label && (video.is_empty() || videos.insert((label, samples.subject.get(row), video)))
    };
    let mut rows: Vec<usize> = ascending.iter().copied().filter(|&row| is_new(SPOOF, row)).take(HARD_CASES).collect();
    rows.extend(ascending.iter().rev().copied().filter(|&row| is_new(LIVE, row)).take(HARD_CASES));
    rows
}

/// Warns if the scores are all the same or look inverted, or if the threshold suits them badly.
fn warning(samples: &Samples, summary: &Summary) -> Option<String> {
    let auc = summary.auc?;
    let eer = summary.eer?;
    let acer = summary.acer?;
    if Curve::new(&samples.scores, &samples.labels).ok()?.is_flat() {
        return Some("Every sample has the same score, so the model tells nothing apart.".into());
    }
    if auc < 0.5 {
        return Some(
            "Live samples outscore attacks as spoof. Check the labels, and whether a higher score means spoof or live (--higher-is-live).".into(),
        );
    }
    (acer > 2.0 * eer + 0.02).then(|| {
        format!(
            "The scores separate the classes (EER {}) much better than the threshold does. \
             Set it on dev data that is more like this data.",
            report::words::percent(Some(eer))
        )
    })
}
