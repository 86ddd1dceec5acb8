//! Measures all-reduce bandwidth between pairs of nodes, and within one.
//!
//! Each node is paired with several others in turn, which shows whether a slow link is its fault or its partner's.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tch::{Device, Kind, Tensor};
use torch_ext::group::{Collective, Group, Membership, Rendezvous};

use crate::preflight::Options;
use crate::preflight::meeting::{Keys, Meeting};

const MAX_ROUNDS: usize = 3;
const REPEATS: u32 = 4;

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
        let membership = Membership { rank, size: 2, device: device(gpu, index), host: options.bind, timeout };
        let outcome = Measurement::start(meeting.keys(pair, index, timeout), membership).finish();
        let failure = outcome.as_ref().err().map(first_line);
        Link { node, partner, device: index, gbit_per_second: outcome.ok(), failure }
    };
    (0..devices).map(measure_device).collect()
}

/// Sums a tensor over `size` GPUs of this node, or over as many ranks on its CPU. Gives the slowest rank's Gbit/s.
pub(crate) fn measure_within(meeting: &Meeting, size: usize, gpu: bool, options: &Options) -> Result<f64> {
    tracing::info!("measuring the links within this node");
    let timeout = options.timeout;
    let start_rank = |rank| {
        let membership = Membership { rank, size, device: device(gpu, rank), host: options.bind, timeout };
        Measurement::start(meeting.keys([options.node; 2], 0, timeout), membership)
    };
    let ranks = Vec::from_iter((0..size).map(start_rank));
    let mut slowest = f64::INFINITY;
    for rank in ranks {
        slowest = slowest.min(rank.finish().map_err(|error| anyhow!(first_line(&error)))?);
    }
    Ok(slowest)
}

fn device(gpu: bool, index: usize) -> Device {
    if gpu { Device::Cuda(index) } else { Device::Cpu }
}

fn first_line(error: &anyhow::Error) -> String {
    format!("{error:#}").lines().take(1).collect()
}

/// One rank's part in a measurement. Gloo cannot be interrupted, so a thread that can be abandoned does the work.
struct Measurement {
    outcome: mpsc::Receiver<Result<f64>>,
    timeout: Duration,
}

impl Measurement {
    fn start(keys: Keys, membership: Membership) -> Measurement {
        let (sender, outcome) = mpsc::channel();
        std::thread::spawn(move || sender.send(bandwidth(keys, membership)));
        Measurement { outcome, timeout: membership.timeout }
    }

    fn finish(self) -> Result<f64> {
        let outcome = self.outcome.recv_timeout(self.timeout);
        outcome.unwrap_or_else(|_| Err(anyhow!("no result within {} s", self.timeout.as_secs())))
    }
}

/// What each rank sends, and receives, over the time of a sum. NCCL's own tests call this the bus bandwidth.
fn bandwidth(keys: Keys, membership: Membership) -> Result<f64> {
    let values: i64 = if membership.device.is_cuda() { 64 << 20 } else { 2 << 20 };
    let size = membership.size;
    // This comes first, since allocating on one GPU can wait for a sum that another thread has started.
    let tensor = Tensor::f_ones([values], (Kind::Float, membership.device))?;
    let keys = Arc::new(keys);
    let group = Group::join(keys.clone(), membership)?;
    let mut fastest = f64::INFINITY;
    // The first sum also waits for the other ranks.
    for _ in 0..REPEATS {
        let start = Instant::now();
        group.start(Collective::Sum, &tensor)?;
        group.finish()?;
        fastest = fastest.min(start.elapsed().as_secs_f64());
    }
    // Leaving aborts NCCL, which would cut off or spoil a sum that another rank has not finished receiving.
    keys.set(&format!("done-{}", membership.rank), b"done")?;
    for rank in 0..size {
        keys.get(&format!("done-{rank}"), true)?;
    }
    let is_right = tensor.f_eq(size.pow(REPEATS) as i64)?.f_all()?.f_int64_value(&[])? == 1;
    ensure!(is_right, "the sums came out wrong");
    let share_sent = 2.0 * (size - 1) as f64 / size as f64;
    Ok(32.0 * values as f64 * share_sent / fastest / 1e9)
}
