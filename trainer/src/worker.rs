//! A trainer process's life: warm up, then take part in one generation after another.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use common::fault;
use common::fault::{refusal, refuse};
use common::monitor;
use engine::Engine;
use proto::{Phase, RankAssignment};
use serde::{Deserialize, Serialize};
use shards::{Data, Loader};
use storage::Store;
use tch::Device;

use crate::exit::ExitSender;
use crate::heal::{self, HealPlan};
use crate::link::{Contact, Link};
use crate::machine;
use crate::peers::{Joined, Peers};
use crate::replica::Replica;
use crate::saver::Saver;
use crate::supervisor_channel;

const JOIN_PAUSE: Duration = Duration::from_secs(2);
/// How often a wait for data checks whether a new generation has been announced.
pub(crate) const DATA_POLL_INTERVAL: Duration = Duration::from_millis(20);
pub(crate) const NON_FINITE_ADVICE: &str =
    "start a new run with a lower optimizer.rate, with optimizer.clip, or with precision=fp32";

/// What a supervisor tells a trainer process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Options {
    pub contact: Contact,
    /// Which of the machine's trainer processes this is, and so which GPU it takes.
    pub index: usize,
    pub threads: usize,
    /// Whether to use our kernels and CUDA graphs on a GPU. The supervisor turns it off after they have failed.
    pub fast_step: bool,
    /// Where other trainers reach it on the CPU. None means its address on the route to the coordinator.
    pub bind: Option<IpAddr>,
    pub metrics_address: Option<SocketAddr>,
    pub log_format: String,
}

pub(crate) struct Worker {
    pub link: Arc<Link>,
    pub data: Data,
    pub loader: Loader,
    pub replica: Replica,
    pub saver: Saver,
    pub device: Device,
    store: Store,
    host: IpAddr,
}

/// Serves the run until an error stops it. Every other reason to end the process is sent to `exits`.
pub(crate) fn serve(exits: &ExitSender) -> Result<!> {
    let line = std::io::stdin().lines().next().context("the supervisor sent no options")??;
    let options: Options = serde_json::from_str(&line)?;
    supervisor_channel::watch(options.index == 0, exits.clone());
    let link = Link::open(options.contact.clone(), options.metrics_address, exits)?;
    supervisor_channel::set_freeze_timeout(3.0 * link.job.cluster.heartbeat_seconds);
    monitor::place().run = Some(link.description.run_id.clone());
    crate::metrics::describe();

    let mut worker = Worker::warm_up(link.clone(), &options).map_err(explain_out_of_memory).inspect_err(|error| {
        if fault::is_refusal(error) {
            link.update_report(|report| report.fatal = Some(format!("{error:#}")));
            std::thread::sleep(Duration::from_millis(300));
        }
    })?;
    monitor::set_ready(true);
    link.enter(Phase::Idle);
    let mut joined = 0;
    loop {
        let directive = link.directive();
        let outcome = match directive.assignment.filter(|_| directive.generation > joined.max(directive.dissolved)) {
            Some(assignment) => {
                joined = directive.generation;
                worker.run_generation(joined, assignment)
            }
            None => worker.idle().inspect(|()| link.await_change(&directive)),
        };
        // A fault that no retry cures ends the whole run. The coordinator may still ask for a checkpoint.
        match outcome.map_err(explain_out_of_memory) {
            Err(error) if fault::is_refusal(&error) => {
                link.update_report(|report| _ = report.fatal.get_or_insert(format!("{error:#}")));
            }
            outcome => outcome?,
        }
    }
}

fn explain_out_of_memory(error: anyhow::Error) -> anyhow::Error {
    // A pass that is too large for a CUDA graph may fit without one, so that case leads to a restart instead.
    if !engine::is_out_of_memory(&error) || error.is::<engine::FastStepFailed>() {
        return error;
    }
    refusal!("a trainer ran out of memory; lower batch.pass, which changes no result, or give it more ({error:#})")
}

