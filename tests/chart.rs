//! The Helm chart, as Helm renders it. `make cluster-test` runs it on a cluster.

use std::process::{Command, Output};

use serde_json::{Value, json};

const TASKS: [&str; 6] = ["prepare", "preflight", "train", "eval", "export", "study"];
const LARGE: &str = "--values k8s/values/celeba-spoof-64-gpus.yaml";

fn helm(arguments: &str) -> Option<Output> {
    let mut command = Command::new(testkit::program("helm")?);
    Some(command.args(arguments.split_whitespace()).current_dir(testkit::repository()).output().unwrap())
}

fn render(arguments: &str) -> Option<Vec<Value>> {
    let output = helm(&format!("template faces k8s/chart --namespace lab {arguments}"))?;
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |document: &str| {
        std::fs::write(&file, document).unwrap();
        config::read_yaml(file.path()).unwrap()
    };
    Some(String::from_utf8(output.stdout).unwrap().split("\n---\n").map(read).collect())
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let is_it = |object: &&Value| object["kind"] == kind && object["metadata"]["name"].as_str().unwrap().contains(name);
    objects.iter().find(is_it).unwrap_or_else(|| panic!("no {kind} named {name}"))
}

fn container(job: &Value) -> &Value {
    &job["spec"]["template"]["spec"]["containers"][0]
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[test]
fn the_chart_lints_with_its_defaults() {
    let Some(output) = helm("lint --strict k8s/chart") else { return };
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn every_values_file_gives_a_valid_job_and_commands_that_cluemap_knows() {
    let folder = tempfile::tempdir().unwrap();
    for values in std::fs::read_dir(testkit::repository().join("k8s/values")).unwrap() {
        let values = values.unwrap().path();
        for task in TASKS {
            let study = "--set-file study.file=studies/losses.yaml";
            let name = values.file_name().unwrap().display();
            let Some(objects) = render(&format!("-f k8s/values/{name} --set task={task} {study}")) else { return };
            let file = folder.path().join("job.yaml");
            std::fs::write(&file, find(&objects, "ConfigMap", "job")["data"]["job.yaml"].as_str().unwrap()).unwrap();
            let mut draft = config::JobBuilder::read(&file).unwrap();

            let containers = objects.iter().filter(|object| object["kind"] == "Job").map(container);
            let commands = Vec::from_iter(containers.filter(|container| container["name"] == "cluemap"));
            assert_eq!(commands.len(), if task == "train" { 2 } else { 1 });
            for command in commands {
                let arguments = Vec::from_iter(items(&command["args"]).iter().map(|word| word.as_str().unwrap()));
                assert_flags_exist(&arguments);
                if let Some(count) = arguments.iter().find_map(|word| word.strip_prefix("--trainers=")) {
                    draft.assign(&format!("cluster.trainers={count}")).unwrap();
                }
            }
            draft.resolve().unwrap();
        }
    }
}

fn assert_flags_exist(arguments: &[&str]) {
    let help = Command::new(env!("CARGO_BIN_EXE_cluemap")).args([arguments[0], "--help"]).output().unwrap();
    let help = String::from_utf8(help.stdout).unwrap();
    for flag in arguments.iter().filter(|word| word.starts_with("--")).flat_map(|word| word.split('=').next()) {
        assert!(help.split_whitespace().any(|word| word == flag), "{} has no {flag}", arguments[0]);
    }
}

#[test]
fn sixty_four_gpus_get_a_process_a_port_and_a_scrape_each() {
    let extras = "--set trainers.queue=vision,monitoring.podMonitor=true,monitoring.alerts=true";
    let Some(objects) = render(&format!("{LARGE} {extras}")) else { return };
    let trainers = find(&objects, "Job", "trainers");
    let coordinator = find(&objects, "Job", "coordinator");
    assert!(items(&container(coordinator)["args"]).contains(&json!("--trainers=64")));
    assert_eq!(container(coordinator)["resources"]["limits"], json!({}));
    assert_eq!((&trainers["spec"]["completionMode"], &trainers["spec"]["parallelism"]), (&json!("Indexed"), &json!(8)));
    assert_eq!(trainers["metadata"]["labels"]["kueue.x-k8s.io/queue-name"], "vision");
    assert_eq!(
        container(trainers)["resources"]["limits"],
        json!({"nvidia.com/gpu": 8, "rdma/hca_shared_devices_a": 1})
    );
    assert!(items(&container(trainers)["env"]).contains(&json!({"name": "NCCL_SOCKET_IFNAME", "value": "eth0"})));

    let column = |list: &Value, key: &str| Vec::from_iter(items(list).iter().map(|item| item[key].clone()));
    let ports = &container(trainers)["ports"];
    assert_eq!(column(ports, "containerPort"), Vec::from_iter((9400..9408).map(Value::from)));
    assert_eq!(column(ports, "name"), column(&find(&objects, "PodMonitor", "")["spec"]["podMetricsEndpoints"], "port"));
    let open_ports = &find(&objects, "NetworkPolicy", "")["spec"]["ingress"][1]["ports"];
    assert_eq!(column(ports, "containerPort"), column(open_ports, "port"));
    for rule in items(&find(&objects, "PrometheusRule", "")["spec"]["groups"][0]["rules"]) {
        let query = rule["expr"].as_str().unwrap();
        assert_eq!(query.matches("cluemap_").count(), query.matches(r#"{namespace="lab", job="faces""#).count());
    }
}

#[test]
fn only_an_upgrade_that_changes_the_pods_replaces_the_jobs() {
    let name = |change: &str| Some(find(&render(&format!("{LARGE} {change}"))?, "Job", "trainers")["metadata"].clone());
    let Some(before) = name("") else { return };
    assert_eq!(name("--set monitoring.alerts=true,networkPolicy.enabled=false").unwrap(), before);
    for change in ["attempt=2", "job.epochs=3", "image.tag=next"] {
        assert_ne!(name(&format!("--set {change}")).unwrap(), before);
    }
}

#[test]
fn arguments_and_variables_reach_the_command_as_typed() {
    let values = r#"--set-json prepare.args=["$(HOME):#{$$",1000000] --set-json env={"A":"\"$(B)\"","B":2000000}"#;
    let Some(objects) = render(&format!("{LARGE} --set task=prepare {values}")) else { return };
    let prepare = container(find(&objects, "Job", "prepare"));
    assert!(items(&prepare["args"]).ends_with(&[json!("$$(HOME):#{$$$$"), json!("1000000")]));
    let expected = [json!({"name": "A", "value": "\"$$(B)\""}), json!({"name": "B", "value": "2000000"})];
    assert!(items(&prepare["env"]).starts_with(&expected));
}

#[test]
fn overrides_reach_their_own_role_and_keep_what_the_chart_set() {
    let overrides = json!({
        "job": {"metadata": {"labels": {"team": "vision"}}, "spec": {"ttlSecondsAfterFinished": 604800}},
        "pod": {"spec": {"schedulerName": "volcano", "hostNetwork": true, "shareProcessNamespace": false}},
        "container": {"securityContext": {"capabilities": {"add": ["IPC_LOCK"]}}, "env": [{"name": "A", "value": "b"}]},
    });
    let others = "coordinator.overrides.pod.spec.priorityClassName=high,watchdog.overrides.job.metadata.labels.a=b";
    let Some(objects) = render(&format!("{LARGE} --set-json trainers.overrides={overrides} --set {others}")) else {
        return;
    };
    let trainers = find(&objects, "Job", "trainers");
    assert_eq!(trainers["metadata"]["labels"]["team"], "vision");
    assert_eq!(trainers["metadata"]["labels"]["app.kubernetes.io/component"], "trainers");
    assert_eq!(trainers["spec"]["ttlSecondsAfterFinished"], 604800);
    let pod = &trainers["spec"]["template"]["spec"];
    assert_eq!(pod["schedulerName"], "volcano");
    assert_eq!(pod["shareProcessNamespace"], false);
    assert_eq!(pod["dnsPolicy"], "ClusterFirstWithHostNet");
    assert_eq!(container(trainers)["securityContext"]["capabilities"], json!({"add": ["IPC_LOCK"], "drop": ["ALL"]}));
    let variables = Vec::from_iter(items(&container(trainers)["env"]).iter().map(|variable| &variable["name"]));
    assert!(variables.ends_with(&[&json!("CLUEMAP_TOKEN"), &json!("A")]), "{variables:?}");
    let ingress = &find(&objects, "NetworkPolicy", "")["spec"]["ingress"];
    assert!(items(ingress).contains(&json!({"ports": [{"protocol": "TCP", "port": 7400}]})));

    let coordinator = find(&objects, "Job", "coordinator");
    assert_eq!(coordinator["spec"]["template"]["spec"]["priorityClassName"], "high");
    assert_eq!(container(coordinator)["securityContext"]["capabilities"], json!({"drop": ["ALL"]}));
    assert_eq!(find(&objects, "Job", "watchdog")["metadata"]["labels"]["a"], "b");
}

#[test]
fn tls_is_on_unless_it_is_turned_off_and_trainers_get_no_key() {
    let tls_volume = |objects: &[Value]| {
        let volumes = &find(objects, "Job", "trainers")["spec"]["template"]["spec"]["volumes"];
        items(volumes).iter().find(|volume| volume["name"] == "tls").map(|volume| volume["secret"].clone())
    };
    let Some(objects) = render(LARGE) else { return };
    let expected = json!({"secretName": "faces-tls", "items": [{"key": "ca.crt", "path": "ca.crt"}]});
    assert_eq!(tls_volume(&objects), Some(expected));
    assert!(find(&objects, "Secret", "faces-tls")["data"]["tls.key"].is_string());
    assert_eq!(tls_volume(&render(&format!("{LARGE} --set tls.secret=own")).unwrap()).unwrap()["secretName"], "own");
    assert_eq!(tls_volume(&render(&format!("{LARGE} --set tls.enabled=false")).unwrap()), None);
}

#[test]
fn without_the_watchdog_kubernetes_itself_fails_a_refused_job() {
    let Some(objects) = render(&format!("{LARGE} --set watchdog.enabled=false")) else { return };
    for role in ["coordinator", "trainers"] {
        let rule = &find(&objects, "Job", role)["spec"]["podFailurePolicy"]["rules"][0];
        assert_eq!(rule["action"], "FailJob");
        assert_eq!(rule["onExitCodes"]["values"], json!([2]));
    }
}

#[test]
fn mistakes_in_the_values_are_refused_by_name() {
    for (mistake, message) in [
        ("trainers.gpu=8", "gpu"),
        ("trainers.pods=0", "/trainers/pods"),
        ("task=evaluate", "/task"),
        ("job.out=", "set job.out"),
        ("job.out=/tmp/run", "no other pod would see"),
        ("job.cluster.trainers=8", "leave out job.cluster.trainers"),
        ("task=prepare,prepare.source=", "set prepare.source"),
        ("task=export,export.out=/tmp/model", "no other pod would see"),
        ("trainers.overrides.pod.schedulerName=volcano", "schedulerName"),
        ("task=study", "--set-file study.file"),
    ] {
        let Some(output) = helm(&format!("template faces k8s/chart {LARGE} --set {mistake}")) else { return };
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(message), "{mistake}: {said}");
    }
}
