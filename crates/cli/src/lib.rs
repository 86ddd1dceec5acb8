//! The command line, and all commands that need no tensor.
//!
//! Two programs use it. `cluemap` starts without libtorch, and hands the other commands to `cluemap-engine`, whose
//! source is in `../engine`.
//!
//! - To add a command: write `commands/NAME.rs` with `Args`, and list it in [`Command`]. Its `run` goes there too and
//!   into [`Command::run`], or under `../engine` if it needs tensors.
//! - To take a job from a file and flags: [`job_args`]. To print a result or show progress: [`output`].

pub mod commands;
pub mod data_checks;
pub mod handover;
pub mod job_args;
pub mod launch;
pub mod logs;
pub mod output;
mod scoring_args;
pub mod secrets;
pub mod signals;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use clap::error::ErrorKind;
use common::fault;

use crate::logs::LogFormat;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Generates a small data set, then prepares, trains, evaluates and reports
    Demo(commands::demo::Args),
    /// Turns a data set as downloaded, a CSV list or class folders into shards of face crops
    Prepare(commands::prepare::Args),
    /// Makes a new data set from a prepared one, with files added, dropped or relabelled
    Update(commands::update::Args),
    /// Shows what a prepared data set holds, what its splits share, and whether it is intact
    Inspect(commands::inspect::Args),
    /// Validates a job against its data and storage, and prints its settings
    Check(commands::check::Args),
    /// Checks storage, shared memory, GPUs and the links between nodes, and names the slow or broken one
    Preflight(commands::preflight::Args),
    /// Runs a coordinator and trainers on this machine. The same command resumes
    Train(commands::train::Args),
    /// Runs the coordinator of a cluster
    Coordinator(commands::coordinator::Args),
    /// Runs one machine's trainers in a cluster: one process per GPU
    Trainer(commands::trainer::Args),
    #[command(hide = true)]
    Worker,
    #[command(hide = true)]
    FirstWeights,
    #[command(hide = true)]
    Scorer(commands::scorer::Args),
    /// Shows a run's progress and members
    Status(commands::status::Args),
    /// Takes a checkpoint and stops a run
    Stop(commands::stop::Args),
    /// Prints one JSON line per step of a run
    History(commands::history::Args),
    /// Gives error rates and a report, for a run, an export or any model's scores
    Eval(commands::eval::Args),
    /// Scores images and videos
    Predict(commands::predict::Args),
    /// Writes a run's model for deployment
    Export(commands::export::Args),
    /// Runs a grid of jobs and tabulates it
    Study(commands::study::Args),
    /// Times the production code
    Bench(commands::bench::Args),
    /// Prints the JSON Schema of a job file, for editors
    Schema(commands::schema::Args),
    /// Prints a shell's completion script
    Completions(commands::completions::Args),
}

impl Command {
    /// Runs a command that needs no tensor, and hands any other to the engine.
    pub fn run(self, output: Output) -> Result<()> {
        match self {
            Command::Prepare(args) => commands::prepare::run(args, output),
            Command::Update(args) => commands::update::run(args, output),
            Command::Inspect(args) => commands::inspect::run(args, output),
            Command::Coordinator(args) => commands::coordinator::run(args, output),
            Command::Status(args) => commands::status::run(args, output),
            Command::Stop(args) => commands::stop::run(args, output),
            Command::History(args) => commands::history::run(args, output),
            Command::Schema(args) => commands::schema::run(args, output),
            Command::Completions(args) => commands::completions::run(args, output),
            Command::Eval(args) => commands::eval::run(args, output, |_, _, _, _| Err(handover::to_engine())),
            _ => Err(handover::to_engine()),
        }
    }
}

/// A distributed trainer for face anti-spoofing.
#[derive(Parser)]
#[command(name = "cluemap", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as one JSON document
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// How logs are written to stderr
    #[arg(long, global = true, display_order = 101, env = "CLUEMAP_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
}

/// Reads the command line, and calls `run`, or `version` for `--version`.
pub fn main(run: fn(Command, Output) -> Result<()>, version: fn() -> Result<()>) -> ExitCode {
    let outcome = match Cli::try_parse() {
        Ok(cli) => {
            logs::start(cli.log_format);
            run(cli.command, Output { json: cli.json })
        }
        Err(request) if request.kind() == ErrorKind::DisplayVersion => {
            logs::start(LogFormat::Text);
            version()
        }
        Err(error) => error.exit(),
    };
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    // A broken pipe is no failure: a reader such as `head` has closed our output because it has seen enough.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    match error.downcast_ref::<fault::Interrupted>() {
        Some(interrupted) => tracing::info!("{interrupted}"),
        None => tracing::error!("{error:#}"),
    }
    ExitCode::from(fault::exit_code(&error))
}
