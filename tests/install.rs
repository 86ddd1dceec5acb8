//! What an installed `cluemap` tells shells, editors and its user about itself.

use std::process::Command;

use serde_json::Value;

fn print(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn cluemap(arguments: &[&str]) -> String {
    print(env!("CARGO_BIN_EXE_cluemap"), arguments)
}

#[test]
fn the_program_the_wheel_and_the_chart_name_the_same_versions() {
    let read = |name: &str| std::fs::read_to_string(testkit::repository().join(name)).unwrap();
    let chart = config::read_yaml(&testkit::repository().join("k8s/chart/Chart.yaml")).unwrap();
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
    let project = read("pyproject.toml");
    let requirements = read("requirements.txt");
    for pin in requirements.lines().filter(|line| line.contains("==")) {
        assert_eq!(project.matches(&format!("\"{pin}\"")).count(), if pin.starts_with("torch=") { 2 } else { 1 });
    }
    let torch = requirements.lines().find_map(|line| line.strip_prefix("torch==")).unwrap();
    let expected = format!("cluemap {} (libtorch {torch}, CUDA 13.2, NCCL 2.", env!("CARGO_PKG_VERSION"));
    assert!(cluemap(&["--version"]).starts_with(&expected));
}

#[test]
fn bash_completes_commands_and_their_options() {
    let script = cluemap(&["completions", "bash"]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let complete = |typed: &str| {
        let ask = format!(
            r#". "$0"; COMP_WORDS=(cluemap {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _cluemap cluemap "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        print("bash", &["-c", &ask, file.path().to_str().unwrap()])
    };
    assert_eq!(complete("prep"), "prepare\n");
    assert_eq!(complete("train --tr"), "--trainers\n");
}

#[test]
fn the_schema_explains_every_setting_and_demands_none() {
    let schema: Value = serde_json::from_str(&cluemap(&["schema"])).unwrap();
    assert_eq!((&schema["additionalProperties"], &schema["required"]), (&Value::Bool(false), &Value::Null));
    let job = serde_json::to_value(config::Job::from_preset("paper", &[]).unwrap()).unwrap();
    for (key, value) in job.as_object().unwrap() {
        let property = &schema["properties"][key];
        let Some(group) = value.as_object() else {
            assert!(property["description"].is_string(), "{key}");
            continue;
        };
        let definition = schema.pointer(&property["$ref"].as_str().unwrap()[1..]).unwrap();
        assert_eq!(definition["required"], Value::Null);
        assert!(group.keys().all(|name| definition["properties"][name]["description"].is_string()), "{key}");
    }
}

#[test]
fn commands_that_need_no_tensor_run_without_the_engine() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let alone = folder.path().join("cluemap");
    std::fs::hard_link(env!("CARGO_BIN_EXE_cluemap"), &alone).unwrap();
    let alone = alone.to_str().unwrap();
    assert!(!print("ldd", &[alone]).contains("torch"));

    let scores = folder.path().join("scores.csv");
    std::fs::write(&scores, "label,score\n0,0.1\n1,0.9\n").unwrap();
    assert!(print(alone, &["eval", "--threshold", "0.5", "--scores", scores.to_str().unwrap()]).contains("ACER"));
    assert!(print(alone, &["train", "--help"]).contains("--preset"));

    let refused = Command::new(alone).args(["eval", "run"]).output().unwrap();
    assert_eq!(refused.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("in the same folder as cluemap"));
}
