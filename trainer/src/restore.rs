//! Where state comes from when no trainer has any: the last sound checkpoint, or the job's first weights.

use anyhow::{Context, Result};
use common::fault;
use common::fault::{refusal, refuse};
use common::hub::HubFile;
use config::{Job, WeightSource};
use engine::Expect;
use run_state::{Checkpoint, Progress, StoredModel};
use storage::Store;

use crate::link::Link;
use crate::replica::Replica;

/// Refuses weights that cannot be fetched or do not fit, before a run is stored with their name.
pub fn check_first_weights(job: &Job) -> Result<()> {
    with_first_weights(job, |file, expect| engine::check_weights(job, file, expect))
}

/// Fetches the file that a new run starts from, unless it starts at random.
fn with_first_weights(job: &Job, using: impl FnOnce(&[u8], Expect) -> Result<()>) -> Result<()> {
    if let Some(location) = &job.init_from {
        let file = if location.ends_with(".safetensors") {
            storage::read_file(location)
        } else {
            StoredModel::open(location).map(|model| model.weights)
        };
        return file.and_then(|file| using(&file, Expect::Encoder)).context("cannot use init_from");
    }
    let file = match (job.model.weight_source(), engine::encoder(job.model.encoder).hub_weights()) {
        (WeightSource::Random, _) => return Ok(()),
        (WeightSource::Usual, None) => refuse!("this encoder has no published weights; set model.weights=random"),
        (WeightSource::Usual, Some(usual)) => storage::hub::read(&usual),
        (WeightSource::Hub(repository), Some(usual)) if usual.repository == repository => storage::hub::read(&usual),
        (WeightSource::Hub(repository), _) => storage::hub::read(&HubFile::weights(repository, None)),
        (WeightSource::File(location), _) => storage::read_file(location),
    };
    file.and_then(|file| using(&file, Expect::Timm)).context("cannot use model.weights")
}

pub fn restore(replica: &mut Replica, link: &Link, store: &Store) -> Result<()> {
    let job = &link.job;
    let checkpoints = run_state::record::of_run(store, &link.description.run_id)?.checkpoints;
    let Some((oldest, newer)) = checkpoints.split_first() else {
        return start(replica, job);
    };
    for checkpoint in newer.iter().rev() {
        match load(replica, job, store, checkpoint) {
            Err(damage) if fault::is_refusal(&damage) => tracing::warn!(
                "falling back from the checkpoint at step {} to the one before: {damage}",
                checkpoint.progress.step_id.step
            ),
            loaded => return loaded,
        }
    }
    load(replica, job, store, oldest).map_err(|error| match fault::is_refusal(&error) {
        true => refusal!("no checkpoint of the run is sound: {error}, or start again with another --out"),
        false => error,
    })
}

fn start(replica: &mut Replica, job: &Job) -> Result<()> {
    if replica.is_used {
        replica.engine.reset()?;
    }
    replica.is_used = true;
    replica.progress = Progress::default();
    with_first_weights(job, |file, expect| replica.engine.load(file, expect))
}

fn load(replica: &mut Replica, job: &Job, store: &Store, checkpoint: &Checkpoint) -> Result<()> {
    replica.is_used = true;
    for section in replica.engine.state() {
        replica.engine.restore(&section, &checkpoint.files.read(store, section.name)?)?;
    }
    replica.progress = checkpoint.progress.clone();
    if replica.progress.step_id.step < job.total_steps(replica.steps_per_epoch) {
        replica.progress.evaluations.retain(|evaluation| !evaluation.closing);
    }
    Ok(())
}
