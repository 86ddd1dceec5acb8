use std::path::PathBuf;

use anyhow::{Context, Result};
use cli::commands::predict::Args;
use cli::output::{Output, Progress};
use inference::deploy::Model;
use prediction::{CsvFile, Hooks, Input, MapPictures, Predictor};

pub fn run(args: Args, output: Output) -> Result<()> {
    let csv = args.csv.as_deref().map(CsvFile::claim).transpose()?;
    let listing = prediction::list_files(&args.files)?;
    warn_of_left_out(&listing.left_out);
    let bar = Progress::new("Scoring", 0);
    let progress = |done, total| bar.update(done, total);
    let mut model =
        Model::open(&args.run, args.machine.machine(), args.maps.is_some(), &args.threshold.rule(), &progress)?;
    if model.facts.expects_crops() && !args.cropped {
        tracing::warn!("this model was trained on ready-made face crops, so each file is taken for one");
    }
    if args.detector.is_some() {
        model.facts.cropping.detector = args.detector;
    }
    let pictures = args.maps.as_deref().map(MapPictures::open).transpose()?;
    let hooks = Hooks {
        score: &|pixels| model.score(pixels),
        keep_map: &|face| pictures.as_ref().context("nobody asked for clue maps")?.save(face),
        progress: &progress,
    };
    let inputs = Vec::from_iter(listing.files.into_iter().map(Input::File));
    let predictions = Predictor::new(&model.facts, args.cropped)?.predict(&inputs, &listing.left_out, &hooks)?;
    drop(bar);
    let written = csv.map(|csv| csv.write(&predictions));
    output.print(&predictions, || predictions.text())?;
    written.unwrap_or(Ok(()))
}

fn warn_of_left_out(paths: &[PathBuf]) {
    const MAX_NAMED: usize = 10;
    for path in paths.iter().take(MAX_NAMED) {
        tracing::warn!("left out {path:?}, which is neither an image nor a video");
    }
    if paths.len() > MAX_NAMED {
        tracing::warn!("left out {} more such files; --json lists them all", paths.len() - MAX_NAMED);
    }
}
