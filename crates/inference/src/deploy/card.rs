//! The model card. It travels with the model, so it names no path, file or person of the training data.

use anyhow::Result;
use config::{Score, WeightSource};
use report::words::{self, count, decimal, markdown, percent};
use report::{Grid, Results};
use run_state::export::{Cost, Onnx, Package, Preprocessing};
use scoring::Group;

use crate::evaluate::TrainedRun;

pub const FILE: &str = "README.md";
/// What a fairness review asks about, each with the words that a column for it has in its name.
const TRAITS: [(&str, &[&str]); 3] = [
    ("age", &["age"]),
    ("sex", &["sex", "gender"]),
    ("skin tone", &["skin", "skintone", "fitzpatrick", "monk", "ethnicity", "race"]),
];

pub fn write(run: &TrainedRun, package: &Package, results: Option<&Results>) -> Result<String> {
    let score = match package.score {
        Score::Classifier => "the classifier's probability of spoof",
        Score::ClueMaps => "the mean of the clue maps",
        Score::Centres => "the relative distance to the live and spoof centres",
    };
    let Preprocessing { side, crop_side, .. } = package.preprocessing;
    let further = if side == crop_side { String::new() } else { format!(", and then to {side}×{side}") };
    let size = format!("{crop_side}×{crop_side}{further}");
    let cropping = match package.description().margin() {
        Some(margin) => format!(
            "`detector.onnx` is YuNet, by Shiqi Yu and colleagues, and keeps its own licence. Take its largest face, \
             level the eyes, enlarge the box {margin} times and resize it to {size}."
        ),
        None => format!(
            "The training images were face crops already. Crop yours as they were cropped, and resize to {size}."
        ),
    };
    let fields = [
        ("score", score.to_owned()),
        ("threshold", words::score(package.threshold)),
        ("origin", markdown(&package.threshold_origin)),
        ("cropping", cropping),
        ("onnx", onnx(package)),
        ("training", training(run, package)),
        ("groups", groups(results)),
        ("rates", rates(run, results)),
        ("data", data(run)?),
    ];
    // Filled in one pass, so that braces in users' text are not taken for fields.
    let fill = |(index, piece): (usize, &str)| match fields.iter().find(|(name, _)| index % 2 == 1 && *name == piece) {
        Some((_, text)) => text.clone(),
        None => piece.to_owned(),
    };
    Ok(include_str!("card.md").split(['{', '}']).enumerate().map(fill).collect())
}

fn onnx(package: &Package) -> String {
    let Some(onnx) = &package.onnx else {
        return "`cluemap export --onnx` writes the whole model as one ONNX file.".into();
    };
    let mut sentences =
        vec!["`model.onnx` is the whole model, and `porting/README.md` says how to crop for it.".into()];
    if onnx.is_int8 {
        sentences.push(format!("It is in int8, and **its own threshold is {}**.", words::score(onnx.threshold)));
    }
    [sentences, costs(onnx)].concat().join("\n")
}

/// A sentence for each split on which int8 was rated.
pub fn costs(onnx: &Onnx) -> Vec<String> {
    let sentence = |Cost { split, samples, fp32, int8 }: &Cost| {
        let [eer, new_eer, acer, new_acer] = [fp32.eer, int8.eer, fp32.acer, int8.acer].map(percent);
        format!(
            "On {samples} {split} samples, int8 moves the EER from {eer} to {new_eer}, and the ACER from {acer} to {new_acer}."
        )
    };
    onnx.costs.iter().map(sentence).collect()
}

fn training(run: &TrainedRun, package: &Package) -> String {
    let job = &run.job;
    let mut start = match WeightSource::of(package.settings["model"]["weights"].as_str().unwrap_or_default()) {
        WeightSource::Random => "random weights".into(),
        WeightSource::Hub(name) => format!("`{name}`, whose terms apply too"),
        _ => "a file of weights, whose terms apply too".to_owned(),
    };
    for parent in package.parents.iter().rev() {
        start += &format!(", and trained in the earlier run `{}`, whose data's terms apply too", markdown(parent));
    }
    if job.distill.from.is_some() {
        start += ", and taught by another model, whose data's terms apply too";
    }
    let holdout =
        job.domain.holdout.as_ref().map(|_| " One domain of the data below was not trained on, and chose the weights.");
    let losses = Vec::from_iter(job.loss.active().map(|(term, weight)| format!("{weight} × {}", term.name)));
    format!(
        "The encoder is `{}`, started from {start}. These are the weights of the run `{}`, after {} steps of the `{}` preset with seed {} \
         and the loss {}.{}",
        job.model.encoder.name(),
        package.run,
        count(run.weights.step),
        job.preset,
        job.seed,
        losses.join(" + "),
        holdout.unwrap_or_default()
    )
}

