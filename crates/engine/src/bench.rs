//! Times the production code on random inputs.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use config::Job;
use model::losses::triplet;
use model::{Network, Trial};
use tch::{Device, Kind, Tensor};
use torch_ext::Calls;
use torch_ext::group::{Group, Membership, Rendezvous};

use crate::sample::random_pixels;
use crate::{Engine, LaneRef, Peers, Scorer, Update, hardware};

/// The seconds that each of `repeats` calls took.
fn time(repeats: usize, device: Device, mut body: impl FnMut(u64) -> Result<()>) -> Result<Vec<f64>> {
    let once = |repeat| {
        let start = Instant::now();
        body(repeat)?;
        if let Device::Cuda(index) = device {
            tch::Cuda::synchronize(index as i64);
        }
        Ok(start.elapsed().as_secs_f64())
    };
    (0..repeats as u64).map(once).collect()
}

/// Two attacks to each live sample, as in CelebA-Spoof.
fn label(position: usize) -> u8 {
    u8::from(!position.is_multiple_of(3))
}

/// Which steps to run.
#[derive(Clone, Copy)]
pub struct StepPlan<'a> {
    pub job: &'a Job,
    /// Its job and its weights.
    pub teacher: Option<(&'a Job, &'a [u8])>,
    pub device: Device,
    /// Only libtorch's operators: no kernels of ours and no graphs.
    pub plain: bool,
    /// The lanes of this rank.
    pub lanes: &'a [usize],
    pub repeats: usize,
    /// Whether one more step runs under the profiler.
    pub profile: bool,
}

pub struct StepTimings {
    pub seconds: Vec<f64>,
    /// Whether every step was replayed from CUDA graphs.
    pub used_graphs: bool,
    /// Whether the steps ran on our kernels.
    pub used_kernels: bool,
    /// What each fused form showed on a GPU.
    pub trials: Vec<Trial>,
    pub profile: Option<Vec<(String, Calls)>>,
}

/// Whole steps, from pixels on the host to updated weights.
pub fn steps(plan: StepPlan, peers: &dyn Peers) -> Result<StepTimings> {
    let StepPlan { job, teacher, device, plain, lanes, repeats, profile } = plan;
    let mut engine = Engine::new(job, device)?;
    if let Some((job, weights)) = teacher {
        engine.set_teacher(job, weights)?;
    }
    let mut trials = Vec::new();
    if plain {
        engine.use_plain_step();
    } else {
        trials = engine.enable_fast_step()?;
    }
    let micro = job.batch.micro;
    let pixels = random_pixels(job, lanes.len() * micro)?;
    let labels: Vec<u8> = (0..job.batch.global).map(label).collect();
    let domains = vec![0; micro];
    let lanes: Vec<LaneRef> = (lanes.iter().zip(pixels.chunks(micro * job.model.image_bytes())))
        .map(|(&number, pixels)| LaneRef {
            number,
            pixels,
            labels: &labels[number * micro..][..micro],
            domains: &domains,
        })
        .collect();
    let mut run_step = |step| {
        engine.compute_gradients(step, &lanes, peers, &mut [0])?;
        let total_steps = repeats as u64;
        engine.apply(Update { step, updates_so_far: step, steps_per_epoch: total_steps, total_steps }).map(drop)
    };
    let seconds = time(repeats, device, &mut run_step)?;
    let profiled_step = || time(1, device, |_| run_step(repeats as u64)).map(drop);
    let profile = profile.then(|| torch_ext::profile(device, profiled_step)).transpose()?;
    Ok(StepTimings { seconds, used_graphs: engine.used_graphs(), used_kernels: engine.uses_kernels(), trials, profile })
}

/// Scoring `images` images at a time, without clue maps.
pub fn scoring(job: &Job, device: Device, images: usize, repeats: usize) -> Result<Vec<f64>> {
    let scorer = Scorer::with_first_weights(job, device, Network::for_scoring(job, false))?;
    let pixels = random_pixels(job, images)?;
    time(repeats, device, |_| scorer.score(&pixels, false).map(drop))
}

/// The triplet loss and its gradient over `count` unit vectors of 768 dimensions.
pub fn mining(job: &Job, device: Device, count: usize, repeats: usize) -> Result<Vec<f64>> {
    torch_ext::catch(|| {
        hardware::prepare(job, device);
        let points = Tensor::randn([count as i64, 768], (Kind::Float, device));
        let points = &points / points.norm_scalaropt_dim(2, 1, true);
        let labels = Tensor::from_slice(&(0..count).map(label).collect::<Vec<_>>()).to_kind(Kind::Int64).to(device);
        let anchors = Tensor::arange(count as i64, (Kind::Int64, device));
        time(repeats, device, |_| {
            let mined = triplet::mine(&points, &labels, &anchors, job.loss.margin, !device.is_cuda());
            let _loss_and_gradient = (mined.sum / mined.count.clamp_min(1), mined.gradient / mined.count.clamp_min(1));
            Ok(())
        })
    })
}

/// The longest that one process of a benchmark waits for another.
const PATIENCE: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_micros(200);

/// Joins processes of one machine, with no coordinator. Waits for all `size` ranks to name the same empty folder.
pub fn meet(folder: &Path, rank: usize, size: usize, device: Device) -> Result<Group> {
    let membership = Membership { rank, size, device, host: Ipv4Addr::LOCALHOST.into(), timeout: PATIENCE };
    Group::join(Arc::new(Folder(folder.into())), membership)
}

/// Waits for every rank to be done with its group. Leaving aborts NCCL, which would spoil another's last sum.
pub fn part(folder: &Path, rank: usize, size: usize) -> Result<()> {
    let folder = Folder(folder.into());
    folder.set(&format!("done-{rank}"), &[])?;
    (0..size).try_for_each(|other| folder.get(&format!("done-{other}"), true).map(drop))
}

/// A file for each key.
struct Folder(PathBuf);

impl Folder {
    fn file(&self, key: &str) -> PathBuf {
        self.0.join(key.replace('/', "-"))
    }
}

impl Rendezvous for Folder {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        let partial = self.file(&format!("{key}.partial"));
        std::fs::write(&partial, value)?;
        Ok(std::fs::rename(partial, self.file(key))?)
    }

    fn get(&self, key: &str, wait: bool) -> Result<Option<Vec<u8>>> {
        let start = Instant::now();
        while wait && !self.file(key).exists() {
            ensure!(start.elapsed() < PATIENCE, "the other trainers did not start");
            std::thread::sleep(POLL);
        }
        Ok(std::fs::read(self.file(key)).ok())
    }
}
