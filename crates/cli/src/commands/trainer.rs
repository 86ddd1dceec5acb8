use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The coordinator, as HOST:PORT. Its token is read from CLUEMAP_TOKEN
    #[arg(long, value_name = "ADDRESS")]
    pub coordinator: String,
    /// Use TLS, and trust this certificate authority (PEM)
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// The run that the coordinator must have. With it, a trainer that waits in vain exits 0 if the run has ended
    #[arg(long, value_name = "RUN")]
    pub out: Option<String>,
    /// How long to wait for the coordinator's first answer
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    pub wait: u64,
    /// Trainer processes on this machine [default: one per GPU, or one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub processes: Option<u16>,
    /// CPU threads per process [default: an equal share of the cores]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// The address at which other CPU trainers reach these [default: the one that leads to the coordinator]
    #[arg(long, value_name = "IP")]
    pub bind: Option<IpAddr>,
    /// Where the first process serves /metrics, /healthz and /readyz. Each further one takes the next port
    #[arg(long, value_name = "IP:PORT")]
    pub metrics_address: Option<SocketAddr>,
}
