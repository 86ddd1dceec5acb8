//! Measures all-reduce bandwidth between pairs of nodes.
//!
//! Each node is paired with several others in turn, which shows whether a slow link is its fault or its partner's.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tch::{Device, Kind, Tensor};
use torch_ext::group::{Collective, Group, Membership, Rendezvous};

use crate::preflight::Options;
use crate::preflight::meeting::{Keys, Meeting};

const MAX_ROUNDS: usize = 3;
const REPEATS: usize = 4;

/// What one node saw of its link to another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Link {
    pub node: usize,
    pub partner: usize,
    /// Which GPU of each took part; 0 for the CPU.
    pub device: usize,
    /// The size of the tensor over the time of its sum. Each node sends and receives that much.
    pub gbit_per_second: Option<f64>,
    pub failure: Option<String>,
}

/// The first rounds of a round-robin tournament: in each, no node is in two pairs, and no pair comes twice.
pub(crate) fn rounds(nodes: &[usize]) -> Vec<Vec<[usize; 2]>> {
    let mut circle: Vec<Option<usize>> = nodes.iter().copied().map(Some).collect();
    circle.resize(nodes.len().next_multiple_of(2), None);
    let next_round = |_| {
        let facing = circle.iter().zip(circle.iter().rev()).take(circle.len() / 2);
        let pairs = facing.filter_map(|(&one, &other)| Some([one?, other?])).collect();
        circle[1..].rotate_right(1);
        pairs
    };
    (0..MAX_ROUNDS.min(nodes.len().next_multiple_of(2).saturating_sub(1))).map(next_round).collect()
}

/// Measures this node's side of `pair`, one device after another.
pub(crate) fn measure(meeting: &Meeting, pair: [usize; 2], devices: usize, gpu: bool, options: &Options) -> Vec<Link> {
    let rank = usize::from(pair[1] == options.node);
    let node = options.node;
    let partner = pair[1 - rank];
    let timeout = options.timeout;
    tracing::info!("measuring the link to node {partner}");
    let measure_device = |index| {
        let device = if gpu { Device::Cuda(index) } else { Device::Cpu };
        let membership = Membership { rank, size: 2, device, host: options.bind, timeout };
        let keys = meeting.keys(pair, index, timeout);
        let (sender, outcome) = mpsc::channel();
        // Gloo cannot be interrupted, so a thread that can be abandoned does the work.
        std::thread::spawn(move || sender.send(bandwidth(keys, membership)));
        let outcome = outcome.recv_timeout(timeout);
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("no result within {} s", timeout.as_secs())));
        let failure = outcome.as_ref().err().map(|error| format!("{error:#}").lines().take(1).collect());
        Link { node, partner, device: index, gbit_per_second: outcome.ok(), failure }
    };
    (0..devices).map(measure_device).collect()
}

fn bandwidth(keys: Keys, membership: Membership) -> Result<f64> {
    let values: i64 = if membership.device.is_cuda() { 64 << 20 } else { 2 << 20 };
    let keys = Arc::new(keys);
    let group = Group::join(keys.clone(), membership)?;
    let tensor = Tensor::f_ones([values], (Kind::Float, membership.device))?;
    let mut fastest = f64::INFINITY;
    // The first sum also waits for the other node.
    for _ in 0..REPEATS {
        let start = Instant::now();
        group.start(Collective::Sum, &tensor)?;
        group.finish()?;
        fastest = fastest.min(start.elapsed().as_secs_f64());
    }
    // Leaving aborts NCCL, which would cut off or spoil a sum that the other node has not finished receiving.
    keys.set(&format!("done-{}", membership.rank), b"done")?;
    keys.get(&format!("done-{}", 1 - membership.rank), true)?;
    let is_right = tensor.f_eq(1i64 << REPEATS)?.f_all()?.f_int64_value(&[])? == 1;
    ensure!(is_right, "the sums came out wrong");
    Ok(32.0 * values as f64 / fastest / 1e9)
}