fn rates(run: &TrainedRun, results: Option<&Results>) -> String {
    let mut parts = Vec::new();
    match results {
        None => parts.push("It was not measured on a test split.\n".into()),
        Some(results) => {
            let sentences = [results.verdict(), results.interval_method()].into_iter().chain(results.left_out());
            let sentences = Vec::from_iter(sentences.chain(results.notes.clone()).map(|sentence| markdown(&sentence)));
            parts.push(format!("On the test split, {}\n", sentences.join(" ")));
            parts.push(results.rates().markdown());
            parts.extend(results.attacks().as_ref().map(Grid::markdown));
        }
    }
    parts.extend(run.weights.evaluation.as_ref().map(|dev| {
        let eer = percent(Some(dev.rates.eer));
        let auc = decimal(Some(dev.rates.auc));
        format!("On the dev split, which chose the weights and so flatters them, EER is {eer} and AUC {auc}.\n")
    }));
    parts.join("\n").trim_end().to_owned()
}

/// The rates by age, sex and skin tone, and which of those were not measured. Other labels may name people or places, so
/// only their spread is given.
fn groups(results: Option<&Results>) -> String {
    let trait_of = |label: &str| {
        let label = label.to_lowercase();
        let words = Vec::from_iter(label.split(|letter: char| !letter.is_alphabetic()));
        TRAITS.iter().find(|(_, names)| names.iter().any(|name| words.contains(name))).map(|(name, _)| *name)
    };
    let mut parts = Vec::new();
    let mut unmeasured = Vec::from(TRAITS.map(|(name, _)| name));
    for (breakdown, grid) in
        results.iter().flat_map(|results| results.per_frame.breakdowns.iter().zip(results.breakdowns()))
    {
        if let Some(measured) = trait_of(&breakdown.label) {
            unmeasured.retain(|name| *name != measured);
            parts.push(grid.markdown());
            continue;
        }
        let range = |rate: fn(&Group) -> Option<f64>| {
            let rates = || breakdown.groups.iter().filter_map(rate);
            format!("{} to {}", percent(rates().reduce(f64::min)), percent(rates().reduce(f64::max)))
        };
        let [apcer, bpcer] = [range(|group| group.apcer), range(|group| group.bpcer)];
        parts.push(format!("By {}, APCER runs from {apcer}, and BPCER from {bpcer}.\n", markdown(&breakdown.label)));
    }
    if let Some((last, others)) = unmeasured.split_last() {
        let others = if others.is_empty() { String::new() } else { format!("{} or ", others.join(", ")) };
        parts.push(format!("The rates were not measured by {others}{last}."));
    }
    parts.join("\n").trim_end().to_owned()
}

fn data(run: &TrainedRun) -> Result<String> {
    const UNKNOWN: &str = "None recorded. Check that you may use and share a model made from this data.";
    let mut grid = Grid { word_columns: 3, ..Grid::new(&["Data set", "Protocol", "Terms", "Live", "Attacks"]) };
    for (position, source) in run.job.data.iter().enumerate() {
        let (_, manifest) = run.training_data(position)?;
        let protocol = source.protocol.as_deref().or(run.job.protocol.as_deref());
        let protocol = &manifest.protocols[manifest.protocol_position(protocol)?];
        let terms = manifest.description.terms.unwrap_or(UNKNOWN.into());
        let train = protocol.splits.train;
        grid.rows.push(vec![
            manifest.description.name,
            protocol.name.clone(),
            terms,
            count(train.live),
            count(train.spoof),
        ]);
    }
    Ok(grid.markdown().trim_end().to_owned())
}
