//! The controller: the one thread that makes decisions. Each decision is stored before any trainer hears of it.

mod directives;
mod regroup;
mod storing;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use common::monitor;
use proto::{Description, ReplicaState};
use run_state::{Ending, Generation, Outcome, Record, StepId, StepRecord};

use crate::record_log::RecordLog;
use crate::roster::{MemberState, Roster, Shared};
use crate::status::Throughput;
use crate::succession::Trainers;
use crate::tensorboard::TensorBoard;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// When a whole cluster is shut down, the trainers' signals may come this much after ours.
const LEAVING_SECONDS: f64 = 1.5;
const DEPARTURES_KEPT: usize = 100;

pub struct Controller {
    record_log: RecordLog,
    shared: Arc<Shared>,
    trainers: Trainers,
    /// Generations whose members may still be stepping, oldest first.
    live_generations: Vec<Generation>,
    dissolved: u64,
    group_failures: regroup::GroupFailures,
    /// How much of the history is stored.
    stored: StepId,
    last_checkpoint: Instant,
    periodic: storing::PeriodicTasks,
    throughput: Throughput,
    tensorboard: TensorBoard,
}

impl Controller {
    pub fn new(record_log: RecordLog, history: Vec<StepRecord>, trainers: Trainers) -> Controller {
        crate::metrics::describe(&record_log.record.job);
        monitor::place().run = Some(record_log.record.id.clone());
        if let Some(saved) = record_log.record.saved().filter(|_| record_log.record.ending.is_none()) {
            tracing::info!(
                "resuming {}, whose last checkpoint is at step {}",
                record_log.store.location(),
                saved.step_id.step
            );
        }
        Controller {
            trainers,
            live_generations: vec![record_log.record.generation.clone()],
            dissolved: record_log.record.generation.number.saturating_sub(1),
            group_failures: regroup::GroupFailures::default(),
            stored: history.last().map(StepRecord::step_id).unwrap_or_default(),
            last_checkpoint: Instant::now(),
            periodic: storing::PeriodicTasks::new(&record_log.store),
            throughput: Throughput::default(),
            tensorboard: TensorBoard::new(
                record_log.store.clone(),
                record_log.term,
                &record_log.record.job,
                &history,
                &record_log.record.evaluations,
            ),
            shared: Arc::new(Shared::new(&record_log.record, history)),
            record_log,
        }
    }

    pub fn shared(&self) -> Arc<Shared> {
        self.shared.clone()
    }

    pub fn description(&self) -> Result<Description> {
        let Record { id, job, data, .. } = &self.record_log.record;
        let job_json = serde_json::to_string(job)?;
        let ticket = format!("{id}-{:016x}", xxhash_rust::xxh3::xxh3_64(job_json.as_bytes()));
        Ok(Description { job_json, run_id: id.clone(), data: data.clone(), ticket })
    }

    /// Returns when the run has ended, or this coordinator has left it.
    pub fn run(mut self) -> Result<()> {
        while self.record_log.record.ending.is_none() {
            self.shared.wait_for_news(POLL_INTERVAL);
            self.regroup()?;
            self.commit_uploads()?;
            self.end_if_done()?;
            self.publish_status();
            self.announce();
            self.run_periodic_tasks()?;
            if self.may_leave() {
                self.store_history()?;
                return self.write_last_heartbeat();
            }
        }
        self.publish_status();
        self.write_last_heartbeat()?;
        self.wait_for_trainers_to_exit();
        Ok(())
    }

    /// A draft of the next record: the last one, with the dev results and departures reported since.
    fn next_record(&self) -> Record {
        let mut record = self.record_log.record.clone();
        let mut roster = self.shared.lock();
        record.evaluations.clone_from(&roster.evaluations);
        record.departures.append(&mut roster.departures);
        record.departures.drain(..record.departures.len().saturating_sub(DEPARTURES_KEPT));
        record
    }

    /// Stores a record, and logs what is new in it.
    fn append(&mut self, record: Record) -> Result<()> {
        let before = self.record_log.record.clone();
        self.record_log.check_ownership()?;
        self.tensorboard.write(&[], &record.evaluations)?;
        self.record_log.append(record)?;
        crate::status::log_changes(&before, &self.record_log.record);
        Ok(())
    }

    /// How the run is to end, if it is.
    fn outcome(&self, roster: &Roster) -> Option<Outcome> {
        let Record { job, steps_per_epoch, .. } = &self.record_log.record;
        let is_saved_whole =
            self.record_log.record.saved().is_some_and(|saved| saved.is_finished(job, *steps_per_epoch));
        let is_held_whole = roster.most_advanced().is_some_and(|(_, replica_state)| replica_state.finished);
        match (is_saved_whole, &roster.fatal) {
            (true, _) => Some(Outcome::Finished),
            (_, Some(_)) => Some(Outcome::Failed),
            _ if is_held_whole => Some(Outcome::Finished),
            _ => roster.stop_asked.then_some(Outcome::Stopped),
        }
    }

    /// Whether some trainer is ahead of the last checkpoint.
    fn is_unsaved(&self, roster: &Roster) -> bool {
        let saved = self.record_log.record.saved().map(|saved| (saved.step_id.generation, saved.position()));
        let order = |replica_state: ReplicaState| (replica_state.committed_in, replica_state.position);
        roster.most_advanced().is_some_and(|(_, replica_state)| order(replica_state) > saved.unwrap_or_default())
    }

    /// Whether the run is paused, and every trainer with state is idle.
    fn is_quiescent(&self, roster: &Roster) -> bool {
        let is_busy = |trainer: &MemberState| {
            trainer.is_awaited() || roster.replica_state(trainer).is_some() && !trainer.is_idle()
        };
        self.record_log.record.generation.members.is_empty() && !roster.members.iter().any(is_busy)
    }

    fn end_if_done(&mut self) -> Result<()> {
        let roster = self.shared.lock();
        let Some(outcome) = self.outcome(&roster).filter(|_| self.is_quiescent(&roster) && !self.is_unsaved(&roster))
        else {
            return Ok(());
        };
        let message = roster.fatal.clone().filter(|_| outcome == Outcome::Failed);
        drop(roster);
        let mut record = self.next_record();
        record.evaluations = record.saved().map(|saved| saved.evaluations.clone()).unwrap_or_default();
        record.ending = Some(Ending { outcome, step: record.saved().map_or(0, |saved| saved.step_id.step), message });
        self.append_and_prune(record)
    }

    fn may_leave(&self) -> bool {
        let roster = self.shared.lock();
        let has_waited = roster.leaving_since.is_some_and(|since| roster.clock - since >= LEAVING_SECONDS);
        has_waited
            && self.record_log.record.ending.is_none()
            && !roster.members.iter().any(|trainer| trainer.report.leaving)
    }

    /// Stays until the cluster's trainers have heard of the end, so that none waits out its lease.
    fn wait_for_trainers_to_exit(&mut self) {
        let cluster = self.record_log.record.job.cluster.clone();
        let deadline = Instant::now() + Duration::from_secs_f64(cluster.heartbeat_seconds);
        while self.trainers == Trainers::Cluster && Instant::now() < deadline {
            self.announce();
            let roster = self.shared.lock();
            if roster.leaving_since.is_some() || roster.members.is_empty() && roster.told_of_ending >= cluster.trainers
            {
                return;
            }
            drop(roster);
            self.shared.wait_for_news(POLL_INTERVAL);
        }
    }
}
