//! A folder with a data set, in which `tiny` jobs are run.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use run_state::{Run, State, Status, StepRecord};
use serde_json::Value;
use shards::synthetic::{self, Sizes};
use storage::{Bytes, Store};
use testkit::process::{Process, Signal, eventually};

pub const CLUEMAP: &str = env!("CARGO_BIN_EXE_cluemap");

/// A job that goes on until it is stopped, with steps small enough for many to pass quickly.
pub const ENDLESS: &str = "--set epochs=100000 --set batch.global=8 --set batch.micro=2";

pub struct Site {
    folder: tempfile::TempDir,
}

impl Site {
    /// An epoch is 3 steps of the preset's batch, or 12 of `ENDLESS`.
    pub fn new() -> Site {
        Site::with(Sizes { train: 100, dev: 16, test: 16 })
    }

    pub fn with(sizes: Sizes) -> Site {
        let site = Site { folder: tempfile::tempdir().unwrap() };
        synthetic::write(site.path("data").to_str().unwrap(), sizes).unwrap();
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `cluemap` with these space-separated arguments, in the site's folder.
    pub fn command(&self, arguments: &str) -> Command {
        self.prepared(Command::new(CLUEMAP), arguments)
    }

    pub fn prepared(&self, mut command: Command, arguments: &str) -> Command {
        command.args(arguments.split_whitespace()).current_dir(self.folder.path());
        command.env("XDG_CACHE_HOME", self.path("cache")).env("CUDA_VISIBLE_DEVICES", "").env_remove("CLUEMAP_TOKEN");
        command.env("CLUEMAP_LOG", "info,trainer::link=debug,trainer::saver=debug,trainer::worker=debug");
        command
    }

    pub fn start(&self, arguments: &str) -> Process {
        Process::start(&mut self.command(arguments))
    }

    pub fn start_training(&self, run: &str, arguments: &str) -> Process {
        self.start(&format!("train --preset tiny --data data --out {run} {arguments}"))
    }

    /// Trains to the end, and gives the log.
    pub fn train(&self, run: &str, arguments: &str) -> String {
        let mut training = self.start_training(run, arguments);
        assert_eq!(training.wait(), 0);
        training.log()
    }

    pub fn start_coordinator(&self, address: &str, arguments: &str) -> Process {
        self.start(&format!("coordinator --preset tiny --data data --out run --listen {address} {arguments}"))
    }

    pub fn start_trainer(&self, address: &str) -> Process {
        self.start(&format!("trainer --coordinator {address} --threads 1"))
    }

    pub fn json(&self, arguments: &str) -> Value {
        let output = self.command(arguments).arg("--json").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    pub fn open(&self, run: &str) -> Run {
        Run::open(self.path(run).to_str().unwrap()).unwrap()
    }

    pub fn history(&self, run: &str) -> Vec<StepRecord> {
        serde_json::from_value(self.json(&format!("history {run}"))).unwrap()
    }

    /// The content of every file in a folder, by name.
    pub fn files(&self, folder: &str) -> BTreeMap<String, Bytes> {
        let store = Store::open(self.path(folder).to_str().unwrap()).unwrap();
        let with_content = |name: String| (name.clone(), store.get(&name).unwrap().unwrap());
        store.list("").unwrap().into_iter().map(|file| with_content(file.name)).collect()
    }

    /// The last by name of the files in a folder.
    pub fn last_file(&self, folder: &str) -> PathBuf {
        self.path(folder).join(self.files(folder).into_keys().next_back().unwrap())
    }

    pub fn copy(&self, from: &Path, to: &str) {
        assert!(Command::new("cp").arg("-r").arg(from.join(".")).arg(self.path(to)).status().unwrap().success());
    }

    /// Checks that the run named `run` has a checkpoint of its last step, and gives that step.
    pub fn assert_all_is_saved(&self) -> u64 {
        let saved = self.open("run").record.saved().map_or(0, |saved| saved.step_id.step);
        assert_eq!(saved, self.history("run").len() as u64);
        saved
    }

    /// Waits for a status of the run named `run`.
    pub fn await_status(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        eventually(what, || Run::open(self.path("run").to_str().unwrap()).ok()?.status().ok().filter(&holds))
    }

    /// Waits until a generation of `size` after `generation` has committed some steps.
    pub fn await_stepping(&self, size: usize, generation: u64) -> Status {
        let has_size = |status: &Status| {
            let working = status.members.iter().filter(|member| member.rank.is_some()).count();
            status.state == State::Running && status.generation > generation && working == size
        };
        let formed = self.await_status(&format!("a generation of {size}"), has_size);
        self.await_status("more steps", |status| has_size(status) && status.step >= formed.step + 4)
    }

    /// Checks that `run` saw the batches of an undisturbed job, each once and in order. Gives its history.
    pub fn assert_undisturbed(&self, arguments: &str) -> Vec<StepRecord> {
        let history = self.history("run");
        self.train("undisturbed", &format!("{arguments} --set max_steps={}", history.len()));
        assert_eq!(batches(&history), batches(&self.history("undisturbed")));
        history
    }

    /// Kills one of a job's three trainers, and checks that the run goes on with the same batches.
    pub fn assert_a_kill_changes_no_batch(&self, settings: &str) {
        let job = format!("{ENDLESS} {settings}");
        let mut training = self.start_training("run", &format!("--trainers 3 {job}"));
        let before = self.await_stepping(3, 0);
        testkit::process::signal(before.members[0].member.pid, Signal::KILL);
        self.await_stepping(3, before.generation);
        self.json("stop run");
        training.wait();
        self.assert_undisturbed(&job);
    }
}

pub fn batches(history: &[StepRecord]) -> Vec<(u64, &str)> {
    history.iter().map(|entry| (entry.step, entry.batch.as_str())).collect()
}

/// The files of the last checkpoint, by section.
pub fn last_state(run: &Run) -> Vec<Bytes> {
    let files = &run.record.checkpoints.last().unwrap().files;
    files.sections.keys().map(|section| files.read(&run.store, section).unwrap()).collect()
}

/// Kills a process with its children, as a power cut would.
pub fn crash(mut process: Process) {
    process.signal_group(Signal::KILL);
    process.wait();
}

/// Stops a process and its children, as Ctrl-Z does.
pub fn suspend(process: &Process) {
    process.signal_group(Signal::STOP);
    let is_stopped = |pid: u32| fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ");
    eventually("a suspension", || process.children().into_iter().chain([process.pid()]).all(is_stopped).then_some(()));
}

/// Checks that a process ends with `code` and one message that holds each of `parts`.
pub fn assert_fails(process: &mut Process, code: i32, parts: &[&str]) {
    let actual = process.wait();
    let log = process.log();
    assert_eq!((actual, log.matches("error: ").count(), log.contains("panicked")), (code, 1, false), "{log}");
    let message = log.split_once("error: ").unwrap().1;
    assert!(parts.iter().all(|part| message.contains(part)), "{log}");
}

/// A loopback address whose port lies below those that the kernel hands out, so that it stays free for a restart.
pub fn free_address() -> String {
    let free = |_| TcpListener::bind(("127.0.0.1", rand::random_range(10_000..30_000))).ok();
    (0..100).find_map(free).unwrap().local_addr().unwrap().to_string()
}
