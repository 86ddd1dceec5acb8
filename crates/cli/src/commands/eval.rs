use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;
use common::fault::refuse;
use evaluation::{EvalReport, FileOptions, Labels, Machine, RunOptions};
use report::{Comparison, Results, Row};
use serde_json::json;
use shards::Split;

use crate::commands::prepare::SplitArgs;
use crate::output::Output;
use crate::scoring_args::{MachineArgs, ThresholdArgs};

#[derive(clap::Args)]
pub struct Args {
    /// A run or an export: a path or a storage URL. Several are summed up as folds, with mean and deviation
    #[arg(value_name = "RUN", required_unless_present = "scores", conflicts_with = "SplitArgs")]
    runs: Vec<String>,
    /// Where to write the report, the scores and the rates [default: under RUN/eval, or FILE-eval for --scores]
    #[arg(long, value_name = "DIR")]
    out: Option<String>,
    /// Compare two models, or two files of scores, on the same samples
    #[arg(long)]
    compare: bool,
    #[command(flatten)]
    threshold: ThresholdArgs,
    #[command(flatten, next_help_heading = "For a run")]
    of_run: RunArgs,
    #[command(flatten)]
    machine: MachineArgs,
    #[command(flatten, next_help_heading = "For any model's scores")]
    of_file: FileArgs,
    #[command(flatten, next_help_heading = "For any model's scores")]
    splits: SplitArgs,
}

#[derive(clap::Args)]
#[group(conflicts_with = "scores")]
struct RunArgs {
    /// Another prepared data set to test on. The threshold stays the run's
    #[arg(long)]
    data: Option<String>,
    /// The protocol of that data set
    #[arg(long)]
    protocol: Option<String>,
    /// The samples to score
    #[arg(long, default_value = "test", value_parser = ["test", "dev", "train", "all"])]
    split: String,
    /// Set the threshold on the dev split of --data, and store it for --calibration
    #[arg(long, requires = "data", conflicts_with_all = ["threshold", "calibration"])]
    recalibrate: bool,
    /// Copies of the model that share the work [default: one per GPU]
    #[arg(long, value_name = "N")]
    trainers: Option<NonZeroUsize>,
    /// Measure the clue maps on so many samples; 0 skips the decoders
    #[arg(long, value_name = "N", default_value_t = RunOptions::DEFAULT_MAPS)]
    maps: usize,
    /// Leave faces out of the report
    #[arg(long)]
    no_faces: bool,
    /// Also write the likeliest wrong labels, as a sheet of faces and a list for `update --changes`
    #[arg(long, conflicts_with = "no_faces")]
    suspects: bool,
}

#[derive(clap::Args)]
#[group(conflicts_with_all = ["runs", "calibration"])]
struct FileArgs {
    /// A CSV file with `label,score` and optionally `attack,video,subject,split`. Several are summed up as folds
    #[arg(long, value_name = "FILE", num_args = 1..)]
    scores: Vec<String>,
    /// A file of dev scores to set the threshold on
    #[arg(long, value_name = "FILE", conflicts_with = "threshold")]
    dev_scores: Option<String>,
    /// A higher score means live, and so does a score at the threshold
    #[arg(long)]
    higher_is_live: bool,
    /// Labels that mean live; all other numbers then mean spoof [default: 0 is live and 1 is spoof]
    #[arg(long, value_name = "LABEL", value_delimiter = ',', allow_negative_numbers = true)]
    live: Vec<String>,
    /// Labels that mean spoof
    #[arg(long, value_name = "LABEL", value_delimiter = ',', allow_negative_numbers = true)]
    spoof: Vec<String>,
}

/// Evaluates the run or the export at a location, for a report that goes to the given folder.
pub type ScoreModel = fn(&str, Machine, &RunOptions, Option<&str>) -> Result<EvalReport>;

