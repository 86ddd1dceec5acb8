//! How `cluemap` calls `cluemap-engine`, the program beside it that loads libtorch.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use common::fault::{refusal, refuse};
use config::{Job, WeightSource};

const ENGINE: &str = "cluemap-engine";

/// Replaces this process with the engine, on the same arguments. It returns only if that fails.
pub fn to_engine() -> anyhow::Error {
    match engine() {
        Ok(mut engine) => cannot_start(engine.args(std::env::args_os().skip(1)).exec()),
        Err(error) => error,
    }
}

/// Has the engine check the weights that a new run starts from, so that a coordinator never holds libtorch.
pub fn check_first_weights(job: &Job) -> Result<()> {
    if job.init_from.is_none() && matches!(job.model.weight_source(), WeightSource::Random) {
        return Ok(());
    }
    let mut engine = engine()?;
    engine.args(["first-weights", "--log-format", crate::logs::format_name()]);
    let mut child = engine.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(cannot_start)?;
    let asked = serde_json::to_writer(child.stdin.take().expect("it is piped"), job);
    let answer = child.wait_with_output()?;
    ensure!(answer.status.success(), "the first weights could not be checked: {ENGINE} ended with {}", answer.status);
    asked?;
    if let Some(refusal) = serde_json::from_slice::<Option<String>>(&answer.stdout)? {
        refuse!("{refusal}");
    }
    Ok(())
}

/// The engine, with defaults for the variables that its libraries read as they load. A value that the user set is kept.
fn engine() -> Result<Command> {
    let mut engine = Command::new(std::env::current_exe()?.with_file_name(ENGINE));
    engine.arg0("cluemap");
    let is_set = |name| std::env::var_os(name).is_some();
    // How long an idle thread spins before it sleeps. OpenMP's default of 300,000 turns lasts milliseconds. On a busy
    // machine, a spinning thread then occupies the core that the thread it waits for needs. 1,000 turns are enough
    // to stay awake between two operators, where sleeping would cost more than waiting.
    if !is_set("GOMP_SPINCOUNT") && !is_set("OMP_WAIT_POLICY") {
        engine.env("GOMP_SPINCOUNT", "1000");
    }
    // NCCL connects all its routes while the group forms, and not in the middle of a generation's first step.
    if !is_set("NCCL_RUNTIME_CONNECT") {
        engine.env("NCCL_RUNTIME_CONNECT", "0");
    }
    Ok(engine)
}

fn cannot_start(error: std::io::Error) -> anyhow::Error {
    refusal!("cannot start {ENGINE}: {error}; this command needs it in the same folder as cluemap")
}
