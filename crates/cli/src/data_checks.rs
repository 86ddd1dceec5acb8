//! What `check`, `train` and `coordinator` find out about a job's data before its first step.

use anyhow::Result;
use config::Job;
use evaluation::Threshold;
use evaluation::provenance::LeakCounts;
use shards::{Data, Split};

/// Refuses a new job whose dev samples are too few for the rate that it aims for.
pub fn check_aim(job: &Job, data: &Data) -> Result<()> {
    let labels = data.labels(Split::Dev);
    let deciding = Vec::from_iter(data.deciding_dev_rows().into_iter().map(|row| labels[row]));
    Threshold::check_aim("the job's dev samples", &deciding, run_state::aim(job))
}

/// A sentence for each split that has leaks.
pub fn describe_leaks(leaks: LeakCounts, data: &Data) -> Vec<String> {
    let splits = [
        (Split::Dev, leaks.dev, "trained", "which flatters the dev results and the threshold"),
        (Split::Test, leaks.test, "trained or tuned", "so `eval` will leave them out"),
    ];
    let describe = |(split, count, verb, consequence)| {
        format!(
            "{count} of the {} {split} samples show a picture that the model is {verb} on, {consequence}",
            data.count(split)
        )
    };
    splits.into_iter().filter(|(_, count, ..)| *count > 0).map(describe).collect()
}

/// Tells of crops that the model will not get as their owner may think.
pub fn log_crops(job: &Job, data: &Data) {
    let descriptions = Vec::from_iter(data.sets().iter().map(|set| &set.manifest().description));
    let stored_side = descriptions[0].side;
    if stored_side != data.side() {
        tracing::info!(
            "the crops are resized from {stored_side} to {} pixels for {}",
            data.side(),
            job.model.encoder.name()
        );
    }
    let ready_made = data.sets().iter().find(|set| set.manifest().description.margin().is_none());
    if let Some((set, margin)) = ready_made.zip(descriptions.iter().find_map(|description| description.margin())) {
        tracing::warn!(
            "{} was prepared with --cropped, and other data with --margin {margin}. The model will expect that margin; \
             compare their crops with `cluemap inspect --sheet`",
            set.location()
        );
    }
}
