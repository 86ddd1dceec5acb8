//! Lines up two evaluations sample by sample.

use std::collections::HashMap;

use anyhow::Result;
use common::fault::{refusal, refuse};
use report::PairedResults;
use scoring::{Paired, Samples};

use crate::EvalReport;

/// Compares two models on the samples that both were rated on.
pub fn compare([first, second]: [EvalReport; 2]) -> Result<PairedResults> {
    let is_unnamed = |evaluation: &EvalReport| evaluation.keys.iter().all(String::is_empty);
    let is_by_order = is_unnamed(&first) || is_unnamed(&second);
    if is_by_order && first.keys.len() != second.keys.len() {
        refuse!(
            "the files have {} and {} rows to rate, and no `source` column by which to pair them; add one to each",
            first.keys.len(),
            second.keys.len()
        );
    }
    let theirs: HashMap<_, usize> = numbered(&second.keys, is_by_order).zip(0..).collect();
    let pairs = numbered(&first.keys, is_by_order).zip(0..).filter_map(|(key, row)| Some((row, *theirs.get(&key)?)));
    let (first_rows, second_rows): (Vec<usize>, Vec<usize>) = pairs.unzip();
    if first_rows.is_empty() {
        refuse!("the two were rated on no sample in common; give both the same data with --data");
    }
    let samples = first.samples.select(&first_rows);
    let other = second.samples.select(&second_rows);
    if let Some(row) = (0..first_rows.len()).find(|&row| samples.labels[row] != other.labels[row]) {
        let name = if is_by_order { format!("row {}", row + 1) } else { format!("{:?}", first.keys[first_rows[row]]) };
        refuse!("{name} is live for one model and spoof for the other, so these are not the same samples");
    }

    // The second's scores go with the first's subjects and videos.
    let other = Samples { scores: other.scores, ..samples.clone() };
    let thresholds = [&first, &second].map(|evaluation| evaluation.results.spoof_threshold());
    let pair = |first: &Samples, second: &Samples| {
        Paired::of(first, &second.scores, thresholds).map_err(|error| refusal!("{error}"))
    };
    Ok(PairedResults {
        per_frame: pair(&samples, &other)?,
        per_video: samples
            .per_video()
            .zip(other.per_video())
            .map(|(first, second)| pair(&first, &second))
            .transpose()?,
        unpaired: first.keys.len() + second.keys.len() - 2 * first_rows.len(),
        models: [first.results, second.results],
    })
}

/// Each name with the number of times that it has come before.
fn numbered(keys: &[String], is_by_order: bool) -> impl Iterator<Item = (&str, usize)> {
    let mut counts: HashMap<&str, usize> = HashMap::new();
    keys.iter().map(move |key| {
        let key = if is_by_order { "" } else { key.as_str() };
        (key, *counts.entry(key).and_modify(|count| *count += 1).or_default())
    })
}