pub fn run(args: Args, output: Output, score_model: ScoreModel) -> Result<()> {
    let Args { runs, out, compare, threshold, of_run, machine, of_file, splits } = args;
    let RunArgs { data, protocol, split, recalibrate, trainers, maps, no_faces, suspects } = of_run;
    let threshold = threshold.rule();
    let split = Split::ALL.into_iter().find(|known| known.name() == split);
    let run_options = RunOptions {
        data,
        protocol,
        split,
        threshold: threshold.clone(),
        recalibrate,
        maps,
        faces: !no_faces,
        suspects,
    };
    let labels = Labels { live: of_file.live, spoof: of_file.spoof };
    let file_options = FileOptions {
        threshold,
        dev_scores: of_file.dev_scores,
        labels,
        splits: splits.names(),
        higher_is_live: of_file.higher_is_live,
    };
    let machine = Machine { trainers: trainers.map(NonZeroUsize::get), ..machine.machine() };

    let names = [runs.as_slice(), &of_file.scores].concat();
    if compare && (names.len() != 2 || file_options.dev_scores.is_some()) {
        refuse!(
            "--compare takes exactly two models, or two files of scores that each have their own dev rows or share --threshold"
        );
    }
    let evaluate = |(index, name): (usize, &String)| {
        let out = out.as_ref().map(|out| if names.len() > 1 { format!("{out}/{}", index + 1) } else { out.clone() });
        let mut evaluation = if runs.is_empty() {
            let mut evaluation = evaluation::of_file(name, &file_options)?;
            evaluation.usual_location = Some(usual_location(name));
            evaluation
        } else {
            score_model(name, machine, &run_options, out.as_deref())?
        };
        write(&mut evaluation, out.as_deref())?;
        anyhow::Ok(evaluation)
    };
    if compare {
        let paired = evaluation::compare([evaluate((0, &names[0]))?, evaluate((1, &names[1]))?])?;
        return output.print(&paired, || paired.text());
    }
    let all: Vec<Results> =
        names.iter().enumerate().map(|named| Ok(evaluate(named)?.results)).collect::<Result<_>>()?;
    match all.as_slice() {
        [results] => output.print(results, || results.text()),
        folds => print_folds(&names, folds, output),
    }
}

/// The default folder for a score file's report. Only a usual extension is dropped, since any other may be all that
/// tells two files apart, as in `scores.1` and `scores.2`.
fn usual_location(score_file: &str) -> String {
    let path = Path::new(score_file);
    let is_usual = |extension: &OsStr| ["csv", "tsv", "txt"].iter().any(|usual| extension.eq_ignore_ascii_case(usual));
    let stem = if path.extension().is_some_and(is_usual) { path.with_extension("") } else { path.to_owned() };
    format!("{}-eval", stem.display())
}

/// Failing to write to the default location is only a warning, since the rates can still be printed.
pub fn write(evaluation: &mut EvalReport, out: Option<&str>) -> Result<()> {
    if let Some(out) = out {
        evaluation.save(out)?;
    } else if let Some(Err(error)) = evaluation.usual_location.take().map(|location| evaluation.save(&location)) {
        tracing::warn!("no report was written ({error:#}); choose a place for it with --out");
    }
    Ok(())
}

/// Folds are compared per video where they all have videos, as OULU-NPU does.
fn print_folds(names: &[String], folds: &[Results], output: Output) -> Result<()> {
    let per_frame = Vec::from_iter(folds.iter().map(|fold| &fold.per_frame));
    let per_video: Option<Vec<_>> = folds.iter().map(|fold| fold.per_video.as_ref()).collect();
    let mean_per_frame = Row::of("All, per frame", &per_frame);
    let mean_per_video = per_video.as_ref().map(|folds| Row::of("All, per video", folds));
    let document = json!({ "per_frame": mean_per_frame, "per_video": mean_per_video, "folds": folds });

    let shown = names.iter().zip(per_video.as_ref().unwrap_or(&per_frame));
    let rows = shown.map(|(name, fold)| Row::of(name, &[fold])).chain(mean_per_video).chain([mean_per_frame]).collect();
    let title = format!("{} folds, each per {}", folds.len(), if per_video.is_some() { "video" } else { "frame" });
    let notes = folds.iter().filter_map(|fold| Some(format!("Report: {}", fold.report.as_ref()?))).collect();
    output.print(&document, || Comparison { title, rows, notes }.text())
}
