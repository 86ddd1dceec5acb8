use std::net::SocketAddr;

use anyhow::Result;
use cli::commands::train::Args;
use cli::job_args;
use cli::launch;
use cli::output::Output;
use cli::signals::Signals;
use common::fault::{self, Interrupted};
use config::Job;
use coordinator::{Access, Coordinator, Trainers};
use run_state::{State, Status};
use trainer::{Contact, Supervisor};

use crate::commands::trainer::{Machine, cores};

pub fn run(args: Args, output: Output) -> Result<()> {
    let job = args.job.resolve_or_resume()?;
    let out = job.out.clone().unwrap_or_default();
    launch::print_ending(&run_here(job)?, &out, output)
}

/// Trains to the end. If the run is stopped before that, the error is [`Interrupted`].
pub fn train(job: Job) -> Result<Status> {
    let status = run_here(job)?;
    if status.state != State::Finished {
        return Err(interruption(signal_hook::consts::SIGTERM as u8, &status));
    }
    Ok(status)
}

/// Runs a coordinator in this process, and the job's trainers as its children.
fn run_here(job: Job) -> Result<Status> {
    let (plan, data) = job_args::plan(job)?;
    let processes = plan.job.cluster.trainers;
    engine::device(plan.job.device, processes - 1)?;
    let metrics: Option<SocketAddr> = plan.job.metrics.address.as_deref().map(str::parse).transpose()?;

    // Even on loopback, other users of the machine are kept out.
    let token = Some(run_state::unique_id() + &run_state::unique_id());
    let access = Access { listen: "127.0.0.1:0".to_owned(), token: token.clone(), tls: None };
    let coordinator = launch::start(plan, &data, access, Trainers::Own, trainer::check_first_weights)?;
    drop(data);
    if !coordinator.status().state.is_live() {
        return coordinator.wait();
    }

    let signals = Signals::catch();
    let contact =
        Contact { address: coordinator.address().to_string(), token, authority: None, wait_seconds: 60, run: None };
    let machine = Machine { processes, threads: cores() / processes, bind: None, metrics: metrics.map(|at| (at, 1)) };
    let mut supervisor = machine.start(contact)?;
    let followed = follow(&coordinator, &mut supervisor, &signals);
    drop(supervisor);
    followed?;
    let status = coordinator.wait()?;
    match signals.received() {
        Some(signal) if status.state != State::Finished => Err(interruption(signal, &status)),
        _ => Ok(status),
    }
}

/// Returns when the coordinator has ended. A trainer that cannot go on ends the run, after a checkpoint if possible.
fn follow(coordinator: &Coordinator, supervisor: &mut Supervisor, signals: &Signals) -> Result<()> {
    let progress = launch::progress(coordinator);
    let mut outcome = Ok(());
    let mut is_stopping = false;
    while !coordinator.has_ended() {
        if signals.received().is_some() && !std::mem::replace(&mut is_stopping, true) {
            tracing::info!("stopping after a checkpoint; Ctrl-C now would lose the steps since the last one");
            supervisor.stop_restarting();
            coordinator.stop();
        }
        if let Err(error) = supervisor.poll() {
            supervisor.stop_restarting();
            if fault::is_refusal(&error) {
                coordinator.fail(format!("{error:#}"));
            } else {
                coordinator.stop();
                outcome = outcome.and(Err(error));
            }
        }
        launch::show(&progress, &coordinator.status());
        std::thread::sleep(launch::TICK);
    }
    outcome
}

fn interruption(signal: u8, status: &Status) -> anyhow::Error {
    Interrupted { signal, message: format!("stopped at step {}; the same command resumes the run", status.step) }.into()
}
