//! Where a model is scored.

use config::{Device, Job, Precision};

/// How to run a model here. What is unset follows the run, where this machine allows.
#[derive(Debug, Clone, Copy, Default)]
pub struct Machine {
    pub device: Option<Device>,
    pub precision: Option<Precision>,
    /// Copies of the model that share the work; unset means one per GPU, or one on a CPU.
    pub trainers: Option<usize>,
}

impl Machine {
    /// A run's job, changed to score here. A run trained on GPUs is often scored elsewhere.
    pub fn adapt(&self, job: &Job) -> Job {
        let mut job = job.clone();
        job.device = self.device.unwrap_or(if job.device == Device::Cuda { Device::Auto } else { job.device });
        job.precision = self.precision.unwrap_or(job.precision);
        job.batch.pass = None;
        job
    }
}