impl Worker {
    fn warm_up(link: Arc<Link>, options: &Options) -> Result<Worker> {
        let job = &link.job;
        engine::set_threads(options.threads);
        let device = engine::device(job.device, options.index)?;
        if device.is_cuda() && job.cluster.trainers > 1 {
            machine::check_shared_memory()?;
            // Only NCCL knows whether it will use the RDMA devices, so this cannot be a refusal.
            if let Err(error) = machine::check_locked_memory() {
                tracing::warn!("{error}");
            }
        }
        let data = Data::open(job)?;
        if data.fingerprint() != link.description.data {
            refuse!(
                "this trainer finds other data at {} than the coordinator does; give them one copy",
                job.data[0].path
            );
        }
        let store = run_state::store(job)?;
        if run_state::record::latest(&store)?.1.is_none_or(|record| record.id != link.description.run_id) {
            let out = store.location();
            refuse!("this trainer does not find the run at {out}; use a bucket, or a folder that all machines share");
        }
        let mut engine = Engine::new(job, device)?;
        if job.distill.from.is_some() {
            let teacher = run_state::StoredModel::teacher_of(&store)?;
            engine.set_teacher(&teacher.job, &teacher.weights)?;
        }
        if options.fast_step {
            engine.enable_fast_step()?;
        }
        Ok(Worker {
            loader: Loader::new(data.clone(), job),
            replica: Replica::new(engine, data.steps_per_epoch()),
            saver: Saver::new(link.clone(), store.clone()),
            host: options.bind.map_or_else(|| options.contact.own_address(), Ok)?,
            link,
            data,
            device,
            store,
        })
    }

    /// Keeps uploads going between generations. If one fails, the trainer drops its state, because the coordinator
    /// would otherwise wait for its checkpoint for ever.
    fn idle(&mut self) -> Result<()> {
        self.saver.poll(&mut self.replica).inspect_err(|_| _ = self.replica.forget(&self.link))
    }

    /// Returns when the generation is over for this trainer. Losing a peer is no error.
    fn run_generation(&mut self, generation: u64, assignment: RankAssignment) -> Result<()> {
        self.link.enter(Phase::Joining);
        monitor::place().rank = Some(assignment.rank as usize);
        let (outcome, failure) = match Peers::join(&self.link, generation, assignment, self.device, self.host)? {
            Joined::Peers(peers) => {
                let outcome =
                    self.synchronize(&peers, assignment).and_then(|()| self.train(&peers, &assignment.lane_numbers()));
                // After a failed fast step, even aborting the group is unsafe. So the process ends without dropping it,
                // and its peers see an ordinary death.
                if outcome.as_ref().is_err_and(|error| error.is::<engine::FastStepFailed>()) {
                    std::mem::forget(peers);
                    return outcome;
                }
                let failure = peers.failure();
                if peers.retire()? {
                    self.replica.engine.renew_buffers()?;
                }
                (if failure.is_some() { Ok(()) } else { outcome }, failure)
            }
            Joined::Failure(error) => {
                // Pause, or a group that fails at once would make the coordinator write records without a break.
                let retry = Instant::now() + JOIN_PAUSE;
                while Instant::now() < retry && !self.link.is_superseded(generation) {
                    std::thread::sleep(Duration::from_millis(5));
                }
                (Ok(()), Some(format!("{error:#}")))
            }
        };
        if let Some(failure) = &failure {
            tracing::debug!("generation {generation} broke: {failure}");
        }
        monitor::place().rank = None;
        let outcome = outcome.map_err(explain_out_of_memory);
        self.link.update_report(|report| {
            report.left = generation;
            report.failure = failure;
            report.set_phase(Phase::Idle);
            let fatal = outcome.as_ref().err().filter(|error| fault::is_refusal(error));
            report.fatal = report.fatal.take().or(fatal.map(|error| format!("{error:#}")));
        });
        outcome
    }

    /// Gets the generation's state, from a peer or else from storage.
    fn synchronize(&mut self, peers: &Peers, assignment: RankAssignment) -> Result<()> {
        self.link.enter(Phase::Healing);
        let reported = self.link.state().report.replica_state;
        let replica_state = reported.filter(|state| state.generation >= assignment.min_generation);
        let plan = HealPlan::gather(peers, replica_state, self.device)?;
        if plan.source.is_none() && peers.rank == 0 {
            self.replica.forget(&self.link)?;
            crate::restore::restore(&mut self.replica, &self.link, &self.store)?;
            // Kept even if the group fails now, so that a slow restore is not made twice.
            self.replica.generation = Some(peers.generation);
            self.replica.publish(&self.link, None);
        }
        heal::heal(&mut self.replica, &self.link, peers, &plan, self.device)?;
        self.replica.generation = Some(peers.generation);
        self.replica.publish(&self.link, None);
        Ok(())
    }
}
