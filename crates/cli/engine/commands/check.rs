use anyhow::{Context, Result};
use cli::commands::check::Args;
use cli::data_checks;
use cli::job_args;
use cli::output::Output;
use config::{Batch, Exchange, Job};
use evaluation::provenance::{LeakCounts, Provenance};
use indicatif::{DecimalBytes, HumanCount};
use run_state::{Run, StoredModel};
use serde::Serialize;
use shards::Split;

/// With fewer images than this in a step, a GPU mostly waits.
const IMAGES_PER_GPU: usize = 32;

#[derive(Serialize)]
struct CheckReport {
    job: Job,
    train_samples: usize,
    dev_samples: usize,
    domains: Vec<String>,
    leaks: LeakCounts,
    steps_per_epoch: u64,
    total_steps: u64,
    lanes: usize,
    /// The numbers of trainers that get equal shares of the lanes.
    trainer_counts: Vec<usize>,
    parameters: usize,
    /// The size of the gradients that each step sums over the trainers.
    bytes_per_step: usize,
    /// The step of the stored run's last checkpoint.
    resumes_at: Option<u64>,
    /// Whether the stored run is being trained now.
    is_in_use: bool,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let (plan, data) = job_args::plan(args.job.resolve_or_resume()?)?;
    data_checks::log_crops(&plan.job, &data);
    let mut resumes_at = None;
    let mut is_in_use = false;
    if plan.job.out.is_some() {
        let store = run_state::store(&plan.job)?;
        if let Some(record) = coordinator::check_resume(&plan, &store)? {
            resumes_at = record.saved().map(|saved| saved.step_id.step);
            is_in_use = Run { store, record }.status()?.state.is_live();
        }
    }
    if resumes_at.is_none() {
        data_checks::check_aim(&plan.job, &data)?;
        trainer::check_first_weights(&plan.job)?;
        plan.job.distill.from.as_deref().map(StoredModel::open).transpose().context("cannot use distill.from")?;
    }
    let leaks = Provenance::of_job(&plan.job, &data)?.leaks(&data)?;
    data.read(Split::Train, 0..1)?;

    let job = plan.job;
    let steps_per_epoch = plan.steps_per_epoch;
    let lanes = job.batch.lanes();
    let parameters = engine::parameter_count(&job);
    let settings = job.to_yaml()?;
    let report = CheckReport {
        train_samples: data.count(Split::Train),
        dev_samples: data.count(Split::Dev),
        domains: data.domains().names.clone(),
        leaks,
        steps_per_epoch,
        total_steps: job.total_steps(steps_per_epoch),
        lanes,
        trainer_counts: (1..=lanes).filter(|count| lanes.is_multiple_of(*count)).collect(),
        parameters,
        bytes_per_step: parameters * if job.optimizer.exchange == Exchange::Bf16 { 2 } else { 4 },
        resumes_at,
        is_in_use,
        job,
    };
    let leaks = data_checks::describe_leaks(leaks, &data).into_iter().map(|leak| format!("\n# But {leak}."));
    output.print(&report, || settings + &report.comments() + &String::from_iter(leaks))
}

impl CheckReport {
    /// As YAML comments, so that the whole output is a job file.
    fn comments(&self) -> String {
        let micro = self.job.batch.micro;
        let domains = if self.domains.len() > 1 { format!("# Domains: {:?}\n", self.domains) } else { String::new() };
        let counts: Vec<String> = self.trainer_counts.iter().map(usize::to_string).collect();
        let verdict = match self.resumes_at {
            _ if self.is_in_use => "The run is in use. The job can resume it once it has stopped.".to_owned(),
            Some(step) => format!("The job resumes at step {step}."),
            None => "The job can start.".to_owned(),
        };
        format!(
            "\n# {} training and {} dev samples: {} steps per epoch, {} in all\n\
             {domains}\
             # {} lanes of {micro} images, which {} trainers share equally\n\
             # {}\n\
             # {} parameters: each step exchanges {} of gradients\n# {}",
            self.train_samples,
            self.dev_samples,
            self.steps_per_epoch,
            self.total_steps,
            self.lanes,
            counts.join(" or "),
            gpu_advice(&self.job),
            HumanCount(self.parameters as u64),
            DecimalBytes(self.bytes_per_step as u64),
            verdict,
        )
    }
}

/// What to set so that each of the job's trainers keeps a GPU busy.
fn gpu_advice(job: &Job) -> String {
    let gpus = job.full_size();
    let Batch { global, micro, .. } = job.batch;
    let per_gpu = global.div_ceil(gpus).max(IMAGES_PER_GPU).next_multiple_of(micro);
    let wanted = gpus * per_gpu;
    let start = if gpus == 1 { "On 1 GPU (for N, give --trainers N)".to_owned() } else { format!("On {gpus} GPUs") };
    if wanted == global {
        return format!("{start}, this batch gives each {per_gpu} images, which is enough");
    }
    // Adam's rate goes with the square root of the batch.
    let rate = job.optimizer.rate * (wanted as f64 / global as f64).sqrt();
    format!("{start}, set batch.global={wanted} and optimizer.rate={rate:.1e}, which gives each {per_gpu} images")
}

/// Answers [`cli::handover::check_first_weights`]: reads a job, and prints why its weights are refused, or null.
pub fn first_weights() -> Result<()> {
    let refusal = match trainer::check_first_weights(&serde_json::from_reader(std::io::stdin())?) {
        Ok(()) => None,
        Err(error) if common::fault::is_refusal(&error) => Some(format!("{error:#}")),
        Err(error) => return Err(error),
    };
    Ok(serde_json::to_writer(std::io::stdout(), &refusal)?)
}
