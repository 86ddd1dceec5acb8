"""The GPU check's tests of correctness. Each gives a line on what it saw, or raises CheckFailed."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

from gpu_session import CheckFailed, Session

Figures = dict[str, Any]

SWIN_T = "preset=paper model.weights=random model.decoder=small batch.global=8 batch.micro=4 max_steps=2"
TINY = "preset=tiny epochs=100000 batch.global=8 batch.micro=2"
# At batch 64, `paper` runs every kernel. The other jobs add the forms of their encoders.
KERNEL_JOBS = {
    "Swin": "",
    "DINOv2 with LoRA": "model.encoder=dinov2_s model.lora=8 model.freeze=0.5 loss.pixel=0",
    "frozen DINOv2": "model.encoder=dinov2_s_reg model.blocks=6 model.freeze=1 loss.pixel=0",
    "MobileNet": "model.encoder=mobilenetv4_s loss.pixel=0",
}
# cuDNN convolves fp32 tensors in TF32, which has ten bits of mantissa, and bf16 has seven.
TOLERANCES = {"fp32": 0.02, "bf16": 0.1}


class Correctness:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.folder = session.folder
        self.on_device = f"device={session.device}"
        self.references: dict[str, list[Figures]] = {}

    def job(self, run: str, settings: str) -> list[object]:
        return ["--data", self.folder / "data", "--out", self.folder / run, *(f"--set={it}" for it in settings.split())]

    def history(self, run: str) -> list[Figures]:
        return list(self.session.ask("history", self.folder / run))

    def train(self, run: str, settings: str) -> list[Figures]:
        self.session.ask("train", *self.job(run, settings))
        return self.history(run)

    def compare_with_cpu(self, ours: list[Figures], settings: str, tolerance: float, close_steps: int = 2) -> str:
        """Every batch must equal that of an fp32 run on the CPU, and the first steps' figures be close."""
        settings += f" device=cpu precision=fp32 max_steps={len(ours)}"
        if settings not in self.references:
            self.references[settings] = self.train(f"reference-{len(self.references)}", settings)
        expected = self.references[settings]
        if [step["batch"] for step in ours] != [step["batch"] for step in expected]:
            raise CheckFailed("the batches differ from the CPU's")
        pairs = list(zip(ours, expected, strict=True))[:close_steps]
        if any(step[key] is None for step in ours for key in ("loss", "grad_norm")):
            raise CheckFailed("a step gave non-finite values")
        error = max(abs(step[key] / other[key] - 1) for step, other in pairs for key in ("loss", "grad_norm"))
        if error > tolerance:
            raise CheckFailed(f"the loss or the gradient norm differs from the CPU's by {error:.1e}")
        return f"{len(ours)} equal batches; the first {len(pairs)} losses and gradient norms agree to {error:.1e}"

    def demo(self) -> str:
        """The other checks use its data."""
        self.session.ask("demo", "--out", self.folder)
        return "prepared, trained and evaluated"

    def parity(self, precision: str) -> str:
        """A CPU that must emulate bf16 would take minutes over Swin-T."""
        settings = SWIN_T if self.session.device == "cuda" else f"{TINY} max_steps=2"
        ours = self.train(precision, f"{settings} {self.on_device} precision={precision}")
        return self.compare_with_cpu(ours, settings, TOLERANCES[precision])

    def kernels(self, settings: str) -> str:
        options = ["--batch", 64, "--warmup", 0, "--steps", 1, *(f"--set={it}" for it in settings.split())]
        forms = self.session.ask("bench", "step", f"--set={self.on_device}", *options)["forms"]
        if not forms:
            raise CheckFailed("no fused form was tried")
        lines = [
            f"  {form['name']:16} {form['error']:5.0%} of the allowed error, "
            f"{form['plain_ms'] / form['fused_ms']:.1f} times as fast{'' if form['used'] else ', not used'}"
            for form in forms
        ]
        return "\n".join(["every fused form agrees with the plain one", *lines])

    def resume(self) -> str:
        """The fourth step rests on the checkpoint's weights and on both of its moments."""
        self.train("resume", f"{TINY} {self.on_device} max_steps=2")
        ours = self.train("resume", f"{TINY} {self.on_device} max_steps=4")
        return self.compare_with_cpu(ours, TINY, TOLERANCES["fp32"], close_steps=4)

    def kill(self) -> str:
        with self.two_trainers("kill", "") as (victim, survivor):
            before = self.await_status("kill", lambda _: True)
            os.kill(victim, signal.SIGKILL)
            self.await_stepping("kill", 2, before["generation"] + 1, survivor)
        return self.compare_with_cpu(self.history("kill"), TINY, TOLERANCES["fp32"])

    def freeze(self) -> str:
        """The survivor's collective times out before the coordinator misses the frozen trainer."""
        with self.two_trainers("freeze", "cluster.collective_seconds=15 cluster.heartbeat_seconds=20") as trainers:
            victim, survivor = trainers
            before = self.await_status("freeze", lambda _: True)
            os.kill(victim, signal.SIGSTOP)
            self.await_stepping("freeze", 1, before["generation"], survivor)
        return self.compare_with_cpu(self.history("freeze"), TINY, TOLERANCES["fp32"])

    def preflight(self) -> str:
        """Two nodes that share a machine disturb each other's timings, so none counts as slow."""
        command = [self.session.cluemap, "preflight", *self.job("preflight", f"{TINY} {self.on_device}"), "--json"]
        command += ["--nodes", 2, "--id", "check", "--bind", "127.0.0.1", "--slow", 0]
        with contextlib.ExitStack() as stack:
            start = self.session.started
            nodes = [stack.enter_context(start(*command, "--node", it, environment=self.place(it))) for it in (0, 1)]
            verdicts = [self.session.result_of(node) for node in nodes]
        return f"the link carries {verdicts[0]['links'][0]['gbit_per_second']:.1f} Gbit/s"

    def place(self, index: int) -> dict[str, str]:
        """NCCL refuses two ranks on one GPU, so with a single GPU each poses as another host."""
        gpus = subprocess.getoutput("nvidia-smi --list-gpus").count("GPU ") if self.session.device == "cuda" else 0
        own = {"CUDA_VISIBLE_DEVICES": str(index)} if gpus > 1 else {"NCCL_HOSTID": f"host-{index}"}
        return own | {"NCCL_SOCKET_IFNAME": "lo"}

    @contextlib.contextmanager
    def two_trainers(self, run: str, settings: str) -> Iterator[list[int]]:
        """A run that is stopped when the block ends. Gives its trainers' process ids, once they are stepping."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        job = self.job(run, f"{TINY} {self.on_device} cluster.trainers=2 {settings}")
        trainer = [self.session.cluemap, "trainer", "--coordinator", address, "--processes", 1, "--threads", 1]
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.session.started(self.session.cluemap, "coordinator", *job, "--listen", address))
            for index in (0, 1):
                stack.enter_context(self.session.started(*trainer, environment=self.place(index)))
            yield ranks(self.await_status(run, lambda status: status["step"] >= 5))
            self.session.ask("stop", self.folder / run)

    def await_stepping(self, run: str, size: int, after_generation: int, survivor: int) -> None:
        def is_formed(status: Figures) -> bool:
            return bool(status["generation"] > after_generation and len(ranks(status)) == size)

        formed = self.await_status(run, is_formed)
        stepping = self.await_status(run, lambda status: is_formed(status) and status["step"] >= formed["step"] + 10)
        if survivor not in ranks(stepping):
            raise CheckFailed("the survivor was restarted")

    def await_status(self, run: str, holds: Callable[[Figures], bool]) -> Figures:
        while self.session.seconds_left() > 0:
            if (self.folder / run / "status.json").exists():
                status: Figures = self.session.ask("status", self.folder / run)
                if holds(status):
                    return status
            time.sleep(0.2)
        raise CheckFailed("the run made no progress")


def ranks(status: Figures) -> list[int]:
    """The process ids of the members that hold lanes."""
    return [member["pid"] for member in status["members"] if member["rank"] is not None]
