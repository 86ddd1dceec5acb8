use anyhow::{Context, Result};
use cli::commands::study::Args;
use cli::data_checks;
use cli::job_args;
use cli::output::Output;
use common::fault::{self, Interrupted};
use evaluation::{Machine, RunOptions};
use inference::evaluate::TrainedRun;
use report::Results;
use serde_json::json;
use shards::{Dataset, Split};

use crate::commands::{eval, train};
use crate::study::{Overrides, Study, TableFiles, TestSet, Trial};

pub fn run(args: Args, output: Output) -> Result<()> {
    let out = args.out.unwrap_or_else(|| format!("{}-study", args.file.file_stem().unwrap_or_default().display()));
    let settings = args.settings.builder()?;
    let overrides = Overrides { out: storage::absolute(&out)?, settings, seeds: args.seeds, test_data: args.test_data };
    let study = Study::read(&args.file, &overrides)?;

    let in_trial = |trial: &Trial| format!("in the run `{}`", trial.name);
    let fingerprint = |trial| fingerprint(trial).with_context(|| in_trial(trial));
    let fingerprints: Vec<String> = study.trials.iter().map(fingerprint).collect::<Result<_>>()?;
    let files = TableFiles::claim(&overrides.out)?;
    study.save_presets(&overrides.out)?;
    let mut results = vec![None; study.trials.len()];
    read_new_results(&study, &fingerprints, &mut results)?;
    // Another part may record a run, and write its table, just before this one writes an older table over it.
    let save_table = |results: &mut [Option<Results>]| loop {
        files.write(&study.table(results))?;
        if !read_new_results(&study, &fingerprints, results)? {
            return anyhow::Ok(());
        }
    };
    save_table(&mut results)?;

    // One row that diverges must not hold up the others.
    let mut failure = None;
    let own = (0..results.len()).filter(|&index| args.part.owns(index as u32));
    let pending = Vec::from_iter(own.filter(|&index| results[index].is_none()));
    for index in pending.into_iter().take(args.max_runs.unwrap_or(usize::MAX)) {
        let trial = &study.trials[index];
        tracing::info!("run {} of {}: {}", index + 1, study.trials.len(), trial.name);
        match run_trial(trial, &fingerprints[index]).with_context(|| in_trial(trial)) {
            Ok(new) => results[index] = Some(new),
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => failure.replace(error).into_iter().for_each(|earlier| tracing::error!("{earlier:#}")),
        }
        save_table(&mut results)?;
    }

    let table = study.table(&results);
    let runs = study.trials.iter().zip(&results);
    let runs = runs.map(|(trial, results)| json!({ "name": trial.name, "run": trial.job.out, "results": results }));
    let document =
        json!({ "title": table.title, "rows": table.rows, "notes": table.notes, "runs": Vec::from_iter(runs) });
    output.print(&document, || format!("{}Table: {}/table.html, .md and .csv", table.text(), overrides.out))?;
    failure.map_or(Ok(()), Err)
}

/// Fills in the results that have been recorded since they were last read. Says whether there were any.
fn read_new_results(study: &Study, fingerprints: &[String], results: &mut [Option<Results>]) -> Result<bool> {
    let mut has_new = false;
    for (index, trial) in study.trials.iter().enumerate() {
        if results[index].is_none() {
            results[index] = trial.recorded(&fingerprints[index])?;
            has_new |= results[index].is_some();
        }
    }
    Ok(has_new)
}

/// The fingerprint of all the data that a trial is trained and tested on. Refuses data that the trial could not use.
fn fingerprint(trial: &Trial) -> Result<String> {
    let (plan, data) = job_args::plan(trial.job.clone())?;
    data_checks::check_aim(&plan.job, &data)?;
    let open = |test: &TestSet| Dataset::open(&test.data, test.protocol.as_deref(), &trial.job.cache);
    let other = trial.test.as_ref().map(open).transpose()?;
    other.iter().try_for_each(Dataset::check_complete)?;
    let test_samples = other.as_ref().map_or(data.count(Split::Test), |set| set.count(Split::Test));
    if test_samples == 0 && trial.test.as_ref().is_none_or(|test| test.split().is_some()) {
        fault::refuse!(
            "the data has no test samples; prepare it with a test split, or name other data with --test-data"
        );
    }
    Ok(plan.data + &other.map(|set| format!("-{:016x}", set.fingerprint())).unwrap_or_default())
}

/// Trains or resumes one run, evaluates it and records the results.
fn run_trial(trial: &Trial, data: &str) -> Result<Results> {
    train::train(trial.job.clone())?;
    let run = TrainedRun::open(trial.job.out.as_deref().unwrap_or_default(), Machine::default(), true)?;
    let options = match trial.test.clone() {
        Some(test) => {
            RunOptions { split: test.split(), data: Some(test.data), protocol: test.protocol, ..RunOptions::default() }
        }
        None => RunOptions::default(),
    };
    let results = eval::save(eval::score(&run, &options)?, Some(&trial.results))?;
    trial.record(data, &results)?;
    Ok(results)
}
