//! `cluemap preflight` on several nodes, some of them slow or broken.

#[allow(dead_code)]
#[path = "training/chaos/network.rs"]
mod network;

use std::process::{Child, Command, Stdio};

use serde_json::Value;
use shards::synthetic::{self, Sizes};
use tempfile::TempDir;
use testkit::minio::Minio;

use crate::network::Network;

const CLUEMAP: &str = env!("CARGO_BIN_EXE_cluemap");

fn start(command: &mut Command, folder: &TempDir, arguments: &str) -> Child {
    command.args(["preflight", "--json"]).args(arguments.split_whitespace()).current_dir(folder);
    command.env("CUDA_VISIBLE_DEVICES", "").env("OMP_NUM_THREADS", "1").env("XDG_CACHE_HOME", folder.path());
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The exit code, the verdict and the log.
fn finish(node: Child) -> (i32, Value, String) {
    let output = node.wait_with_output().unwrap();
    let verdict = serde_json::from_slice(&output.stdout).unwrap_or_default();
    (output.status.code().unwrap(), verdict, String::from_utf8(output.stderr).unwrap())
}

/// Checks that all nodes came to one verdict, and gives its faults in the words of the log.
fn faults(nodes: Vec<Child>) -> Vec<String> {
    let endings = Vec::from_iter(nodes.into_iter().map(finish));
    let (code, verdict, log) = &endings[0];
    assert!(endings.iter().all(|ending| (&ending.0, &ending.1) == (code, verdict)), "{endings:#?}");
    let faults = Vec::from_iter(log.lines().filter(|line| line.starts_with("node ")).map(str::to_owned));
    assert_eq!((*code, verdict["faults"].as_array().unwrap().len()), (2 * i32::from(!faults.is_empty()), faults.len()));
    faults
}

#[test]
fn sound_nodes_meet_through_a_bucket_and_measure_every_pair() {
    let Some(minio) = Minio::start() else { return };
    let folder = tempfile::tempdir().unwrap();
    let node = |number: usize| {
        let arguments =
            format!("--out {} --id a --nodes 3 --node {number} --bind 127.0.0.1 --slow 0", minio.url("run"));
        start(Command::new(CLUEMAP).envs(minio.variables()), &folder, &arguments)
    };
    for (code, verdict, log) in Vec::from_iter((0..3).map(node)).into_iter().map(finish) {
        assert_eq!(code, 0, "{log}");
        let links = verdict["links"].as_array().unwrap();
        assert!(links.len() == 6 && links.iter().all(|link| link["gbit_per_second"].as_f64() > Some(0.0)), "{verdict}");
    }
    let store = storage::Store::open_with(&minio.url("run"), minio.variables()).unwrap();
    assert!(store.list("").unwrap().iter().all(|file| file.size < 1000 && !file.name.contains("keys")));

    let (code, _, log) = finish(node(1));
    assert!(code == 2 && log.contains("use a new --id"), "{log}");
}

#[test]
fn an_absent_node_and_one_without_the_data_or_its_gpu_are_named() {
    let folder = tempfile::tempdir().unwrap();
    synthetic::write(folder.path().join("data").to_str().unwrap(), Sizes { train: 32, dev: 2, test: 2 }).unwrap();
    let node = |own: &str| {
        let arguments = format!("--out run --id a --nodes 3 --bind 127.0.0.1 --wait 10 --slow 0 {own}");
        start(&mut Command::new(CLUEMAP), &folder, &arguments)
    };
    let faults =
        faults(vec![node("--node 0 --data data"), node("--node 2 --name gpu-7 --data lost --set device=cuda")]);
    assert_eq!(faults.len(), 3, "{faults:#?}");
    assert!(faults[0].starts_with("node 1: never reported"), "{faults:#?}");
    assert!(faults[1].starts_with("node 2 (gpu-7): data: ") && faults[1].contains("lost"), "{faults:#?}");
    assert!(faults[2].starts_with("node 2 (gpu-7): devices: ") && faults[2].contains("no GPU"), "{faults:#?}");

    let (code, _, log) = finish(node("--node 1"));
    assert!(code == 2 && log.contains("went on without this one"), "{log}");
}

#[test]
fn a_throttled_node_and_one_that_is_cut_off_are_named_and_their_partners_are_not() {
    let name = "a_throttled_node_and_one_that_is_cut_off_are_named_and_their_partners_are_not";
    if testkit::program("tc").is_none() || !network::is_apart(name) {
        return;
    }
    let network = Network::new(3);
    let folder = tempfile::tempdir().unwrap();
    // Arithmetic and storage are as slow as other tests make them, so only the links are looked at.
    let link_faults = |arguments: &str| {
        let node = |host: usize| {
            let own = format!("--node {host} --name host{host} --bind 10.77.0.{}", host + 2);
            start(&mut network.command(host, CLUEMAP), &folder, &format!("--out run --nodes 3 {own} {arguments}"))
        };
        Vec::from_iter(faults((0..3).map(node).collect()).into_iter().filter(|fault| fault.contains("all-reduce")))
    };
    let throttle = "qdisc add dev eth0 root tbf rate 80mbit burst 256kb latency 1s";
    assert!(network.command(1, "tc").args(throttle.split(' ')).status().unwrap().success());
    let slow = link_faults("--id slow");
    assert!(slow.len() == 1 && slow[0].starts_with("node 1 (host1): all-reduce is slow:"), "{slow:#?}");

    network.set_cut_off(1, true);
    let broken = link_faults("--id broken --timeout 3 --slow 0");
    assert!(broken.len() == 1 && broken[0].starts_with("node 1 (host1): all-reduce fails with any"), "{broken:#?}");
}

#[test]
fn one_node_needs_no_options_and_several_are_told_what_they_lack() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &str| finish(start(&mut Command::new(CLUEMAP), &folder, arguments));
    let (code, verdict, log) = run("--out run");
    assert!(code == 0 && verdict["nodes"]["0"]["gflops"][0].as_f64() > Some(0.0), "{log}");
    for (arguments, advice) in [
        ("", "pass --out RUN"),
        ("--out run --nodes 2", "--id WORD"),
        ("--out run --nodes 2 --id a", "--bind IP"),
        ("--out run --nodes 2 --node 2", "counts from 0"),
        ("--out run --id ../state", "letters, digits and hyphens"),
    ] {
        let (code, _, log) = run(arguments);
        assert!(code == 2 && log.contains(advice), "{log}");
    }
}

#[test]
fn the_links_within_a_node_are_measured_and_judged() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &str| finish(start(&mut Command::new(CLUEMAP), &folder, arguments));
    let (code, verdict, log) = run("--out run --trainers 3 --set batch.global=96 --min-local-gbit 1000000");
    assert!(verdict["nodes"]["0"]["local_gbit_per_second"].as_f64() > Some(0.0), "{verdict} {log}");
    assert!(code == 2 && log.contains("all-reduce within the node is slow"), "{log}");
    assert_eq!(verdict["faults"].as_array().unwrap().len(), 1, "{verdict}");
}
