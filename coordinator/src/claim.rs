//! Starting a run, or taking over a stored one.

use anyhow::Result;
use fault::refuse;
use job::Job;
use run::{Ending, Entry, Generation, Outcome, Record};
use storage::Store;

use crate::Trainers;
use crate::ledger::Ledger;

/// A job, and what its data makes of it.
#[derive(Debug, Clone)]
pub struct Plan {
    pub job: Job,
    /// The data's fingerprint.
    pub data: String,
    pub steps_per_epoch: u64,
}

/// The highest record number and the stored run that `plan` resumes, if any. Refuses one that it conflicts with.
pub fn check_resume(plan: &Plan, store: &Store) -> Result<(u64, Option<Record>)> {
    let location = store.location();
    let (number, Some(stored)) = run::record::latest(store)? else {
        let taken = store.size("status.json")?.is_some() || !store.list("history/")?.is_empty();
        if taken || !store.list(run::CHECKPOINTS)?.is_empty() {
            refuse!("{location} holds a status, history or checkpoints, but no run's state; choose another --out");
        }
        return Ok((0, None));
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
    let (step, total) = (stored.saved().map_or(0, |saved| saved.mark.step), plan.job.total_steps(plan.steps_per_epoch));
    if step > total {
        refuse!("the run at {location} is at step {step}, past this job's end at {total}; raise epochs or max_steps");
    }
    Ok((number, Some(stored)))
}

/// Writes the record that makes this the run's coordinator.
pub(crate) fn claim(plan: Plan, trainers: Trainers) -> Result<(Ledger, Vec<Entry>)> {
    let store = run::store(&plan.job)?;
    let ledger = loop {
        let (number, stored) = check_resume(&plan, &store)?;
        let record = first_record(&plan, stored.clone(), trainers);
        if let Some(stored) = stored.filter(|stored| stored.ending.is_some() && stored.ending == record.ending) {
            // A finished run is left as it is.
            break Ledger::new(store, number, stored);
        }
        if record.create(&store, number + 1)? {
            break Ledger::new(store, number + 1, record);
        }
    };

    // Read only now, when no earlier coordinator can acknowledge more of it.
    let mut history = run::history::read(&ledger.store)?;
    let saved_step = ledger.record.saved().map_or(0, |saved| saved.mark.step);
    if let Some(ending) = &ledger.record.ending {
        history.truncate(ending.step as usize);
    }
    let oldest_step = ledger.record.checkpoints.first().map_or(0, |oldest| oldest.progress.mark.step);
    let went_back = history.last().zip(ledger.record.saved()).is_some_and(|(last, saved)| last.mark() > saved.mark);
    if (history.len() as u64) < if went_back { oldest_step } else { saved_step } {
        refuse!(
            "the history at {} ends at step {}, before the checkpoint at step {saved_step}; put back a good copy",
            ledger.store.location(),
            history.len()
        );
    }
    Ok((ledger, history))
}

fn first_record(plan: &Plan, stored: Option<Record>, trainers: Trainers) -> Record {
    let (job, writer) = (plan.job.clone(), run::unique_id());
    let Some(stored) = stored else {
        return Record {
            format: run::FORMAT,
            id: run::unique_id(),
            writer,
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
    let ending = finished.map(|saved| Ending { outcome: Outcome::Finished, step: saved.mark.step, message: None });
    let is_restart = trainers == Trainers::Cluster && stored.ending.is_none();
    let mut record = Record { format: run::FORMAT, writer, job, ending, ..stored };
    if !is_restart {
        record.launch += 1;
        record.generation.members.clear();
        record.evaluations = record.saved().map(|saved| saved.evaluations.clone()).unwrap_or_default();
    }
    record
}
