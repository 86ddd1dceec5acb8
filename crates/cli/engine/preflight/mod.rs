//! Checks a cluster before a run, and names the slow or broken node.
//!
//! Every node checks itself (`node`), then sums tensors within itself and with a few others (`links`). They tell
//! each other the results through the run's storage (`meeting`), so each can give the whole `verdict`.

mod links;
mod meeting;
mod node;
mod verdict;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use config::Job;
use storage::Store;

pub use crate::preflight::links::Link;
use crate::preflight::meeting::Meeting;
pub use crate::preflight::node::Node;
pub use crate::preflight::verdict::{Limits, Verdict};

/// One node's part in a preflight.
pub struct Options {
    /// Counts from 0.
    pub node: usize,
    pub nodes: usize,
    /// What the verdict calls this node. None means its host name.
    pub name: Option<String>,
    /// Tells this preflight from earlier ones.
    pub id: String,
    /// Where other nodes reach this one when there is no GPU.
    pub bind: IpAddr,
    /// How long a node waits for the others to start.
    pub wait: Duration,
    /// How long one measurement of a link may take.
    pub timeout: Duration,
    pub limits: Limits,
}

/// Runs this node's part. `store` is the run's storage.
pub fn run(job: &Job, store: &Store, options: &Options) -> Result<Verdict> {
    let mut meeting = Meeting::open(store, options)?;
    let mut own = Node::check(job, store, &meeting.own_file("probe"), options.name.clone());
    let has_gpus = own.gpus > 0;
    let local_ranks = if has_gpus { own.gflops.len() } else { job.cluster.trainers / options.nodes };
    if local_ranks > 1 {
        match links::measure_within(&meeting, local_ranks, has_gpus, options) {
            Ok(speed) => own.local_gbit_per_second = Some(speed),
            Err(error) => own.failures.push(format!("all-reduce within the node fails: {error}")),
        }
    }
    if options.nodes > 1 {
        tracing::info!("checked this node; waiting for the others");
    }
    let nodes = meeting.gather("nodes", &own, options.wait)?;

    // Most collectives use every GPU's own network card, so each GPU is measured.
    let devices = nodes.values().map(|node| node.gflops.len()).max().unwrap_or(0);
    let on_gpu = nodes.values().any(|node| node.gpus > 0);
    let usable = nodes.iter().filter(|(_, node)| node.gflops.len() == devices && on_gpu == (node.gpus > 0));
    let usable: Vec<usize> = usable.map(|(number, _)| *number).collect();
    let mut links = Vec::new();
    for (round, pairs) in links::rounds(&usable).into_iter().enumerate() {
        let pair = pairs.into_iter().find(|pair| pair.contains(&options.node) && meeting.has_all(pair));
        let measured = pair.map(|pair| links::measure(&meeting, pair, devices, on_gpu, options)).unwrap_or_default();
        let timeout = options.timeout.saturating_mul(devices as u32 + 1);
        links.extend(meeting.gather(&format!("round-{round}"), &measured, timeout)?.into_values().flatten());
    }
    meeting.delete_keys()?;
    let absent = (0..options.nodes).filter(|number| !meeting.has_all(&[*number])).collect();
    Ok(Verdict::of(nodes, links, absent, options.limits))
}
