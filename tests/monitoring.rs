//! A real Prometheus and TensorBoard's own reader, on real runs.

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};

use run_state::{Run, StepRecord};
use serde_json::{Value, json};
use shards::synthetic::{self, Sizes};
use storage::Store;
use tempfile::TempDir;
use testkit::minio::Minio;
use testkit::process::{Process, Signal, eventually};

/// An epoch is 6 steps.
const TRAIN: &str = "train --preset tiny --data data --set batch.global=4 --set batch.micro=2 --set epochs=100000";

fn folder_with_data() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    synthetic::write(folder.path().join("data").to_str().unwrap(), Sizes { train: 24, dev: 4, test: 4 }).unwrap();
    folder
}

fn cluemap(folder: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cluemap"));
    command.args(arguments.split_whitespace()).current_dir(folder);
    command.env("CUDA_VISIBLE_DEVICES", "").env("XDG_CACHE_HOME", folder.path().join("cache"));
    command
}

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    text
}

/// The body of a successful answer.
fn fetch(port: u16, path: &str, parameters: &[&str]) -> Option<String> {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--fail", "--noproxy", "*", "--get", &format!("http://127.0.0.1:{port}{path}")]);
    let output = curl.args(parameters.iter().flat_map(|parameter| ["--data-urlencode", parameter])).output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

/// The first of four free ports in a row, below those that the kernel hands out.
fn free_ports() -> u16 {
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    (5000 + std::process::id() as u16 % 4000..10_000).find(|&first| (first..first + 4).all(is_free)).unwrap()
}

fn start_prometheus(program: &Path, folder: &TempDir, port: u16, targets: [u16; 3]) -> Process {
    let targets = targets.map(|port| format!("127.0.0.1:{port}"));
    let config = json!({
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [testkit::repository().join("k8s/chart/files/alerts.yaml")],
        "scrape_configs": [{"job_name": "faces", "static_configs": [{"targets": targets}]}],
    });
    std::fs::write(folder.path().join("prometheus.yaml"), config.to_string()).unwrap();
    let mut command = Command::new(program);
    command.args(["--config.file=prometheus.yaml", "--storage.tsdb.path=series"]).current_dir(folder);
    Process::start(command.arg(format!("--web.listen-address=127.0.0.1:{port}")))
}

#[test]
fn prometheus_scrapes_a_run_and_answers_every_query_of_the_dashboard_and_the_alerts() {
    let [Some(prometheus), Some(promtool), Some(_)] = ["prometheus", "promtool", "curl"].map(testkit::program) else {
        return;
    };
    let folder = folder_with_data();
    let port = free_ports();
    let targets = [port + 1, port + 2, port + 3];
    let _prometheus = start_prometheus(&prometheus, &folder, port, targets);
    let arguments = format!("--out run --trainers 2 --set metrics.address=127.0.0.1:{} --log-format json", targets[0]);
    let training =
        Process::start(cluemap(&folder, &format!("{TRAIN} {arguments}")).env("CLUEMAP_LOG", "trainer=debug"));
    let await_data = |query: &str| {
        eventually(query, || {
            let answer: Value =
                serde_json::from_str(&fetch(port, "/api/v1/query", &[&format!("query={query}")])?).ok()?;
            answer["data"]["result"][0]["value"][1].as_str()?.parse().ok().filter(|value: &f64| value.is_finite())
        })
    };
    await_data("cluemap_step > 12");
    await_data("count(cluemap_trainer_step_seconds_count > 0) == 10 and count(up == 1) == 3");

    let dashboard = config::read_yaml(&testkit::repository().join("k8s/chart/files/dashboard.json")).unwrap();
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query = target["expr"].as_str().unwrap();
        await_data(&query.replace("$namespace", ".*").replace("$job", "faces").replace("$__rate_interval", "1m"));
    }
    let groups: Value = serde_json::from_str(&fetch(port, "/api/v1/rules", &[]).unwrap()).unwrap();
    for rule in groups["data"]["groups"][0]["rules"].as_array().unwrap() {
        assert_eq!(rule["health"], "ok", "{rule}");
        for selector in rule["query"].as_str().unwrap().split("cluemap_").skip(1) {
            await_data(&format!("cluemap_{}}}", selector.split_once('}').unwrap().0));
        }
    }

    for target in targets {
        assert!(fetch(target, "/healthz", &[]).is_some() && fetch(target, "/readyz", &[]).is_some());
        let mut check = Command::new(&promtool).args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
        check.stdin.take().unwrap().write_all(fetch(target, "/metrics", &[]).unwrap().as_bytes()).unwrap();
        assert!(check.wait().unwrap().success());
    }
    let lines = Vec::from_iter(training.log().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let id = Run::open(folder.path().join("run").to_str().unwrap()).unwrap().record.id;
    assert!(lines.iter().any(|line| line["run"] == id && line["rank"] == 1 && line["step"].as_u64() > Some(1)));
}

#[test]
fn each_alert_fires_in_its_rule_test() {
    let Some(promtool) = testkit::program("promtool") else { return };
    let [rules, tests] = ["chart/files", "tests"].map(|at| testkit::repository().join(format!("k8s/{at}/alerts.yaml")));
    stdout(Command::new(promtool).args(["test", "rules"]).arg(&tests));
    let tests = std::fs::read_to_string(tests).unwrap();
    for rule in config::read_yaml(&rules).unwrap()["groups"][0]["rules"].as_array().unwrap() {
        assert!(tests.contains(&format!("alertname={}", rule["alert"])), "{} has no test", rule["alert"]);
    }
}

#[test]
fn a_trainer_without_a_coordinator_is_alive_but_not_ready() {
    let Some(_) = testkit::program("curl") else { return };
    let folder = tempfile::tempdir().unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let arguments =
        format!("trainer --coordinator {} --metrics-address 127.0.0.1:{port}", silent.local_addr().unwrap());
    let _trainer = Process::start(&mut cluemap(&folder, &arguments));
    eventually("/healthz", || fetch(port, "/healthz", &[]));
    assert_eq!(fetch(port, "/readyz", &[]), None);
}

const READ_EVENTS: &str = "
import json, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from google.protobuf.json_format import MessageToDict
events = EventAccumulator(sys.argv[1], size_guidance={'scalars': 0}).Reload()
found = {tag: [(at.step, at.value) for at in events.Scalars(tag)] for tag in events.Tags()['scalars']}
start = metadata.parse_session_start_info_plugin_data(events.PluginTagToContent('hparams')[metadata.SESSION_START_INFO_TAG])
print(json.dumps(found | {'settings': MessageToDict(start)['hparams']}))
";

/// Checks the event files under `logs` against what `history` and `status` print.
fn assert_events_match(python: &Path, logs: &Path, print: impl Fn(&str) -> String) {
    let events: Value =
        serde_json::from_str(&stdout(Command::new(python).args(["-c", READ_EVENTS]).arg(logs))).unwrap();
    let series = |tag: &str| serde_json::from_value::<Vec<(u64, f32)>>(events[tag].clone()).unwrap();
    let history: Vec<StepRecord> = serde_json::from_str(&print("history")).unwrap();
    let expected = |value: fn(&StepRecord) -> Option<f64>| {
        Vec::from_iter(history.iter().map(|entry| (entry.step, value(entry).unwrap() as f32)))
    };
    assert_eq!(series("loss/total"), expected(|entry| entry.loss));
    assert_eq!(series("loss/ce"), expected(|entry| entry.terms.get("ce")));
    assert_eq!(series("loss/triplet"), expected(|entry| entry.terms.get("triplet")));
    assert_eq!(series("loss/pixel"), expected(|entry| entry.terms.get("pixel")));
    assert_eq!(series("train/grad_norm"), expected(|entry| entry.grad_norm));
    assert_eq!(events["loss/focal"], Value::Null);
    let settings = ["preset", "batch.global", "batch.balance"].map(|key| events["settings"][key].clone());
    assert_eq!(settings, [json!("tiny"), json!(4.0), json!(false)]);

    let status: run_state::Status = serde_json::from_str(&print("status")).unwrap();
    assert!(status.evaluations.len() >= 2);
    assert_eq!(series("dev/loss"), Vec::from_iter(status.evaluations.iter().map(|dev| (dev.step, dev.loss as f32))));
}

#[test]
fn tensorboard_reads_the_history_of_a_run_that_went_back_to_a_checkpoint() {
    let Some(python) = testkit::python() else { return };
    let folder = folder_with_data();
    let run = folder.path().join("run");
    stdout(&mut cluemap(&folder, &format!("{TRAIN} --out run --set max_steps=6")));
    // On two trainers, the steps that are lost are rounded otherwise than those that replace them.
    let mut training = Process::start(&mut cluemap(&folder, &format!("{TRAIN} --out run --trainers 2")));
    eventually("steps past the checkpoint", || {
        (Run::open(run.to_str().unwrap()).unwrap().history().unwrap().len() > 20).then_some(())
    });
    training.signal_group(Signal::KILL);
    training.wait();
    // The run may not end before its best weights. The steps that were given up reach further all the same.
    let best_step = Run::open(run.to_str().unwrap()).unwrap().record.bests.last().unwrap().step_id.step;
    stdout(&mut cluemap(&folder, &format!("{TRAIN} --out run --set max_steps={}", best_step.max(15))));
    let print = |command: &str| stdout(&mut cluemap(&folder, &format!("{command} run --json")));
    assert_events_match(&python, &run.join("tensorboard"), print);
}

#[test]
fn tensorboard_reads_the_history_of_a_resumed_run_in_a_bucket() {
    let Some(python) = testkit::python() else { return };
    let Some(minio) = Minio::start() else { return };
    let folder = folder_with_data();
    let run = minio.url("run");
    let print = |command: &str| stdout(cluemap(&folder, &format!("{command} {run} --json")).envs(minio.variables()));
    for steps in [12, 20] {
        print(&format!("{TRAIN} --set max_steps={steps} --set checkpoint.steps=4 --out"));
    }
    let bucket = Store::open_with(&run, minio.variables()).unwrap();
    let copy = folder.path().join("copy");
    for file in bucket.list("tensorboard").unwrap() {
        Store::open(copy.to_str().unwrap()).unwrap().put(&file.name, bucket.get(&file.name).unwrap().unwrap()).unwrap();
    }
    assert_events_match(&python, &copy.join("tensorboard"), print);
}
