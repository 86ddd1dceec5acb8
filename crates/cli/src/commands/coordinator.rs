use std::path::PathBuf;

use anyhow::Result;
use common::fault::Interrupted;
use coordinator::{Access, Tls, Trainers};
use signal_hook::consts::{SIGHUP, SIGINT};

use crate::job_args::{self, JobArgs};
use crate::output::Output;
use crate::secrets::{read_pem, token};
use crate::signals::Signals;
use crate::{handover, launch};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    /// Where trainers connect. Off loopback, CLUEMAP_TOKEN must have at least 16 characters
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7400")]
    listen: String,
    /// Serve TLS with this certificate chain (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let tls = match args.tls_cert.zip(args.tls_key) {
        Some((certificate, key)) => {
            Some(Tls { certificate: read_pem(&certificate)?.into(), key: read_pem(&key)?.into() })
        }
        None => None,
    };
    let (plan, data) = job_args::plan(args.job.resolve_or_resume()?)?;
    let out = plan.job.out.clone().unwrap_or_default();
    let coordinator = launch::start(
        plan,
        &data,
        Access { listen: args.listen, token: token(), tls },
        Trainers::Cluster,
        handover::check_first_weights,
    )?;
    drop(data);
    tracing::info!("listening on {}", coordinator.address());

    // Kubernetes sends SIGTERM to move a pod, so that ends only this coordinator. After Ctrl-C or a closed
    // terminal no successor comes, so those stop the run.
    let signals = Signals::catch();
    let progress = launch::progress(&coordinator);
    while !coordinator.has_ended() {
        match signals.received().map(i32::from) {
            Some(SIGINT | SIGHUP) => coordinator.stop(),
            Some(_) => coordinator.leave(),
            None => {}
        }
        launch::show(&progress, &coordinator.status());
        std::thread::sleep(launch::TICK);
    }
    drop(progress);
    let status = coordinator.wait()?;
    match signals.received().filter(|_| status.state.is_live()) {
        Some(signal) => Err(Interrupted { signal, message: "left the run to the next coordinator".to_owned() }.into()),
        None => launch::print_ending(&status, &out, output),
    }
}
