use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use cli::commands::trainer::Args;
use cli::launch::TICK;
use cli::output::Output;
use cli::secrets::{read_pem, token};
use cli::signals::Signals;
use common::fault::Interrupted;
use trainer::{Contact, Options, Supervisor};

pub fn run(args: Args, output: Output) -> Result<()> {
    let authority = args.tls_ca.as_deref().map(read_pem).transpose()?;
    let contact =
        Contact { address: args.coordinator, token: token(), authority, wait_seconds: args.wait, run: args.out };
    let processes = args.processes.map_or_else(|| engine::gpu_count().max(1), usize::from);
    let threads = args.threads.unwrap_or(cores() / processes);
    let machine = Machine { processes, threads, bind: args.bind, metrics: args.metrics_address.map(|at| (at, 0)) };

    let signals = Signals::catch();
    let mut is_leaving = false;
    let mut supervisor = machine.start(contact)?;
    while !supervisor.is_empty() && !supervisor.run_has_ended() {
        if signals.received().is_some() && !std::mem::replace(&mut is_leaving, true) {
            supervisor.ask_to_leave();
        }
        supervisor.poll()?;
        std::thread::sleep(TICK);
    }
    match signals.received().filter(|_| !supervisor.run_has_ended()) {
        Some(signal) => Err(Interrupted { signal, message: "left the run".to_owned() }.into()),
        None => output.print(&serde_json::json!({ "ended": true }), || "The run has ended.".to_owned()),
    }
}

/// The trainer processes of this machine.
pub struct Machine {
    pub processes: usize,
    pub threads: usize,
    pub bind: Option<IpAddr>,
    /// An address, and how far above its port the first process serves its metrics.
    pub metrics: Option<(SocketAddr, u16)>,
}

impl Machine {
    pub fn start(&self, contact: Contact) -> Result<Supervisor> {
        let port_of = |port: u16, offset: u16| if port == 0 { 0 } else { port.saturating_add(offset) };
        Supervisor::start((0..self.processes).map(|index| Options {
            contact: contact.clone(),
            index,
            threads: self.threads.max(1),
            fast_step: true,
            bind: self.bind,
            metrics_address:
                self.metrics.map(|(at, first)| SocketAddr::new(at.ip(), port_of(at.port(), first + index as u16))),
            log_format: cli::logs::format_name().to_owned(),
        }))
    }
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
