//! `cluemap study`.

use std::fs;

use serde_json::json;
use shards::synthetic::{self, Sizes};

use crate::{QUICK, Workspace, number};

#[test]
fn all_seven_loss_combinations_score_the_right_way() {
    let workspace = Workspace::with_data(Sizes { train: 96, dev: 8, test: 24 });
    fs::copy(testkit::repository().join("studies/losses.yaml"), workspace.path("losses.yaml")).unwrap();
    let table = workspace
        .succeed(&format!("study losses.yaml --data data --seeds 0 {QUICK} --set epochs=2 --set augment=base"));
    let rows = table["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 7);
    assert!(rows.iter().all(|row| number(&row["auc"]["mean"]) > 0.8), "{}", workspace.read("losses-study/table.md"));
}

#[test]
fn a_study_resumes_and_gives_mean_and_deviation() {
    let workspace = Workspace::with_data(Sizes { train: 16, dev: 8, test: 8 });
    synthetic::write(workspace.path("plans/other").to_str().unwrap(), Sizes { train: 0, dev: 0, test: 12 }).unwrap();
    let file = "job: {data: ../data}\ngrid: {optimizer.rate: [0.001, 0.01]}\nseeds: [4, 5]\ntest: {data: other}\n";
    workspace.write("plans/rates.yaml", file);
    let command = format!("study plans/rates.yaml --out out {QUICK}");

    let begun = workspace.succeed(&format!("{command} --max-runs 1"));
    assert_eq!((&begun["rows"][0]["runs"], &begun["rows"][1]["runs"]), (&json!(1), &json!(0)));
    assert!(workspace.read("out/table.md").contains("Only 1 of 4 runs"));
    fs::remove_dir_all(workspace.path("out/runs")).unwrap();
    let table = workspace.succeed(&command);
    assert_eq!(table["runs"][0], begun["runs"][0]);
    assert!(!workspace.path("out/runs/optimizer.rate-0.001/seed-4").exists(), "a finished run was trained again");

    let [first, second] = [1, 3].map(|run| &table["runs"][run]["results"]);
    assert_eq!((&table["runs"][3]["name"], &second["live"]), (&json!("optimizer.rate=0.01, seed 5"), &json!(6)));
    let first = number(&first["auc"]);
    let second = number(&second["auc"]);
    let auc = &table["rows"][1]["auc"];
    assert_eq!(number(&auc["mean"]), (first + second) / 2.0);
    assert!((number(&auc["deviation"]) - (first - second).abs() / 2f64.sqrt()).abs() < 1e-12);
    let shown = format!("{:.2} ± {:.2}", 100.0 * number(&auc["mean"]), 100.0 * number(&auc["deviation"]));
    assert!(workspace.read("out/table.md").contains(&shown) && workspace.read("out/table.html").contains(&shown));
    assert!(workspace.read("out/table.csv").lines().nth(2).unwrap().contains(&format!(",{},", number(&auc["mean"]))));

    let dev = |row: usize| ["dev_acer", "dev_eer"].map(|rate| number(&table["rows"][row][rate]["mean"]));
    let best = usize::from(dev(1) < dev(0));
    assert!(table["rows"][best]["rank"] == 1 && table["rows"][1 - best]["rank"] == 2);
    let text = workspace.read("out/table.md");
    assert!(text.lines().nth(2).unwrap().contains("Dev ACER"), "{text}");
    assert!(text.lines().nth(4).unwrap().contains(table["rows"][best]["name"].as_str().unwrap()), "{text}");

    // Results of other settings are not passed off as these.
    let changed = workspace.succeed(&format!("{command} --set model.dropout=0 --max-runs 0"));
    assert_eq!(changed["rows"][1]["runs"], 0);
}

#[test]
fn parts_train_their_own_runs_side_by_side_and_share_one_table() {
    let workspace = Workspace::with_data(Sizes { train: 16, dev: 8, test: 8 });
    workspace.write("study.yaml", "rows: [name: first, name: second, name: third]");
    let study = |options: &str| workspace.succeed(&format!("study study.yaml --data data --out out {QUICK} {options}"));
    let has_run = |row: &str| workspace.path(&format!("out/runs/{row}")).exists();

    study("--part 0/2 --max-runs 1");
    assert_eq!(["first", "second", "third"].map(has_run), [true, false, false]);
    fs::remove_dir_all(workspace.path("out/runs")).unwrap();
    // If both parts took one run, the second to come would be refused.
    std::thread::scope(|scope| {
        scope.spawn(|| study("--part 0/2"));
        scope.spawn(|| study("--part 1/2"));
    });
    assert_eq!(["first", "second", "third"].map(has_run), [false, true, true]);
    let table = workspace.read("out/table.md");
    assert!(!table.contains("runs are done"), "{table}");
}

#[test]
fn mistakes_are_refused_before_anything_is_trained() {
    let workspace = Workspace::with_data(Sizes { train: 16, dev: 8, test: 8 });
    let cases = [
        ("rows: [name: a, {name: b, job: {los.ce: 1}}]", "in the row `b`: unknown key `los.ce`"),
        ("rows: [name: a, {name: b, protocols: [7]}]", "has no protocol `7`"),
        ("rows: [name: a b, name: A-B]", "would share a folder"),
        ("epochs: 3", "unknown field `epochs`"),
        ("grid: {epochs: 3}", "must be a list"),
        ("rows: [first, second]", "expected a row, such as"),
        ("notes: [Mind: the gap]", "at `notes`: this must be text"),
        ("seeds: 0, 1", "write `seeds: [0, 1, 2]`"),
        ("- epochs: 3", "lines of `key: value`"),
        ("title: A\nseeds:[1]\nnotes: B", "line 2 needs a colon and a space after `seeds`"),
        ("test: {other_data: true}", "--test-data"),
    ];
    for (file, message) in cases {
        workspace.write("study.yaml", file);
        workspace.refuse(&format!("study study.yaml --data data --out out {QUICK}"), message);
        assert!(!workspace.path("out").exists());
    }
}

#[test]
fn a_study_file_is_read_as_people_type_and_paste_it() {
    let workspace = Workspace::with_data(Sizes { train: 16, dev: 8, test: 8 });
    let plan = |file: &str| {
        workspace.write("study.yaml", file);
        workspace.succeed(&format!("study study.yaml --data data --max-runs 0 {QUICK}"))
    };
    let clean = "title: '2024'\nnotes: [One line]\nrows:\n  - name: '1'\n    job: {loss.pixel: 0}  # off\nseeds: [3]\n";
    let expected = plan(clean);
    assert_eq!((&expected["runs"][0]["name"], &expected["notes"][2]), (&json!("1, seed 3"), &json!("One line")));
    assert_eq!(plan("title: 2024\nnotes: One line\nrows: [name: 1]\nseeds: 3\ngrid:\ntest:\n"), expected);
    assert_eq!(plan(&clean.replace(' ', "\u{a0}").replace("One\u{a0}", "One ")), expected);
    assert_eq!(plan(&format!("```yaml\n{clean}```")), expected);
    assert_eq!(plan("")["rows"][0]["name"], "All");
    workspace.refuse("study study.yaml --max-runs 0", "names no data");
}

#[test]
fn a_table_replaces_no_other_file_and_holds_no_formula() {
    let workspace = Workspace::with_data(Sizes { train: 16, dev: 8, test: 8 });
    workspace.write("study.yaml", "rows: [name: x;=1+1]");
    let command = format!("study study.yaml --data data --max-runs 0 {QUICK} --out");
    for (folder, name) in ["table.md", "table.csv", "table.html"].into_iter().enumerate() {
        workspace.write(&format!("{folder}/{name}"), "# My table\n");
        workspace.refuse(&format!("{command} {folder}"), &format!("{name} exists"));
        assert_eq!(workspace.read(&format!("{folder}/{name}")), "# My table\n");
    }
    workspace.succeed(&format!("{command} ours"));
    assert!(workspace.read("ours/table.csv").contains("\n\"x;=1+1\",0,"));
}
