//! Training on several domains, and rating on one that was left out.

use std::time::Duration;

use config::Job;
use shards::{Data, Loader};

use crate::{QUICK, Workspace, number};

/// How many live faces and attacks of each domain some steps of the job hold.
fn drawn(workspace: &Workspace, sets: &[&str], settings: &[&str]) -> Vec<(String, [usize; 2])> {
    let paths = Vec::from_iter(sets.iter().map(|set| workspace.path(set)));
    let data = format!("data={}", serde_json::json!(paths));
    let job =
        Job::from_preset("tiny", &[&[&data, "batch.global=12", "batch.micro=12", "augment=base"], settings].concat())
            .unwrap();
    let data = Data::open(&job).unwrap();
    let mut counts = Vec::from_iter(data.domains().names.iter().map(|name| (name.clone(), [0; 2])));
    let loader = Loader::new(data, &job);
    for step in 0..10 {
        let lane = loader.lanes(step, &[0], Duration::MAX).unwrap().unwrap().remove(0);
        for (domain, label) in lane.domains.into_iter().zip(lane.labels) {
            counts[usize::from(domain)].1[usize::from(label)] += 1;
        }
    }
    counts.sort();
    counts
}

#[test]
fn batches_balance_the_domains_and_leave_out_the_one_held_out() {
    let workspace = Workspace::new();
    workspace.prepare("a", 0, &["Phone", "phone", "phone", "webcam"], "");
    workspace.prepare("b", 100, &["phone", "door"], "");
    let assert_drawn = |settings: &[&str], expected: &[(&str, usize)]| {
        let counts = drawn(&workspace, &["a", "b"], &[settings, &["batch.balance=true"]].concat());
        assert_eq!(counts.len(), expected.len(), "{counts:?}");
        for (name, count) in expected {
            let found = counts.iter().find(|(found, _)| found.eq_ignore_ascii_case(name)).unwrap().1;
            assert!(found.iter().all(|found| found.abs_diff(*count) <= 2 * usize::from(*count > 0)), "{counts:?}");
        }
    };
    assert_drawn(&["domain.by=Camera"], &[("phone", 20), ("webcam", 20), ("door", 20)]);
    assert_drawn(&["domain.by=camera", "domain.holdout=phone"], &[("phone", 0), ("webcam", 30), ("door", 30)]);
    assert_drawn(&["domain.by=data"], &[("a", 30), ("b", 30)]);
    assert_drawn(&["domain.holdout=a"], &[("a", 0), ("b", 60)]);

    let check = format!("check --data a --data b {QUICK}");
    workspace.refuse(&format!("{check} --set domain.by=sensor"), "one of: data, camera");
    workspace.refuse(&format!("{check} --set domain.holdout=c"), "one of: a, b");
    workspace.refuse(&format!("check --data a {QUICK} --set domain.holdout=a"), "nothing to train on");
}

#[test]
fn half_of_the_lanes_hold_one_domain_on_any_number_of_trainers() {
    let workspace = Workspace::new();
    workspace.prepare("data", 0, &["phone", "door"], "");
    let settings =
        ["domain.by=camera", "batch.balance=true", "batch.by_domain=true", "batch.global=12", "batch.micro=4"];
    let data = format!("data={}", workspace.path("data").display());
    let job = Job::from_preset("tiny", &[&[data.as_str()], &settings[..]].concat()).unwrap();
    let loader = Loader::new(Data::open(&job).unwrap(), &job);
    let lanes = (0..4).flat_map(|step| loader.lanes(step, &[0, 1, 2], Duration::MAX).unwrap().unwrap());
    let pure = Vec::from_iter(lanes.filter(|lane| lane.domains.iter().all(|domain| *domain == lane.domains[0])));
    assert_eq!(pure.len(), 6);
    assert!(pure.iter().all(|lane| lane.labels.iter().sum::<u8>() == 2));

    let job = String::from_iter(settings.map(|setting| format!("--set {setting} ")));
    let [alone, shared] = [1, 3].map(|trainers| {
        workspace.train(&format!("run-{trainers}"), &format!("{job} --set epochs=2 --trainers {trainers}"));
        let history = workspace.succeed(&format!("history run-{trainers}"));
        Vec::from_iter(history.as_array().unwrap().iter().map(|step| step["batch"].clone()))
    });
    assert!(alone == shared && alone.len() > 1, "{alone:?} against {shared:?}");
}

