use std::net::IpAddr;

use clap::value_parser;

use crate::job_args::JobArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub job: JobArgs,
    /// How many nodes run this command at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub nodes: u16,
    /// Which of them this is, from 0
    #[arg(long, value_name = "I", default_value_t = 0)]
    pub node: u16,
    /// A word that all nodes share, and that no earlier preflight of this run used
    #[arg(long, value_name = "WORD", value_parser = word)]
    pub id: Option<String>,
    /// What the verdict calls this node [default: its host name]
    #[arg(long)]
    pub name: Option<String>,
    /// The address at which other nodes reach this one, when there is no GPU
    #[arg(long, value_name = "IP")]
    pub bind: Option<IpAddr>,
    /// How long to wait for the other nodes to start
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    pub wait: u32,
    /// How long one measurement of a link may take
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = value_parser!(u32).range(1..))]
    pub timeout: u32,
    /// A device or a link is slow below this share of the median, and storage below a quarter of that
    #[arg(long, value_name = "PERCENT", default_value_t = 50, value_parser = value_parser!(u8).range(..=100))]
    pub slow: u8,
    /// A link between nodes is also slow below this many Gbit/s
    #[arg(long, value_name = "GBIT", default_value_t = 0)]
    pub min_gbit: u32,
    /// The same for the links within a node, such as NVLink
    #[arg(long, value_name = "GBIT", default_value_t = 0)]
    pub min_local_gbit: u32,
}

fn word(text: &str) -> Result<String, &'static str> {
    let is_word = !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
    if is_word { Ok(text.to_owned()) } else { Err("use letters, digits and hyphens") }
}
