"""Installs the chart on a real cluster, disturbs a run, and compares it with a local one. See docs/kubernetes.md."""

import argparse
import base64
import json
import re
import secrets
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
DATA, RUN = "s3://faces/data", "s3://faces/run"
JOB = {"preset": "tiny", "epochs": 100000, "batch": {"global": 6, "micro": 2}, "checkpoint": {"seconds": 5}}
STARTED = time.monotonic()


def say(message):
    print(f"[{time.monotonic() - STARTED:4.0f} s] {message}", flush=True)


def run(*command, stdin=None):
    result = subprocess.run([str(word) for word in command], input=stdin, capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(f"{shlex.join(map(str, command))} exited {result.returncode}:\n{result.stderr}")
    return result.stdout


def eventually(what, attempt, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := attempt()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(1)
    return value


def write_raw_data(folder):
    """Small noisy pictures and one video, few enough for a ConfigMap."""
    folder.mkdir()
    splits = ["train"] * 300 + ["dev"] * 8 + ["test"] * 8
    noise = ["ffmpeg", "-f", "lavfi", "-i", "color=gray:size=16x16,noise=alls=100:allf=t"]
    run(*noise, "-frames:v", len(splits), "-s", "8x8", folder / "%d.png", "-frames:v", 8, folder / "clip.avi")
    rows = [f"{number}.png,{['live', 'spoof'][number % 2]},{split},{number}" for number, split in enumerate(splits, 1)]
    (folder / "list.csv").write_text("\n".join(["path,label,split,subject", *rows, "clip.avi,spoof,train,clip", ""]))


class Cluster:
    def __init__(self, options, folder):
        self.options, self.folder = options, folder
        self.namespace = f"cluemap-test-{secrets.token_hex(3)}"

    def tool(self, name, *arguments, stdin=None):
        place = ["--kubeconfig", self.options.kubeconfig, "--namespace", self.namespace]
        return run(*shlex.split(self.options.enter), name, *place, *arguments, stdin=stdin)

    def kubectl(self, *arguments, stdin=None):
        return self.tool("kubectl", *arguments, stdin=stdin)

    def create(self, kind, name, **fields):
        document = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": {"app": name}}, **fields}
        self.kubectl("create", "-f", "-", stdin=json.dumps(document))

    def get(self, kind, component):
        found = self.kubectl("get", kind, "-l", f"app.kubernetes.io/component={component}", "-o", "json")
        return [item for item in json.loads(found)["items"] if "deletionTimestamp" not in item["metadata"]]

    def cluemap(self, *arguments):
        """Runs a command where the bucket can be reached."""
        return json.loads(self.kubectl("exec", "minio", "-c", "client", "--", "cluemap", *arguments, "--json"))

    def set_up(self):
        self.kubectl("create", "namespace", self.namespace)
        self.kubectl("label", "namespace", self.namespace, "pod-security.kubernetes.io/enforce=restricted")
        eventually("the namespace's account", lambda: self.kubectl("get", "serviceaccounts", "-o", "name"))
        password = secrets.token_hex(16)
        keys = {"AWS_ACCESS_KEY_ID": "cluemap", "AWS_SECRET_ACCESS_KEY": password, "AWS_REGION": "us-east-1"}
        keys |= {"AWS_ENDPOINT_URL": "http://minio:9000", "MINIO_ROOT_USER": "cluemap", "MINIO_ROOT_PASSWORD": password}
        keys |= {name: "off" for name in ["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"]}
        self.create("Secret", "storage", stringData=keys)
        files = {file.name: base64.b64encode(file.read_bytes()).decode() for file in (self.folder / "raw").iterdir()}
        self.create("ConfigMap", "raw", binaryData=files)
        self.start_minio()
        self.create_wrong_certificate()

    def start_minio(self):
        common = {
            "envFrom": [{"secretRef": {"name": "storage"}}],
            "env": [{"name": "HOME", "value": "/tmp"}],
            "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ["drive", "tmp"]],
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        bucket = common | {"name": "bucket", "image": self.options.image, "command": ["mkdir", "/drive/faces"]}
        client = common | {"name": "client", "image": self.options.image, "command": ["sleep", "infinity"]}
        server = common | {
            "name": "minio",
            "image": self.options.minio_image,
            "command": ["minio", "server", "/drive", "--address", ":9000", "--certs-dir", "/tmp/certs"],
            "readinessProbe": {"httpGet": {"path": "/minio/health/cluster", "port": 9000}, "periodSeconds": 1},
        }
        pod = {
            "initContainers": [bucket],
            "containers": [server, client],
            "volumes": [{"name": name, "emptyDir": {}} for name in ["drive", "tmp"]],
            "securityContext": {"runAsNonRoot": True, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 1,
        }
        self.create("Pod", "minio", spec=pod)
        self.create("Service", "minio", spec={"selector": {"app": "minio"}, "ports": [{"port": 9000}]})
        self.kubectl("wait", "--for=condition=Ready", "pod/minio", "--timeout=300s")

    def create_wrong_certificate(self):
        def certificate(name):
            key = self.folder / f"{name}.key"
            extensions = ["-addext", f"subjectAltName=DNS:{name}", "-addext", "basicConstraints=critical,CA:FALSE"]
            request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
            return run(*request, *extensions, "-keyout", key), key.read_text()

        chain, key = certificate("faces-coordinator")
        authority, _ = certificate("stranger")
        self.create("Secret", "wrong-tls", stringData={"tls.crt": chain, "tls.key": key, "ca.crt": authority})

    def launch(self, task, job=None, *arguments):
        small = {"resources": {"requests": {"cpu": "100m", "memory": "256Mi"}}}
        raw = {"source": "/raw/list.csv", "raw": {"configMap": {"name": "raw"}}, "parts": 2, "args": ["--cropped"]}
        repository, tag = self.options.image.rsplit(":", 1)
        values = {
            "task": task,
            "image": {"repository": repository, "tag": tag},
            "storage": {"secret": "storage"},
            "job": JOB | {"data": DATA, "out": RUN} | (job or {}),
            "coordinator": small,
            "prepare": small | raw,
            "preflight": {"args": ["--slow", "0"]},
            "trainers": small
            | {"pods": 3, "gpus": 0, "overrides": {"job": {"spec": {"ttlSecondsAfterFinished": 600}}}},
        }
        (self.folder / "values.json").write_text(json.dumps(values))
        chart = [REPOSITORY / "k8s/chart", "--values", self.folder / "values.json"]
        self.tool("helm", "upgrade", "--install", "faces", *chart, *arguments)

    def ending(self, component):
        """Waits for a Job's end. Gives `Complete` or the reason of its failure, and its counts of pods."""

        def ended():
            (job,) = self.get("jobs", component)
            for condition in job["status"].get("conditions", []):
                if condition["type"] in ("Complete", "Failed"):
                    return ("Complete" if condition["type"] == "Complete" else condition["reason"]), job["status"]

        reason, status = eventually(f"the end of {component}", ended)
        return reason, status.get("succeeded", 0), status.get("failed", 0)

    def log(self, component):
        return self.kubectl("logs", f"job/{self.get('jobs', component)[0]['metadata']['name']}")

    def await_every_pods_end(self):
        assert self.ending("watchdog")[0] == "Complete"
        live = ["--field-selector", "status.phase!=Succeeded,status.phase!=Failed", "-o", "name"]
        eventually("every pod's end", lambda: self.kubectl("get", "pods", *live).split() == ["pod/minio"])

    def await_stepping(self, size):
        """Waits until `size` trainers have made further steps together."""

        def stepping():
            try:
                status = self.cluemap("status", RUN)
            except RuntimeError:
                return None
            hosts = [member["host"] for member in status["members"] if member["rank"] is not None]
            return status if status["state"] == "running" and len(hosts) == size else None

        first = eventually(f"{size} trainers", stepping)["step"]
        return eventually("more steps", lambda: (now := stepping()) and now["step"] > first + 3 and now)

    def secrets(self):
        return self.kubectl("get", "secrets", "faces-token", "faces-tls", "-o", "jsonpath={.items[*].data}")

    def signal(self, pod: str, name: str) -> None:
        """Signals the cluemap processes of one pod."""
        script = f"for pid in $(cd /proc; grep -las ^cluemap [0-9]*/cmdline | cut -d/ -f1); do kill -{name} $pid; done"
        self.kubectl("exec", pod, "--", "sh", "-c", script)

    def strand(self, component: str) -> str:
        """Leaves a pod as a lost node would: silent, with its connections open, and Terminating with no end."""
        pod = self.pod_names(component)[0]
        self.signal(pod, "STOP")
        self.kubectl("delete", "pod", pod, "--wait=false", "--grace-period=3600")
        return pod

    def phase(self, pod: str) -> str:
        return self.kubectl("get", "pod", pod, "--ignore-not-found", "-o", "jsonpath={.status.phase}")

    def pod_names(self, component):
        return sorted(pod["metadata"]["name"] for pod in self.get("pods", component))

    def describe(self):
        print(self.kubectl("get", "jobs,pods"), self.kubectl("get", "events", "--field-selector", "type=Warning"))
        for pod in self.kubectl("get", "pods", "-o", "name").split():
            print(self.kubectl("logs", pod, "--all-containers", "--prefix", "--tail=15", "--ignore-errors"))


def prepare_and_preflight(cluster):
    cluster.launch("prepare")
    assert cluster.ending("prepare") == ("Complete", 2, 0)
    say("prepared the data in two parts")
    cluster.launch("preflight")
    assert cluster.ending("preflight") == ("Complete", 3, 0)
    say(f"preflight:\n{cluster.log('preflight')}")


def disturbed_run(cluster):
    """The run has no near end, so that it outlasts the deletions on a cluster of any speed."""
    generated = cluster.secrets()
    cluster.launch("train")
    say(f"three trainer pods are at step {cluster.await_stepping(3)['step']}")
    (coordinator,) = cluster.get("pods", "coordinator")
    assert "--tls-cert=/tls/tls.crt" in coordinator["spec"]["containers"][0]["args"]

    cluster.kubectl("delete", "pod", cluster.pod_names("trainers")[0])
    status = cluster.await_stepping(3)
    assert len(status["departures"]) == 1, status
    say(f"deleted a trainer pod, and three are at step {status['step']}")

    trainers = cluster.pod_names("trainers")
    cluster.kubectl("delete", "pod", *cluster.pod_names("coordinator"))
    status = cluster.await_stepping(3)
    say(f"deleted the coordinator's pod, and the trainers are at step {status['step']}")
    cluster.launch("train", {}, "--set", "monitoring.dashboard=true")
    assert (cluster.secrets(), cluster.pod_names("trainers")) == (generated, trainers)
    stranded_pods_are_replaced(cluster)

    last_step = cluster.cluemap("stop", RUN)["step"] + 10
    assert cluster.ending("coordinator")[:2] == ("Complete", 1)
    assert cluster.ending("trainers")[:2] == ("Complete", 3)
    cluster.launch("train", {"max_steps": last_step})
    assert (cluster.ending("coordinator"), cluster.ending("trainers")) == (("Complete", 1, 0), ("Complete", 3, 0))
    cluster.await_every_pods_end()
    assert cluster.cluemap("status", RUN)["state"] == "finished"
    say(f"stopped the run and resumed it: it finished at step {last_step}, and every pod ended")
    return last_step


def stranded_pods_are_replaced(cluster: Cluster) -> None:
    stranded = []
    for component, size in [("trainers", 3), ("coordinator", 1)]:
        began = time.monotonic()
        stranded.append(cluster.strand(component))
        eventually("a new pod", lambda component=component, size=size: len(cluster.pod_names(component)) == size)
        step = cluster.await_stepping(3)["step"]
        assert [cluster.phase(pod) for pod in stranded] == ["Running"] * len(stranded)
        say(f"{stranded[-1]} is stuck, and {time.monotonic() - began:.0f} s later three trainers are at step {step}")

    # The nodes come back. The old coordinator finds that it has lost the run, and that must not fail its Job.
    working = cluster.pod_names("coordinator") + cluster.pod_names("trainers")
    for pod in stranded:
        cluster.signal(pod, "CONT")
    eventually("the stuck pods' end", lambda: not any(cluster.phase(pod) for pod in stranded))
    step = cluster.await_stepping(3)["step"]
    assert cluster.pod_names("coordinator") + cluster.pod_names("trainers") == working
    say(f"the stuck pods woke and ended, and the others are at step {step}")


def compare_with_local_run(cluster, last_step):
    """The undisturbed run is one process in the client's container."""
    job = JOB | {"data": DATA, "out": "/tmp/local", "max_steps": last_step, "device": "cpu"}
    cluster.kubectl("exec", "-i", "minio", "-c", "client", "--", "tee", "/tmp/job.yaml", stdin=json.dumps(job))
    cluster.cluemap("train", "/tmp/job.yaml")
    local = cluster.cluemap("history", "/tmp/local")
    remote = cluster.cluemap("history", RUN)
    assert [entry["step"] for entry in remote] == list(range(1, last_step + 1))
    assert [entry["batch"] for entry in remote] == [entry["batch"] for entry in local]
    say(f"all {last_step} batch digests equal the local run's; sizes {sorted({entry['trainers'] for entry in remote})}")


def evaluate_and_export(cluster):
    cluster.launch("eval")
    assert cluster.ending("eval") == ("Complete", 1, 0) and "ACER" in cluster.log("eval")
    cluster.launch("export")
    assert cluster.ending("export") == ("Complete", 1, 0)
    exported = cluster.cluemap("eval", f"{RUN}/export", "--data", DATA, "--out", "/tmp/exported")
    assert exported["live"] > 0, exported
    say("eval and export completed, and the export scores the test split")


def study_on_two_pods(cluster: Cluster) -> None:
    study = cluster.folder / "study.yaml"

    def launch(rows: list[str]) -> list[str]:
        """Gives the log of each pod."""
        study.write_text(json.dumps({"rows": [{"name": name, "job": {"max_steps": 5}} for name in rows]}))
        values = ["--set-file", f"study.file={study}", "--set", "study.pods=2"]
        cluster.launch("study", {"out": "s3://faces/study"}, *values)
        assert cluster.ending("study") == ("Complete", 2, 0)
        (job,) = cluster.get("jobs", "study")
        pods = [pod for pod in cluster.pod_names("study") if pod.startswith(job["metadata"]["name"])]
        return [cluster.kubectl("logs", pod) for pod in pods]

    def trained(log: str) -> list[str]:
        return re.findall(r"run \d+ of \d+: (\w+)", log)

    assert [trained(log) for log in launch(["First", "Second"])] == [["First"], ["Second"]]
    logs = launch(["First", "Second", "Third"])
    assert [trained(log) for log in logs] == [["Third"], []]
    assert "runs are done" not in logs[0], logs[0]
    say("two pods each trained a row of a study, and a second launch trained only the row that was new")


def failures_end_every_pod(cluster):
    cluster.launch("train", {"out": "s3://faces/bad", "epoks": 3})
    assert cluster.ending("coordinator")[0] == cluster.ending("trainers")[0] == "DeadlineExceeded"
    assert "did you mean `epochs`" in cluster.log("coordinator")
    cluster.await_every_pods_end()
    assert "exited 2" in cluster.log("watchdog")
    say(f"a bad job file ended every pod:\n{cluster.log('watchdog')}")

    cluster.launch("train", {"out": "s3://faces/bad"}, "--set", "tls.secret=wrong-tls,trainers.pods=1")
    assert cluster.ending("trainers")[0] == cluster.ending("coordinator")[0] == "DeadlineExceeded"
    assert "is not trusted" in cluster.log("trainers")
    cluster.await_every_pods_end()
    say("a trainer that was refused ended every pod")

    crash = 'coordinator.overrides.container.env=[{"name":"AWS_ENDPOINT_URL_S3","value":"http://127.0.0.1:1"}]'
    hasty = {"out": "s3://faces/bad", "cluster": {"storage_seconds": 1}}
    cluster.launch("train", hasty, "--set-json", crash, "--set", "coordinator.backoffLimit=1,trainers.pods=1")
    cluster.await_every_pods_end()
    assert "failed 2 times" in cluster.log("watchdog")
    say("a coordinator without storage was tried twice, and then every pod ended")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kubeconfig", required=True)
    parser.add_argument("--image", required=True, help="NAME:TAG of the image of k8s/Dockerfile")
    parser.add_argument("--minio-image", required=True, help="an image with minio on its PATH")
    parser.add_argument("--enter", default="", help="a command that runs kubectl and helm where the cluster is")
    options = parser.parse_args()
    if not (options.kubeconfig and options.image and options.minio_image):
        parser.error("name the cluster and the images: make cluster-test KUBECONFIG=FILE IMAGE=NAME MINIO_IMAGE=NAME")
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(options, Path(folder))
        write_raw_data(cluster.folder / "raw")
        try:
            cluster.set_up()
            cluster.cluemap("demo", "--out", "/tmp/demo")
            say("the demo ran in the image")
            prepare_and_preflight(cluster)
            compare_with_local_run(cluster, disturbed_run(cluster))
            evaluate_and_export(cluster)
            study_on_two_pods(cluster)
            failures_end_every_pod(cluster)
        except Exception:
            cluster.describe()
            raise
        finally:
            cluster.kubectl("delete", "namespace", cluster.namespace, "--wait=false")
    say("passed")


if __name__ == "__main__":
    main()
