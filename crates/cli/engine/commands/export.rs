use anyhow::Result;
use cli::commands::export::Args;
use cli::output::{Output, Progress};
use common::fault;
use evaluation::{RunOptions, ThresholdRule};
use indicatif::HumanBytes;
use inference::deploy::Export;
use inference::evaluate::TrainedRun;
use report::Results;

use crate::commands::eval;

pub fn run(args: Args, output: Output) -> Result<()> {
    let run = TrainedRun::open(&args.run, args.machine.machine(), args.decoders)?;
    let export = Export::begin(&run, &args.out, args.decoders)?;
    let bar = Progress::new("Scoring", 0);
    let threshold = run.threshold(&args.threshold.rule(), &|done, total| bar.update(done, total))?;
    drop(bar);
    let results = match (!args.no_test).then(|| test_results(&run, threshold.value)).transpose() {
        Err(error) if fault::is_refusal(&error) => {
            tracing::warn!("the model card will have no test rates: {error:#}");
            None
        }
        results => results?,
    };
    let exported = export.finish(&threshold, results.as_ref())?;
    output.print(&exported, || {
        let files = exported.files.iter().map(|file| format!("  {:<18} {}\n", file.name, HumanBytes(file.bytes)));
        format!("Wrote {}\n{}", exported.out, String::from_iter(files))
    })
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
