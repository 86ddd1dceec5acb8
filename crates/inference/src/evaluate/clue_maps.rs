//! Measures and draws clue maps. The decoders cost more than the rest of the model, so only a few samples are used.

use anyhow::Result;
use engine::Scorer;
use evaluation::selection::Selection;
use report::{ClueMaps, HardCase};
use scoring::{Curve, LIVE, SPOOF, Spread};
use shards::crop;

const BATCH: usize = 32;

/// The maps' brightness over at most `limit` samples, half of each class, evenly spaced through the shuffled shards.
pub(crate) fn brightness(scorer: &Scorer, selection: &Selection, limit: usize) -> Result<ClueMaps> {
    let all_labels = selection.labels();
    let mut rows = Vec::new();
    for label in [LIVE, SPOOF] {
        let class = Vec::from_iter((0..all_labels.len()).filter(|&row| all_labels[row] == label));
        let wanted = class.len().min(limit.div_ceil(2));
        rows.extend((0..wanted).map(|position| class[position * class.len() / wanted]));
    }
    let mut means: Vec<f64> = Vec::new();
    for rows in rows.chunks(BATCH) {
        means.extend(scorer.score(&selection.read(rows)?, true)?.map_means.into_iter().flatten().map(f64::from));
    }
    let labels = Vec::from_iter(rows.iter().map(|&row| all_labels[row]));
    let class_mean = |class: u8| {
        let of_class = means.iter().zip(&labels).filter(|(_, label)| **label == class);
        Spread::of(of_class.map(|(mean, _)| Some(*mean))).map(|spread| spread.mean)
    };
    let auc = Curve::new(&means, &labels).ok().as_ref().map(Curve::auc);
    Ok(ClueMaps { samples: rows.len(), live_mean: class_mean(LIVE), spoof_mean: class_mean(SPOOF), auc })
}

/// Gives each case its face and, if there is a `scorer`, its clue map.
pub(crate) fn illustrate(cases: &mut [HardCase], selection: &Selection, scorer: Option<&Scorer>) -> Result<()> {
    let pixels = selection.read(&Vec::from_iter(cases.iter().map(|case| case.row)))?;
    let maps = scorer.map(|scorer| scorer.score(&pixels, true)).transpose()?.and_then(|scores| scores.maps);
    let side = selection.sets[0].side();
    let mut maps = maps.iter().flat_map(|maps| maps.chunks(side * side));
    for (case, pixels) in cases.iter_mut().zip(pixels.chunks(crop::bytes(side))) {
        case.face = Some(crop::picture(pixels));
        case.clue_map = maps.next().map(Vec::from);
    }
    Ok(())
}
