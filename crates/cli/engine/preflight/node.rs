//! What a node can check alone.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use config::Job;
use serde::{Deserialize, Serialize};
use shards::{Data, Split};
use storage::{Bytes, Store};
use tch::{Device, Kind, Tensor};

const PROBE_BYTES: usize = 32 << 20;
const SAMPLES_READ: usize = 64;

/// One node's results. A check that failed has no figure, and a line in `failures`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub gpus: usize,
    /// The speed of a large matrix product on each GPU, or on the CPU if there is none.
    pub gflops: Vec<f64>,
    /// The bandwidth of a sum over all its GPUs, or over its trainers if it has several on the CPU.
    pub local_gbit_per_second: Option<f64>,
    pub write_mb_per_second: Option<f64>,
    pub read_mb_per_second: Option<f64>,
    pub failures: Vec<String>,
}

impl Node {
    pub(crate) fn check(job: &Job, store: &Store, probe: &str, name: Option<String>) -> Node {
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let mut node = Node { name: name.unwrap_or_else(host), ..Node::default() };
        let outcomes = [
            node.check_storage(store, probe).context("storage"),
            check_data(job).context("data"),
            node.check_devices(job).context("devices"),
            if node.gpus > 0 { trainer::check_shared_memory().context("shared memory") } else { Ok(()) },
            if node.gpus > 0 { trainer::check_locked_memory().context("locked memory") } else { Ok(()) },
        ];
        node.failures = outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
        node
    }

    fn check_storage(&mut self, store: &Store, probe: &str) -> Result<()> {
        // Noise, so that a file system that compresses gains nothing.
        let noise = Tensor::f_randint(256, [PROBE_BYTES as i64], (Kind::Uint8, Device::Cpu))?;
        let mut content = vec![0u8; PROBE_BYTES];
        noise.f_copy_data_u8(&mut content, PROBE_BYTES)?;
        let content = Bytes::from(content);
        let speed = |start: Instant| Some(PROBE_BYTES as f64 / 1e6 / start.elapsed().as_secs_f64());

        let start = Instant::now();
        store.put(probe, content.clone())?;
        self.write_mb_per_second = speed(start);
        let start = Instant::now();
        let read = store.get(probe)?;
        self.read_mb_per_second = speed(start);
        let overwrote = store.create(probe, "rival".into())?;
        store.delete(probe)?;
        ensure!(read == Some(content), "{} gave back other bytes than were written", store.location());
        ensure!(!overwrote, "{} ignores create-only writes, so two coordinators could share a run", store.location());
        Ok(())
    }

    fn check_devices(&mut self, job: &Job) -> Result<()> {
        if !engine::device(job.device, 0)?.is_cuda() {
            self.gflops.push(multiply(Device::Cpu, Kind::Float, 1024)?);
            return Ok(());
        }
        self.gpus = engine::gpu_count();
        for index in 0..self.gpus {
            let speed = multiply(Device::Cuda(index), Kind::BFloat16, 8192);
            self.gflops.push(speed.with_context(|| format!("GPU {index}"))?);
        }
        Ok(())
    }
}

/// Reads from the data's storage, never from the cache.
fn check_data(job: &Job) -> Result<()> {
    if job.data.is_empty() {
        return Ok(());
    }
    let mut job = job.clone();
    job.cache.gib = 0.0;
    let data = Data::open(&job)?;
    data.read(Split::Train, 0..data.count(Split::Train).min(SAMPLES_READ)).map(drop)
}

/// The best of a few matrix products, in GFLOP/s. `side` is a power of two, so that every type holds the result.
fn multiply(device: Device, kind: Kind, side: i64) -> Result<f64> {
    let ones = Tensor::f_ones([side, side], (kind, device))?;
    let mut fastest = f64::INFINITY;
    for _ in 0..8 {
        let start = Instant::now();
        let product = ones.f_matmul(&ones)?;
        // Reading a value waits for a GPU.
        product.f_double_value(&[0, 0])?;
        fastest = fastest.min(start.elapsed().as_secs_f64());
        ensure!(product.f_eq(side)?.f_all()?.f_int64_value(&[])? == 1, "a matrix product came out wrong");
    }
    Ok(2.0 * (side as f64).powi(3) / fastest / 1e9)
}
