"""Checks a GPU machine with no network: correctness first, then speed, then a profile by kernel.

    python bench/gpu_check.py [--cluemap target/release/cluemap] [--device cpu] [STAGE...]

Each verdict is printed as it is reached, so a run that is cut off keeps what it had. It exits 1 if a check fails, or
if one of correctness is left out for want of time. The speed stage needs torch and timm, for the peer.
`--device cpu` runs the same checks over Gloo, with fewer and smaller timings.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpu_correctness import KERNEL_JOBS, Correctness, Figures
from gpu_session import CheckFailed, Session

HERE = Path(__file__).resolve().parent
STAGES = ["correctness", "speed", "profile"]
# Kept back from the speed stage, so that a slow `torch.compile` cannot cost the profile.
PROFILE_SECONDS = 45
PROFILE_ROWS = 40


@dataclass
class Check:
    stage: str
    name: str
    run: Callable[[], str]
    # A check that hangs must not take the time of all the others.
    most_seconds: float = 90
    # Whether running out of time is only reported.
    is_optional: bool = False


@dataclass(frozen=True)
class Work:
    preset: str
    batch: int

    def __str__(self) -> str:
        return f"{self.preset}, batch {self.batch}"

    def options(self) -> list[object]:
        return ["--preset", self.preset, "--batch", self.batch]


class Speed:
    """A training step, ours and the peer's."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.on_gpu = session.device == "cuda"
        gpu_works = [Work("paper", 256), Work("recommended", 256), Work("paper", 32)]
        self.works = gpu_works if self.on_gpu else [Work("paper", 8)]
        self.timing = ["--warmup", 5, "--steps", 20] if self.on_gpu else ["--warmup", 1, "--steps", 1]
        self.our_speeds: dict[Work, float] = {}
        self.best_attention: list[str] | None = None

    def bench(self, work: Work, *options: object) -> Figures:
        on_device = f"--set=device={self.session.device}"
        figures: Figures = self.session.ask("bench", "step", on_device, *work.options(), *options)
        if self.on_gpu and not figures["graphs"]:
            raise CheckFailed("the steps did not run on CUDA graphs")
        return figures

    def ours(self, work: Work) -> str:
        figures = self.bench(work, *self.timing)
        self.our_speeds[work] = figures["images_per_second"]
        return describe(figures)

    def peer(self, work: Work, mode: str) -> str:
        """The first call tries both forms of attention, and the later ones keep the faster."""
        attentions = [[], ["--fused-attention"]] if self.best_attention is None else [self.best_attention]
        command = [sys.executable, "-B", HERE / "peer/time_step.py", "--device", self.session.device, *self.timing]
        tried: list[tuple[Figures, list[str]]] = []
        for attention in attentions:
            with self.session.started(*command, *work.options(), "--mode", mode, *attention) as process:
                tried.append((self.session.result_of(process), attention))
        figures, self.best_attention = max(tried, key=lambda pair: pair[0]["images_per_second"])
        if work not in self.our_speeds:
            return describe(figures)
        ratio = self.our_speeds[work] / figures["images_per_second"]
        return f"{describe(figures)}; cluemap is {ratio:.2f} times as fast"

    def profile(self) -> str:
        rows = self.bench(self.works[0], "--profile", "--warmup", 1, "--steps", 1)["profile"]
        if not rows:
            raise CheckFailed("the profiler saw nothing")
        lines = [f"{row['ms']:10.3f} ms {row['calls']:6} calls  {row['name'][:110]}" for row in rows[:PROFILE_ROWS]]
        return "\n".join([f"one step of {self.works[0]}", *lines])


def describe(figures: Figures) -> str:
    memory = figures.get("peak_device_gib", figures["peak_host_gib"])
    return f"{figures['images_per_second']:.1f} images/s in {figures['precision']}, {memory:.1f} GiB"


def checks(session: Session) -> list[Check]:
    correctness = Correctness(session)
    speed = Speed(session)
    listed = [
        Check("correctness", "demo", correctness.demo),
        Check("correctness", "fp32 parity", functools.partial(correctness.parity, "fp32")),
        Check("correctness", "bf16 parity", functools.partial(correctness.parity, "bf16")),
        Check("correctness", "resume", correctness.resume),
        Check("correctness", "kill", correctness.kill),
        Check("correctness", "freeze", correctness.freeze),
        Check("correctness", "preflight", correctness.preflight),
    ]
    if speed.on_gpu:
        listed[:0] = [
            Check("correctness", f"kernels, {name}", functools.partial(correctness.kernels, settings))
            for name, settings in KERNEL_JOBS.items()
        ]
    listed += [Check("speed", f"cluemap, {it}", functools.partial(speed.ours, it)) for it in speed.works]
    for mode in ["tuned", "compiled"] if speed.on_gpu else ["tuned"]:
        for work in speed.works:
            run = functools.partial(speed.peer, work, mode)
            listed.append(Check("speed", f"{mode} PyTorch, {work}", run, most_seconds=600, is_optional=True))
    return [*listed, Check("profile", "profile", speed.profile)]


def attempt(check: Check, session: Session, end: float) -> bool:
    """Prints the verdict, and says whether it is no failure."""
    start = time.monotonic()
    session.deadline = min(start + check.most_seconds, end - (PROFILE_SECONDS if check.is_optional else 0))
    try:
        word, details = "passed", check.run()
    except subprocess.TimeoutExpired:
        word, details = "not measured" if check.is_optional else "FAILED", "it ran out of time"
    except CheckFailed as error:
        word, details = "FAILED", str(error)
    print(f"{word}: {check.name} ({time.monotonic() - start:.0f} s): {details}", flush=True)
    return word != "FAILED"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"some of {', '.join(STAGES)}; default: all")
    parser.add_argument("--cluemap", default=str(HERE.parent / "target/release/cluemap"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--seconds", type=float, default=570, help="the time for everything; default: %(default)s")
    args = parser.parse_args()
    if unknown := set(args.stages) - set(STAGES):
        parser.error(f"unknown stages {sorted(unknown)}: choose from {STAGES}")
    end = time.monotonic() + args.seconds
    subprocess.run([args.cluemap, "--version"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        session = Session(args.cluemap, args.device, Path(folder))
        verdicts = [attempt(check, session, end) for check in checks(session) if check.stage in (args.stages or STAGES)]
    print(f"{verdicts.count(False)} of {len(verdicts)} checks failed")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