#[test]
fn a_held_out_domain_alone_sets_the_threshold_and_every_domain_is_rated() {
    let workspace = Workspace::new();
    workspace.prepare("data", 0, &["phone", "door"], "");
    let settings = "--set domain.by=camera --set domain.holdout=door --set eval.bpcer=0.2";
    let dev = workspace.train("run", settings)["evaluations"][0].clone();
    let domains = dev["domains"].as_array().unwrap();
    let door = domains.iter().find(|domain| domain["name"] == "door").unwrap();
    assert!(domains.len() == 2 && door["eer"] == dev["eer"] && door["acer"] == dev["acer"], "{dev}");

    // Its twelve training samples have joined its six dev samples, and the other camera's six.
    let again = workspace.succeed("eval run --split dev --maps 0 --bpcer 0.2");
    assert!(again["live"] == 12 && (number(&again["threshold"]) - number(&dev["threshold"])).abs() < 1e-5, "{again}");
    assert_eq!(workspace.succeed("eval run --split train --maps 0")["live"], 6);
}

#[test]
fn one_line_leaves_each_set_out_and_rates_all_of_it() {
    let workspace = Workspace::new();
    for (first, name) in [(0, "a"), (100, "b"), (200, "c")] {
        workspace.prepare(name, first, &["one"], "--size 48");
    }
    workspace.write("study.yaml", "job: {model.encoder: vit_nano}\nleave_one_out: true\nseeds: [0, 1]\n");
    workspace.refuse(&format!("study study.yaml --data a {QUICK}"), "two data sets or more");
    workspace.refuse(&format!("study study.yaml --data a --data b --test-data c {QUICK}"), "no other test data");

    let table = workspace.succeed(&format!("study study.yaml --data a --data b --data c {QUICK}"));
    let rows = table["rows"].as_array().unwrap();
    let names = Vec::from_iter(rows.iter().map(|row| format!("{} {}", row["name"].as_str().unwrap(), row["runs"])));
    assert_eq!(names, ["All 6", "All, on a 2", "All, on b 2", "All, on c 2"]);
    let mean = rows[1..].iter().map(|row| number(&row["eer"]["mean"])).sum::<f64>() / 3.0;
    assert!((number(&rows[0]["eer"]["mean"]) - mean).abs() < 1e-12);

    let run = &table["runs"][1];
    assert!(run["name"] == "All, without b, seed 0" && run["results"]["live"] == 24, "{run}");
    let status = workspace.succeed(&format!("status {}", run["run"].as_str().unwrap()));
    let trained_on =
        status["evaluations"][0]["domains"].as_array().unwrap().iter().map(|domain| domain["name"].clone());
    assert_eq!(Vec::from_iter(trained_on), ["a", "c"]);
}

#[test]
fn inspect_shows_what_a_setting_does() {
    let workspace = Workspace::new();
    workspace.prepare("data", 0, &["one"], "");
    workspace.succeed("inspect data --sheet sheet.png --set simulated_attacks=0.99");
    let sheet = image::open(workspace.path("sheet.png")).unwrap().into_rgb8();
    // The frames of a live crop and of the attack made from it, and then a pixel of each.
    let [live, attack] = [0, 152].map(|left| [sheet[(left, 0)], sheet[(left + 70, 70)]]);
    assert!(live[0][1] > live[0][0] && attack[0][0] > attack[0][1] && live[1] != attack[1]);
    workspace.refuse("inspect data --sheet sheet.png --set colur=1", "did you mean `colour`");
}
