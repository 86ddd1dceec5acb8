//! `cluemap`, the program that users call. It does not load libtorch.

use std::process::ExitCode;

use cli::{Command, handover};

fn main() -> ExitCode {
    // The version names the libraries that the engine loads.
    cli::main(Command::run, || Err(handover::to_engine()))
}
