//! Starting a run, or taking over a stored one.

use anyhow::Result;
use common::fault::refuse;
use config::Job;
use run_state::record::Latest;
use run_state::{Ending, Generation, Heartbeat, Outcome, Owner, Record, StepRecord};
use storage::Store;

use crate::record_log::RecordLog;
use crate::succession::{self, Trainers};

/// A job, with the facts about its data that a run records.
#[derive(Debug, Clone)]
pub struct Plan {
    pub job: Job,
    /// The data's fingerprint.
    pub data: String,
    pub steps_per_epoch: u64,
}

/// A job that may take its run. Nothing is stored until a [`Coordinator`](crate::Coordinator) starts with it.
///
/// ```
/// use coordinator::{Claim, Plan, Trainers};
///
/// let folder = tempfile::tempdir()?;
/// let mut job = config::Job::from_preset("tiny", &[])?;
/// job.out = Some(folder.path().display().to_string());
/// let plan = Plan { job, data: "fingerprint".to_owned(), steps_per_epoch: 10 };
///
/// let claim = Claim::prepare(plan, Trainers::Own)?;
/// assert!(!claim.has_checkpoint());
/// # anyhow::Ok(())
/// ```
pub struct Claim {
    pub(crate) plan: Plan,
    pub(crate) trainers: Trainers,
    store: Store,
    latest: Latest,
}

impl Claim {
    /// Waits for an owner that is leaving. Refuses a run that is in use, or that the job conflicts with.
    pub fn prepare(plan: Plan, trainers: Trainers) -> Result<Claim> {
        let store = run_state::store(&plan.job)?;
        let mut claim = Claim { plan, trainers, store, latest: Latest::default() };
        claim.refresh()?;
        Ok(claim)
    }

    /// Whether no run is stored there yet.
    pub fn is_new(&self) -> bool {
        self.latest.record.is_none()
    }

    /// Whether the run goes on from a checkpoint, and so needs no first weights.
    pub fn has_checkpoint(&self) -> bool {
        self.latest.record.as_ref().is_some_and(|record| record.saved().is_some())
    }

    /// Reads the run again, and watches its owner if that has stored anything since the last time.
    fn refresh(&mut self) -> Result<()> {
        loop {
            let latest = Latest::read(&self.store)?;
            let before = std::mem::replace(&mut self.latest, latest);
            let changed = self.latest.record.as_ref().filter(|now| Some(*now) != before.record.as_ref());
            let Some(owned) = changed.filter(|record| record.ending.is_none()) else {
                return check_job(&self.plan, &self.store, self.latest.record.as_ref());
            };
            succession::wait_for_takeover(&self.store, owned, &self.plan.job, self.trainers)?;
        }
    }

    /// Writes the record that makes this the run's coordinator.
    pub(crate) fn take(mut self) -> Result<(RecordLog, Vec<StepRecord>)> {
        loop {
            self.refresh()?;
            let mut record = first_record(&self.plan, self.latest.record.clone(), self.trainers);
            let stored = self.latest.record.as_ref();
            if let Some(finished) = stored.filter(|stored| stored.ending.is_some() && stored.ending == record.ending) {
                let history = run_state::history::read(&self.store, finished)?;
                return Ok((RecordLog::read_only(&self.store, self.latest.number(), finished.clone()), history));
            }
            // This also refuses a damaged history, while the run is still as it was.
            let history = run_state::history::read(&self.store, &record)?;
            skip_lost_generations(&mut record, &history, self.latest.is_fallback);
            if let Some(record_log) = RecordLog::take_over(&self.store, self.latest.number(), record)? {
                // Read it again: until the takeover, the previous coordinator could still store more steps.
                let history = run_state::history::read(&self.store, &record_log.record)?;
                return Ok((record_log, history));
            }
        }
    }
}

/// The stored run that `plan` resumes, if any. Refuses one that is damaged, or that the job conflicts with.
pub fn check_resume(plan: &Plan, store: &Store) -> Result<Option<Record>> {
    let stored = Latest::read(store)?.record;
    check_job(plan, store, stored.as_ref())?;
    run_state::history::read(store, &first_record(plan, stored.clone(), Trainers::Own))?;
    Ok(stored)
}

fn check_job(plan: &Plan, store: &Store, stored: Option<&Record>) -> Result<()> {
    let location = store.location();
    let Some(stored) = stored else {
        let taken = store.size(Heartbeat::FILE)?.is_some() || !store.list(run_state::history::FOLDER)?.is_empty();
        if taken || !store.list(run_state::CHECKPOINTS)?.is_empty() {
            refuse!("{location} holds a status, history or checkpoints, but no run's state; choose another --out");
        }
        return Ok(());
    };
    let mut conflicts = plan.job.conflicts(&stored.job);
    if plan.data != stored.data {
        conflicts.push("the data or its protocol differs".to_owned());
    }
    if !conflicts.is_empty() {
        refuse!(
            "the job conflicts with the run stored at {location}: {}. Resume it with its own settings, \
             or choose another --out and start from its weights with --set init_from={location}",
            conflicts.join("; ")
        );
    }

    // After a crash, the best weights may be from a later step than the last checkpoint.
    let has_finished = stored.ending.as_ref().is_some_and(|ending| ending.outcome == Outcome::Finished);
    let best_step = stored.bests.last().filter(|_| !has_finished).map_or(0, |best| best.step_id.step);
    let step = stored.saved().map_or(0, |saved| saved.step_id.step).max(best_step);
    let total = plan.job.total_steps(plan.steps_per_epoch);
    if step > total {
        refuse!(
            "the run at {location} has weights of step {step}, past this job's end at step {total}; raise epochs or \
             max_steps, or choose another --out"
        );
    }
    Ok(())
}

/// A lost record may have announced a generation. Skips past its number, so that no number is used twice.
fn skip_lost_generations(record: &mut Record, history: &[StepRecord], is_fallback: bool) {
    let stepped = history.last().map_or(0, |entry| entry.generation);
    let highest_used = stepped.max(record.generation.number + u64::from(is_fallback));
    if highest_used > record.generation.number {
        record.generation.number = highest_used + 1;
    }
}

fn first_record(plan: &Plan, stored: Option<Record>, trainers: Trainers) -> Record {
    let job = plan.job.clone();
    let writer = run_state::unique_id();
    let owner = Some(Owner::this_process(trainers == Trainers::Cluster));
    let time = Some(run_state::now());
    let Some(stored) = stored else {
        return Record {
            format: run_state::FORMAT,
            id: run_state::unique_id(),
            writer,
            owner,
            time,
            launch: 1,
            job,
            data: plan.data.clone(),
            steps_per_epoch: plan.steps_per_epoch,
            generation: Generation::default(),
            departures: Vec::new(),
            checkpoints: Vec::new(),
            bests: Vec::new(),
            evaluations: Vec::new(),
            ending: None,
        };
    };
    let finished = stored.saved().filter(|saved| saved.is_finished(&job, plan.steps_per_epoch));
    let ending = finished.map(|saved| Ending { outcome: Outcome::Finished, step: saved.step_id.step, message: None });
    let is_restart = trainers == Trainers::Cluster && succession::serves_cluster(&stored) && stored.ending.is_none();
    let mut record = Record { format: run_state::FORMAT, writer, owner, time, job, ending, ..stored };
    if !is_restart {
        record.launch += 1;
        record.generation.members.clear();
        record.evaluations = record.saved().map(|saved| saved.evaluations.clone()).unwrap_or_default();
    }
    record
}
