//! Each mistake gives one message, the documented exit code, and no process left behind.

use std::fs;
use std::process::Command;

use testkit::process::{Process, Signal};

use crate::site::{CLUEMAP, ENDLESS, Site, assert_fails, free_address};

#[test]
fn a_bad_job_is_refused_before_anything_is_stored() {
    let site = Site::new();
    fs::write(site.path("junk.safetensors"), "not weights").unwrap();
    for (arguments, parts) in [
        ("--set batch.globl=8", ["batch.globl", "did you mean `batch.global`"]),
        ("absent.yaml", ["absent.yaml", "check the path"]),
        ("--data absent", ["absent", "prepare"]),
        ("--set model.weights=absent.safetensors", ["absent.safetensors", "model.weights"]),
        ("--set model.weights=junk.safetensors", ["safetensors", "model.weights"]),
        ("--set loss.pixel=0 --set loss.triplet_on=maps", ["never train them", "raise loss.pixel"]),
        ("--trainers 5", ["4 lanes", "spares=1"]),
        ("--set device=cuda", ["no GPU", "device=cpu"]),
    ] {
        assert_fails(&mut site.start_training("run", arguments), 2, &parts);
        assert!(!site.path("run").exists(), "{arguments}");
    }
    let mut coordinator = site.start_coordinator("127.0.0.1:0", "--set model.weights=junk.safetensors");
    assert_fails(&mut coordinator, 2, &["safetensors", "model.weights"]);
    assert_fails(&mut site.start("status run"), 2, &["no run at", "--out"]);
}

#[test]
fn check_prints_the_lanes_and_a_job_file_that_resolves_alike() {
    let site = Site::new();
    let findings = site.json("check --preset tiny --data data --set batch.global=48");
    assert_eq!((&findings["lanes"], &findings["trainer_counts"]), (&6.into(), &vec![1, 2, 3, 6].into()));
    assert_eq!(findings["bytes_per_step"], 4 * findings["parameters"].as_u64().unwrap());
    let printed = site.command("check --preset tiny --data data --set batch.global=48").output().unwrap();
    fs::write(site.path("job.yaml"), printed.stdout).unwrap();
    assert_eq!(site.json("check job.yaml"), findings);
}

#[test]
fn a_conflicting_job_leaves_the_stored_run_as_it_is() {
    let site = Site::new();
    site.train("run", "--set max_steps=2");
    let before = site.open("run");
    let listed = site.open("run").store.list("").unwrap();
    assert_fails(&mut site.start_training("run", "--set seed=1"), 2, &["seed was 0 and is now 1", "init_from"]);
    assert_fails(&mut site.start_training("run", "--set max_steps=1"), 2, &["step 2", "max_steps"]);
    assert_eq!((site.open("run").record, before.store.list("").unwrap()), (before.record, listed));
}

#[test]
fn a_folder_with_someone_elses_checkpoints_is_not_used() {
    let site = Site::new();
    fs::create_dir_all(site.path("run/checkpoints")).unwrap();
    fs::write(site.path("run/checkpoints/step-1-theirs.pt"), "precious").unwrap();
    assert_fails(&mut site.start_training("run", ""), 2, &["another --out"]);
    assert_eq!(fs::read(site.path("run/checkpoints/step-1-theirs.pt")).unwrap(), b"precious");
}

#[test]
fn a_corrupt_shard_is_named() {
    let site = Site::new();
    let files = storage::Store::open(site.path("data").to_str().unwrap()).unwrap().list("").unwrap();
    let shard = files.into_iter().find(|file| file.name.ends_with(".tar")).unwrap().name;
    let mut bytes = fs::read(site.path("data").join(&shard)).unwrap();
    bytes.iter_mut().step_by(1000).for_each(|byte| *byte ^= 1);
    fs::write(site.path("data").join(&shard), bytes).unwrap();
    assert_fails(&mut site.start_training("run", "--trainers 2"), 2, &[&shard, "prepare"]);
    assert_eq!(site.json("status run")["state"], "failed");
}

#[test]
fn a_trainer_without_a_coordinator_gives_up() {
    let site = Site::new();
    let address = free_address();
    let mut trainer = site.start(&format!("trainer --coordinator {address} --wait 1 --processes 2"));
    assert_fails(&mut trainer, 1, &[&address, "start it again"]);

    let coordinator = site.start_coordinator(&address, &format!("{ENDLESS} --set cluster.lease_seconds=1"));
    let mut trainer = site.start_trainer(&address);
    site.await_stepping(1, 0);
    coordinator.signal(Signal::KILL);
    assert_fails(&mut trainer, 1, &[&address, "resumes from its last checkpoint"]);
}

#[test]
fn trainers_end_with_the_train_process() {
    let site = Site::new();
    let mut training = site.start_training("run", &format!("{ENDLESS} --trainers 2"));
    site.await_stepping(2, 0);
    training.signal(Signal::KILL);
    assert_fails(&mut training, -1, &["has died", "same command"]);
}

#[test]
fn non_finite_steps_are_skipped_alike_and_end_the_run_if_they_persist() {
    let site = Site::new();
    let mut training = site.start_training("run", &format!("{ENDLESS} --trainers 2 --set loss.ce=1e300"));
    assert_fails(&mut training, 2, &["10 steps in a row", "non-finite", "optimizer.rate"]);
    let history = site.history("run");
    assert!(
        history.len() == 10 && history.iter().all(|entry| entry.learning_rate.is_none() && entry.grad_norm.is_none())
    );
    assert_eq!(site.open("run").record.saved().unwrap().updates, 0);
}

#[test]
fn running_out_of_memory_ends_the_job_once() {
    let site = Site::with(shards::synthetic::Sizes { train: 256, dev: 2, test: 2 });
    let mut capped = Command::new("sh");
    capped.args(["-c", "ulimit -d 2000000 && exec \"$@\"", "sh", CLUEMAP]);
    let job = "--set model.encoder=swin_t --set batch.global=256 --set batch.pass=256";
    let mut training =
        Process::start(&mut site.prepared(capped, &format!("train --preset tiny --data data --out run {job}")));
    assert_fails(&mut training, 2, &["out of memory", "batch.pass"]);
    assert!(site.open("run").record.departures.is_empty());
}
