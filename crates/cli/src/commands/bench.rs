use std::path::PathBuf;

use anyhow::Result;
use config::Job;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    pub work: Work,
}

#[derive(clap::Subcommand)]
pub enum Work {
    /// Training steps on random weights and images
    Step(Step),
    /// Scoring, as `eval` does it, on random weights and images
    Score {
        /// Images at a time
        #[arg(long, default_value_t = 32, value_parser = positive())]
        batch: usize,
        #[command(flatten)]
        timing: Timing,
    },
    /// Reading, decoding and the `random` augmentation
    Loader {
        /// A prepared data set: a path or a storage URL
        #[arg(long)]
        data: String,
        /// The protocol whose training split is read
        #[arg(long)]
        protocol: Option<String>,
        /// Time this preset's batches and augmentations instead
        #[arg(long, value_name = "NAME")]
        preset: Option<String>,
    },
    /// The triplet loss and its gradient, on unit vectors of 768 dimensions
    Mining {
        /// Points
        #[arg(long, default_value_t = 1024, value_parser = positive())]
        batch: usize,
        #[command(flatten)]
        timing: Timing,
    },
}

#[derive(clap::Args)]
pub struct Step {
    /// The global batch [default: the preset's]
    #[arg(long, value_parser = positive())]
    pub batch: Option<usize>,
    /// Processes that share the batch
    #[arg(long, default_value_t = 1, value_parser = positive())]
    pub trainers: usize,
    /// Use only libtorch's operators
    #[arg(long)]
    pub plain: bool,
    /// Run one more step under the profiler, and list the GPU's kernels or the CPU's operators by their time
    #[arg(long)]
    pub profile: bool,
    #[command(flatten)]
    pub timing: Timing,
    /// Given to the other processes, with the folder where they meet
    #[arg(long, hide = true, default_value_t = 0)]
    pub rank: usize,
    #[arg(long, hide = true)]
    pub meet: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Timing {
    /// The settings to start from
    #[arg(long, default_value = "paper")]
    pub preset: String,
    /// Changes a setting, such as precision=fp32
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Runs before the timed ones
    #[arg(long, default_value_t = 2)]
    pub warmup: usize,
    /// Timed runs, of which the median counts
    #[arg(long, default_value_t = 5, value_parser = positive())]
    pub steps: usize,
}

fn positive() -> clap::builder::RangedU64ValueParser<usize> {
    clap::builder::RangedU64ValueParser::new().range(1..=1 << 16)
}

impl Timing {
    pub fn job(&self, more: &[String]) -> Result<Job> {
        Job::from_preset(&self.preset, &self.set.iter().chain(more).map(String::as_str).collect::<Vec<_>>())
    }

    pub fn runs(&self) -> usize {
        self.warmup + self.steps
    }

    pub fn median(&self, seconds: &[f64]) -> f64 {
        let mut timed = seconds[self.warmup..].to_vec();
        timed.sort_by(f64::total_cmp);
        (timed[(timed.len() - 1) / 2] + timed[timed.len() / 2]) / 2.0
    }
}
