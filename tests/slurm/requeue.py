"""Runs examples/train.sbatch on a real Slurm, disturbs it, and compares it with a local run. See docs/slurm.md."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[2]
# No checkpoint comes by the clock, so each one is owed to a disturbance.
JOB = {
    "preset": "tiny",
    "device": "cpu",
    "data": "demo/data",
    "epochs": 100000,
    "batch": {"global": 8, "micro": 2},
    "checkpoint": {"seconds": 100000},
}
STARTED = time.monotonic()


def say(message: str) -> None:
    print(f"[{time.monotonic() - STARTED:4.0f} s] {message}", flush=True)


def run(command: str) -> str:
    result = subprocess.run(shlex.split(command), capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(f"{command} exited {result.returncode}:\n{result.stderr}")
    return result.stdout


def eventually(what: str, attempt: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 300
    while not (value := attempt()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.5)
    return value


def write_job(**settings: Any) -> None:
    Path("job.yaml").write_text(json.dumps(JOB | settings))


def submit() -> str:
    script = shlex.quote(str(REPOSITORY / "examples/train.sbatch"))
    allocation = "--nodes 2 --gpus-per-node 2 --cpus-per-task 2 --time 60"
    return run(f"sbatch --parsable {allocation} {script} job.yaml --out run").strip()


def field(job: str, name: str) -> str:
    words = run(f"scontrol show job {job}").split()
    return next(word.split("=")[1] for word in words if word.startswith(f"{name}="))


def ending(job: str) -> tuple[str, str]:
    eventually("the job's end", lambda: field(job, "JobState") in ("COMPLETED", "FAILED", "CANCELLED"))
    return field(job, "JobState"), field(job, "ExitCode")


def status() -> Any:
    return json.loads(run("cluemap status run --json"))


def await_stepping(after: int) -> int:
    """Waits until two trainers on each node have gone past a step."""

    def stepping() -> int | None:
        try:
            now = status()
        except RuntimeError:
            return None
        hosts = sorted(member["host"] for member in now["members"])
        is_whole = now["state"] == "running" and hosts == ["node1", "node1", "node2", "node2"]
        return now["step"] if is_whole and now["step"] > after + 2 else None

    return int(eventually("four trainers", stepping))


def disturb(job: str, what: str, command: str, saved: int) -> int:
    """Gives the step of the checkpoint that the disturbance led to."""
    reached = await_stepping(saved)
    restarts = field(job, "Restarts")
    run(command)
    eventually("the job to wait again", lambda: field(job, "JobState") == "PENDING")
    assert field(job, "Restarts") != restarts
    stopped = status()
    assert stopped["state"] == "stopped" and stopped["step"] >= reached, stopped
    say(f"{what} after step {reached}: a checkpoint at step {stopped['step']}, and the job is requeued")
    return int(stopped["step"])


def requeued_run() -> int:
    write_job()
    job = submit()
    saved = disturb(job, "scontrol requeue", f"scontrol requeue {job}", 0)
    saved = disturb(job, "a preemption", "sbatch --partition urgent --nodes 2 --exclusive --wrap 'sleep 5'", saved)
    saved = disturb(job, "a near time limit", f"scontrol update JobId={job} TimeLimit=5", saved)
    last_step = saved + 10
    write_job(max_steps=last_step)
    run(f"scontrol update JobId={job} TimeLimit=60")
    assert ending(job) == ("COMPLETED", "0:0") and status()["state"] == "finished"
    return last_step


def compare_with_local_run(last_step: int) -> None:
    run("cluemap train job.yaml --out local")
    local = json.loads(run("cluemap history local --json"))
    requeued = json.loads(run("cluemap history run --json"))
    assert [entry["step"] for entry in requeued] == list(range(1, last_step + 1))
    assert [entry["batch"] for entry in requeued] == [entry["batch"] for entry in local]
    say(f"the job completed, and all {last_step} batch digests equal the local run's")


def other_endings(last_step: int) -> None:
    write_job(max_steps=1000000)
    job = submit()
    reached = await_stepping(last_step)
    run(f"scancel {job}")
    assert ending(job)[0] == "CANCELLED" and field(job, "Restarts") == "0"
    assert status()["state"] == "stopped" and status()["step"] >= reached
    say("a cancelled job took a checkpoint, and was not requeued")

    write_job(epoks=3)
    job = submit()
    assert ending(job) == ("FAILED", "2:0") and field(job, "Restarts") == "0"
    assert "did you mean `epochs`" in Path(f"slurm-{job}.out").read_text()
    say("a bad job file failed once")


def main() -> None:
    if sys.argv[1:] != ["--inside"]:
        os.environ["PATH"] = f"{REPOSITORY / 'target/release'}:{os.environ['PATH']}:/usr/sbin"
        with tempfile.TemporaryDirectory() as folder:
            command = [REPOSITORY / "tests/slurm/nodes.sh", folder, sys.executable, Path(__file__).resolve()]
            sys.exit(subprocess.run([*map(str, command), "--inside"], cwd=folder).returncode)
    try:
        run("cluemap demo --out demo")
        last_step = requeued_run()
        compare_with_local_run(last_step)
        other_endings(last_step)
    except Exception:
        for log in sorted([*Path().glob("*.log"), *Path().glob("slurm-*.out")]):
            print(f"--- {log}", *log.read_text().splitlines()[-40:], sep="\n")
        raise
    say("passed")


if __name__ == "__main__":
    main()
