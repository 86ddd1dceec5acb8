use std::path::PathBuf;

use anyhow::Result;
use cli::commands::predict::Args;
use cli::output::{Output, Progress};
use inference::deploy::{self, CsvFile, Model, PredictOptions};

pub fn run(args: Args, output: Output) -> Result<()> {
    let csv = args.csv.as_deref().map(CsvFile::claim).transpose()?;
    let listing = deploy::list_files(&args.files)?;
    warn_of_left_out(&listing.left_out);
    let bar = Progress::new("Scoring", 0);
    let progress = |done, total| bar.update(done, total);
    let model = Model::open(&args.run, args.machine.machine(), args.maps.is_some(), &args.threshold.rule(), &progress)?;
    if model.expects_crops() && !args.cropped {
        tracing::warn!("this model was trained on ready-made face crops, so each file is taken for one");
    }
    let options = PredictOptions { detector: args.detector, cropped: args.cropped, maps: args.maps };
    let predictions = deploy::predict(&model, &listing, &options, &progress)?;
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
