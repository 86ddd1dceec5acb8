use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use cli::commands::bench::{Args, Step, Work};
use cli::output::Output;
use common::fault::refuse;
use common::monitor;
use engine::bench::{self, StepPlan};
use run_state::StoredModel;
use serde_json::json;

/// How many kernels or operators a profile lists.
const PROFILE_ROWS: usize = 100;
const GIB: f64 = (1 << 30) as f64;

pub fn run(args: Args, output: Output) -> Result<()> {
    let (text, mut result) = match args.work {
        Work::Step(step) => return time_steps(&step, output),
        Work::Score { batch, timing } => {
            let job = timing.job(&[])?;
            let seconds = bench::scoring(&job, engine::device(job.device, 0)?, batch, timing.runs())?;
            let speed = batch as f64 / timing.median(&seconds);
            (format!("{speed:.1} images/s"), json!({"batch": batch, "images_per_second": speed}))
        }
        Work::Loader { data, protocol, preset } => {
            let speed = shards::bench::loader(&data, protocol.as_deref(), preset.as_deref())?;
            (format!("{:.0} images/s per core", speed.images_per_core_second), serde_json::to_value(speed)?)
        }
        Work::Mining { batch, timing } => {
            let job = timing.job(&[])?;
            let seconds = bench::mining(&job, engine::device(job.device, 0)?, batch, timing.runs())?;
            let ms = 1e3 * timing.median(&seconds);
            (format!("{ms:.1} ms"), json!({"batch": batch, "ms": ms}))
        }
    };
    let peak = peak_gib()?;
    result["peak_host_gib"] = peak.into();
    output.print(&result, || format!("{text}, {peak:.2} GiB at the peak"))
}

fn time_steps(step: &Step, output: Output) -> Result<()> {
    let job = step.timing.job(&Vec::from_iter(step.batch.map(|batch| format!("batch.global={batch}"))))?;
    if step.trainers > job.batch.lanes() {
        refuse!("the batch has {} lanes: use fewer `--trainers` or a larger `--batch`", job.batch.lanes());
    }
    let device = engine::device(job.device, step.rank)?;
    let lanes: Vec<usize> = (step.rank..job.batch.lanes()).step_by(step.trainers).collect();
    let teacher = job.distill.from.as_deref().map(StoredModel::open).transpose()?;
    let plan = StepPlan {
        job: &job,
        teacher: teacher.as_ref().map(|teacher| (&teacher.job, &teacher.weights[..])),
        device,
        plain: step.plain,
        lanes: &lanes,
        repeats: step.timing.runs(),
        profile: step.profile,
    };
    let timings = if step.trainers == 1 {
        bench::steps(plan, &engine::Alone)?
    } else {
        engine::set_threads(std::thread::available_parallelism()?.get() / step.trainers);
        let folder = tempfile::tempdir()?;
        let mut others = Others::start(if step.rank == 0 { step.trainers } else { 0 }, folder.path())?;
        let meeting = step.meet.as_deref().unwrap_or(folder.path());
        let group = bench::meet(meeting, step.rank, step.trainers, device)?;
        let timings = bench::steps(plan, &group)?;
        bench::part(meeting, step.rank, step.trainers)?;
        drop(group);
        others.0.iter_mut().try_for_each(|other| other.wait().map(drop))?;
        timings
    };
    let speed = job.batch.global as f64 / step.timing.median(&timings.seconds);
    let peak = peak_gib()?;
    let mut result = json!({
        "batch": job.batch.global,
        "trainers": step.trainers,
        "precision": engine::precision(&job, device),
        "graphs": timings.used_graphs,
        "fused": timings.used_kernels,
        "images_per_second": speed,
        "first_step_seconds": timings.seconds[0],
        "peak_host_gib": peak,
    });
    if device.is_cuda() {
        result["peak_device_gib"] = (torch_ext::cuda::peak_memory_bytes(device)? as f64 / GIB).into();
        let forms = timings.trials.iter().map(|trial| {
            json!({
                "name": trial.form.name(),
                "used": trial.is_chosen(),
                "error": trial.error,
                "fused_ms": 1e3 * trial.fused_time.as_secs_f64(),
                "plain_ms": 1e3 * trial.plain_time.as_secs_f64(),
            })
        });
        result["forms"] = forms.collect();
    }
    let mut text = format!("{speed:.2} images/s, {peak:.2} GiB at the peak");
    if let Some(profile) = &timings.profile {
        let mut rows = Vec::new();
        for (name, calls) in profile.iter().take(PROFILE_ROWS) {
            let ms = 1e3 * calls.time.as_secs_f64();
            text += &format!("\n{ms:>10.3} ms {:>6} calls  {name}", calls.count);
            rows.push(json!({"name": name, "calls": calls.count, "ms": ms}));
        }
        result["profile"] = rows.into();
    }
    output.print(&result, || text.clone())
}

/// The processes of ranks 1 and up, which run this same command. They are killed when this is dropped.
struct Others(Vec<Child>);

impl Others {
    fn start(trainers: usize, meeting: &std::path::Path) -> Result<Others> {
        let mut others = Others(Vec::new());
        for rank in 1..trainers {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(std::env::args_os().skip(1)).arg(format!("--rank={rank}")).arg("--meet").arg(meeting);
            others.0.push(command.stdout(Stdio::null()).spawn()?);
        }
        Ok(others)
    }
}

impl Drop for Others {
    fn drop(&mut self) {
        for other in &mut self.0 {
            let _ = other.kill().and_then(|()| other.wait());
        }
    }
}

/// The most memory that this process has held.
fn peak_gib() -> Result<f64> {
    Ok(monitor::peak_memory_bytes().context("the system gives no peak memory")? as f64 / GIB)
}
