//! What a resumed run keeps: its settings and its weights.

use std::fs;

use serde_json::Value;

use crate::site::{ENDLESS, Site, assert_fails, crash};

/// Stands for a release whose preset had other values.
const EARLIER_PRESET: &str = "--set optimizer.rate=0.0003 --set focus=0.5 --set epochs=2 --set checkpoint.keep=3";

#[test]
fn the_stored_job_takes_the_place_of_the_preset() {
    let site = Site::new();
    site.train("run", &format!("{EARLIER_PRESET} --set max_steps=2 --trainers 2"));
    let before = site.open("run").record.job;
    assert_eq!(site.json("check --preset tiny --data data --out run")["total_steps"], 6);
    let log = site.train("run", "");
    assert!(log.contains("optimizer.rate=0.0003"), "{log}");

    // Only what describes one launch is not kept.
    let mut expected = before;
    expected.max_steps = None;
    expected.cluster.trainers = 1;
    assert_eq!(site.open("run").record.job, expected);
    assert_eq!(site.history("run").len(), 6);

    assert_eq!(site.json("train --out run --set max_steps=7 --set epochs=3")["step"], 7);
    assert_eq!(site.json("train --out run")["step"], 7);
    assert_fails(&mut site.start("train --out run --set focus=0"), 2, &["focus was 0.5 and is now 0"]);
    assert_fails(&mut site.start("train --out run --data data --preset paper"), 2, &["conflicts"]);
}

#[test]
fn a_study_keeps_the_presets_that_it_began_with() {
    let site = Site::new();
    fs::write(site.path("study.yaml"), "job: {preset: tiny, data: data, max_steps: 1}\nseeds: [0, 1]").unwrap();
    site.json(&format!("study study.yaml --out out --max-runs 1 {EARLIER_PRESET}"));
    let finished = |table: Value| table["rows"][0]["runs"].as_u64().unwrap();

    // Settings that the user gave are not the preset's, and their results do not count without them.
    assert_eq!(finished(site.json("study study.yaml --out out --max-runs 0")), 0);

    // Earlier releases stored no presets.
    let _ = fs::remove_file(site.path("out/presets.json"));
    assert_eq!(finished(site.json("study study.yaml --out out --max-runs 0")), 1);
    assert_eq!(finished(site.json("study study.yaml --out out")), 2);
    assert_eq!(site.open("out/runs/all/seed-1").record.job.optimizer.rate, 0.0003);
}

#[test]
fn a_study_that_names_no_preset_keeps_the_default_that_it_began_with() {
    let site = Site::new();
    fs::write(site.path("study.yaml"), "job: {data: data, model: {blocks: null, encoder: swin_nano, weights: random}}")
        .unwrap();
    let default = || {
        site.json("study study.yaml --out out --max-runs 0");
        serde_json::from_slice::<Value>(&fs::read(site.path("out/presets.json")).unwrap()).unwrap()["default"].clone()
    };
    assert_eq!(default(), "recommended");
    // Release 0.2 stored no presets.
    fs::remove_file(site.path("out/presets.json")).unwrap();
    assert_eq!([default(), default()], ["paper"; 2]);
}

#[test]
fn a_run_does_not_end_before_weights_that_it_has_stored() {
    let site = Site::new();
    let one_epoch = format!("{ENDLESS} --set epochs=1");
    site.train("run", &one_epoch);
    let training = site.start_training("run", ENDLESS);
    let best_step = || site.open("run").record.best().unwrap().step_id.step;
    testkit::process::eventually("better weights", || (best_step() > 12).then_some(()));
    crash(training);

    let files = site.files("run");
    let step = format!("step {}", best_step());
    for shorter in [one_epoch, format!("{ENDLESS} --set max_steps=13")] {
        assert_fails(&mut site.start_training("run", &shorter), 2, &[&step, "raise epochs"]);
    }
    assert!(site.files("run") == files);

    // Earlier releases let such a run finish. Its weights are then those of the step at which it says it ended.
    let mut run = site.open("run");
    run.record.ending = Some(run_state::Ending { outcome: run_state::Outcome::Finished, step: 12, message: None });
    assert_eq!(run.weights().unwrap().step, 12);
}

#[test]
fn the_state_keeps_a_few_records_however_many_epochs_and_launches_there_are() {
    let site = Site::with(shards::synthetic::Sizes { train: 2, dev: 2, test: 2 });
    for epochs in [15, 30] {
        site.train("run", &format!("--set batch.global=2 --set batch.micro=2 --set epochs={epochs}"));
        assert_eq!(site.files("run/state").len(), 4);
    }
    assert_eq!(site.open("run").record.evaluations.len(), 30);
}
