//! What a run stores: its job, generations, history and checkpoints, and its export. `docs/run-format.md` has the layout.

mod checkpoint;
mod checksum;
pub mod export;
mod heartbeat;
pub mod history;
mod model;
mod owner;
mod progress;
pub mod record;
mod run;
mod status;

use std::time::Duration;

use anyhow::Result;
use common::fault::refuse;
use config::Job;
use storage::Store;

pub use checkpoint::{Best, CHECKPOINTS, Checkpoint, Files, StoredFile};
pub use heartbeat::{Heartbeat, Tenure};
pub use history::StepRecord;
pub use model::StoredModel;
pub use owner::{Liveness, Owner};
pub use progress::{Evaluation, Progress, StepId};
pub use record::{Departure, Ending, Generation, Member, Outcome, Record};
pub use run::{Run, Weights};
pub use status::{MemberStatus, Phase, State, Status, stop_marker};

/// The version of the run state and of the checkpoints that it lists.
pub const FORMAT: u32 = 3;

/// The store of a job's run. It waits out an outage for `cluster.storage_seconds`.
pub fn store(job: &Job) -> Result<Store> {
    let Some(out) = &job.out else {
        refuse!("the job does not say where to store the run; pass --out RUN, or set `out`");
    };
    Ok(Store::open(out)?.with_patience(Duration::from_secs_f64(job.cluster.storage_seconds)))
}

/// Where a job puts its threshold.
pub fn aim(job: &Job) -> scoring::Aim {
    scoring::Aim::new(job.eval.bpcer, job.eval.apcer, job.eval.anchor)
}

/// Sixteen random hexadecimal digits.
pub fn unique_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}

/// Seconds since 1970.
pub fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
