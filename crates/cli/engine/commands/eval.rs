use anyhow::Result;
use cli::commands::eval::write;
use cli::output::Progress;
use evaluation::{EvalReport, Machine, RunOptions};
use inference::evaluate::{StoredExport, TrainedRun};
use report::Results;

/// Does what `cluemap eval RUN` does, without printing the results.
pub fn evaluate_run(location: &str) -> Result<Results> {
    save(score(&TrainedRun::open(location, Machine::default(), true)?, &RunOptions::default())?, None)
}

/// Evaluates a run or an export, once it is clear that `out` can take the results.
pub fn score_model(location: &str, machine: Machine, options: &RunOptions, out: Option<&str>) -> Result<EvalReport> {
    let check_out = || out.map_or(Ok(()), |out| EvalReport::check_location(out, options.suspects));
    let Some(export) = StoredExport::open(location, machine)? else {
        let run = TrainedRun::open(location, machine, options.maps > 0)?;
        check_out()?;
        return score(&run, options);
    };
    check_out()?;
    let bar = Progress::new("Scoring", 0);
    export.evaluate(options, &|done, total| bar.update(done, total))
}

pub fn score(run: &TrainedRun, options: &RunOptions) -> Result<EvalReport> {
    let bar = Progress::new("Scoring", 0);
    run.evaluate(options, &|done, total| bar.update(done, total))
}

pub fn save(mut evaluation: EvalReport, out: Option<&str>) -> Result<Results> {
    write(&mut evaluation, out)?;
    Ok(evaluation.results)
}
