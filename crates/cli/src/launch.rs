//! What `train` and `coordinator` share: starting a run, showing it, and telling how it ended.

use anyhow::{Context, Result};
use config::Job;
use coordinator::{Access, Claim, Coordinator, Plan, Trainers};
use evaluation::provenance::Provenance;
use indicatif::HumanDuration;
use run_state::{Evaluation, State, Status, StoredModel};
use shards::Data;

use crate::data_checks;
use crate::output::{Output, Progress};

/// How often a command looks at its coordinator, its trainers and its signals.
pub const TICK: std::time::Duration = std::time::Duration::from_millis(20);

/// Checks all that can be checked before anything is stored, and then takes over the run.
pub fn start(
    plan: Plan,
    data: &Data,
    access: Access,
    trainers: Trainers,
    check_first_weights: fn(&Job) -> Result<()>,
) -> Result<Coordinator> {
    let store = run_state::store(&plan.job)?;
    let job = plan.job.clone();
    data_checks::log_crops(&job, data);
    let claim = Claim::prepare(plan, trainers)?;
    if !claim.has_checkpoint() {
        data_checks::check_aim(&job, data)?;
        check_first_weights(&job)?;
    }
    let provenance = Provenance::of_job(&job, data)?;
    for leak in data_checks::describe_leaks(provenance.leaks(data)?, data) {
        tracing::warn!("{leak}; `cluemap inspect` with all the data sets names them");
    }

    // The run keeps copies of these files, so that `predict` can crop as in training even if the data is gone.
    let mut copies = Vec::new();
    for (number, set) in data.sets().iter().enumerate() {
        for file in ["manifest.json", ingest::DETECTOR_FILE] {
            let name = format!("data/{number}/{file}");
            if store.size(&name)?.is_none() {
                copies.extend(set.store().get(file)?.map(|content| (name, content)));
            }
        }
    }

    // Trainers read it as soon as the coordinator answers.
    if let Some(teacher) = job.distill.from.as_deref().filter(|_| claim.is_new()) {
        StoredModel::open(teacher).context("cannot use distill.from")?.keep_as_teacher(&store)?;
    }

    let coordinator = Coordinator::start(claim, access)?;
    storage::register_metrics();
    for (name, content) in copies {
        store.put(&name, content)?;
    }
    provenance.save(&store)?;
    Ok(coordinator)
}

pub fn progress(coordinator: &Coordinator) -> Progress {
    Progress::new("step", coordinator.status().total_steps)
}

pub fn show(progress: &Progress, status: &Status) {
    progress.show(status.step, &note(status));
}

/// One line on a live run.
pub fn note(status: &Status) -> String {
    match status.state {
        State::Waiting => return "waiting for trainers".to_owned(),
        State::Running => {}
        _ => return "saving the run".to_owned(),
    }
    let parts = [
        Some(format!(
            "epoch {}",
            (status.step / status.steps_per_epoch + 1).min(status.total_steps.div_ceil(status.steps_per_epoch))
        )),
        status.loss.map(|loss| format!("loss {loss:.4}")),
        status.images_per_second.map(|speed| format!("{speed:.1} images/s")),
        status
            .seconds_left
            .and_then(|left| std::time::Duration::try_from_secs_f64(left).ok())
            .map(|left| format!("{} left", HumanDuration(left))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// The best dev result, in words.
pub fn best_result(status: &Status) -> Option<String> {
    let best = Evaluation::best(&status.evaluations)?;
    let acer = 100.0 * best.rates.acer;
    let auc = best.rates.auc;
    let constant =
        if best.rates.is_constant { ", with the same score for every sample, so the model is of no use" } else { "" };
    Some(format!("ACER {acer:.2}%, AUC {auc:.4}, in epoch {} (step {}){constant}", best.epoch, best.step))
}

pub fn print_ending(status: &Status, run: &str, output: Output) -> Result<()> {
    output.print(status, || {
        let best = best_result(status).map(|best| format!(" Best dev result: {best}.")).unwrap_or_default();
        match status.state {
            State::Finished => format!("Finished at step {}.{best}\nNext: cluemap eval {run}", status.step),
            _ => format!(
                "Stopped at step {} of {}.{best}\nThe same command resumes the run.",
                status.step, status.total_steps
            ),
        }
    })
}
