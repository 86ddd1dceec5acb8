use anyhow::Result;
use cli::commands::export::Args;
use cli::output::{Output, Progress};
use common::fault;
use evaluation::{RunOptions, ThresholdRule};
use inference::deploy::{Export, OnnxFile, Quantisation};
use inference::evaluate::TrainedRun;
use report::Results;

use crate::commands::eval;

pub fn run(args: Args, output: Output) -> Result<()> {
    let run = TrainedRun::open(&args.run, args.machine.machine(), args.decoders)?;
    let export = Export::begin(&run, &args.out, args.decoders)?;
    let bar = Progress::new("Scoring", 0);
    let progress = &|done, total| bar.update(done, total);
    let rule = &args.threshold.rule();
    let threshold = run.threshold(rule, progress)?;
    let mut onnx = (args.onnx || args.int8).then(|| OnnxFile::new(&run, &threshold)).transpose()?;
    if let Some(exact) = onnx.take_if(|_| args.int8) {
        onnx = Some(exact.quantise(&run, &Quantisation { rule, rates_test: !args.no_test, progress })?);
    }
    drop(bar);
    let results = match (!args.no_test).then(|| test_results(&run, threshold.value)).transpose() {
        Err(error) if fault::is_refusal(&error) => {
            tracing::warn!("the model card will have no test rates: {error:#}");
            None
        }
        results => results?,
    };
    let exported = export.finish(&threshold, results.as_ref(), onnx.as_ref())?;
    output.print(&exported, || exported.text())
}

/// What `cluemap eval` stored, if it is of the same weights, data and threshold; or else a new evaluation.
fn test_results(run: &TrainedRun, threshold: f64) -> Result<Results> {
    let options =
        RunOptions { threshold: ThresholdRule::Given(threshold), maps: 0, faces: false, ..RunOptions::default() };
    match run.stored_results(None, &options)? {
        Some(stored) => Ok(stored),
        None => Ok(eval::score(run, &options)?.results),
    }
}
