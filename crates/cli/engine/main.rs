//! `cluemap-engine`, which runs the commands that need tensors. `cluemap` starts it, with the same arguments.
//!
//! The work of `cluemap preflight` and `cluemap study` is in [`preflight`] and [`study`].

mod commands {
    pub mod bench;
    pub mod check;
    pub mod demo;
    pub mod eval;
    pub mod export;
    pub mod predict;
    pub mod preflight;
    pub mod scorer;
    pub mod study;
    pub mod train;
    pub mod trainer;
}
mod preflight;
mod study;
mod version;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use cli::Command;
use cli::output::Output;
use common::fault::refuse;

fn main() -> ExitCode {
    cli::main(run, || {
        Ok(writeln!(std::io::stdout(), "cluemap {} {}", env!("CARGO_PKG_VERSION"), version::libraries())?)
    })
}

fn run(command: Command, output: Output) -> Result<()> {
    match command {
        Command::Bench(args) => commands::bench::run(args, output),
        Command::Check(args) => commands::check::run(args, output),
        Command::Demo(args) => commands::demo::run(args, output),
        Command::Export(args) => commands::export::run(args, output),
        Command::Predict(args) => commands::predict::run(args, output),
        Command::Preflight(args) => commands::preflight::run(args, output),
        Command::Scorer(args) => commands::scorer::run(args),
        Command::Study(args) => commands::study::run(args, output),
        Command::Train(args) => commands::train::run(args, output),
        Command::Trainer(args) => commands::trainer::run(args, output),
        Command::Eval(args) => cli::commands::eval::run(args, output, commands::eval::score_model),
        Command::Worker => trainer::work(),
        Command::FirstWeights => commands::check::first_weights(),
        _ => refuse!("cluemap-engine does not have this command; call cluemap"),
    }
}
