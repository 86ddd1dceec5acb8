"""Runs cluemap and its peer in turn, and prints each ratio with its spread.

    python bench/compare.py [--rounds 5] [--device cuda] [--list LIST.csv --detector YUNET.onnx] [ROW...]

The first round tries each of the peer's modes, and later rounds keep its fastest. Rows: step, recommended, encoders,
fused, trainers, train, loader, mining, prepare, eval, predict. `train` needs `minio` on the PATH, and `mining` 13 GiB
for the peer. On a CPU, install tcmalloc for the peer. Nothing else may run meanwhile. On two cores, `torch.compile`
takes minutes for each model, and all rows take hours; `--eager` leaves it out.

By default the data is the synthetic crops of `cluemap demo`. `prepare` and `predict` look for faces, so they are
skipped unless `--list` and `--detector` name real pictures and a YuNet file. All rows then use those pictures, of which
`train` needs at least 384 in the training split.
"""

import argparse
import csv
import ctypes.util
import functools
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from full_size import NEEDS_REAL_FACES, PEER, REPOSITORY, minio, parse_with_real_faces, pictures_in

SCORING_PEER = PEER / "time_scoring.py"
CHECKPOINT_SECONDS = 600
ENCODERS = ["swin_t", "dinov2_s", "mobilenetv4_s"]

Figures = dict[str, Any]
Contender = Callable[[], Figures]


def run(*command: object, environment: dict[str, str] | None = None) -> Figures:
    """The JSON that a command prints last, with its wall and processor seconds."""
    words = [str(word) for word in command]
    before, start = os.times(), time.perf_counter()
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | (environment or {}), check=False)
    seconds, after = time.perf_counter() - start, os.times()
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    printed = json.loads(done.stdout.splitlines()[-1])
    core_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return {"wall_seconds": seconds, "core_seconds": core_seconds} | (printed if isinstance(printed, dict) else {})


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def hardware(device: str) -> str:
    lines = [line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines()]
    facts = {name.strip(): value.strip() for name, _, value in lines}
    flags = [flag for flag in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if flag in facts.get("flags", "").split()]
    cpu = f"{facts.get('model name')} (family {facts.get('cpu family')}), {len(os.sched_getaffinity(0))} cores"
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    return ", ".join(
        [cpu, *flags, *(subprocess.check_output(query, text=True).splitlines() if device == "cuda" else [])]
    )


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.on_device = ["--set", f"device={args.device}"]
        self.timing = ["--warmup", args.warmup, "--steps", args.steps]
        tcmalloc = ctypes.util.find_library("tcmalloc_minimal")
        self.preload = {"LD_PRELOAD": tcmalloc} if tcmalloc else {}
        if not tcmalloc:
            print("tcmalloc is not installed, so the peer is slower than it can be", file=sys.stderr)

    def ours(self, *words: object) -> Figures:
        return run(self.args.cluemap, *words, "--json")

    def peer(self, *words: object) -> Figures:
        return run(sys.executable, "-B", *words, environment=self.preload)

    def fresh(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder)) / "out"

    @functools.cached_property
    def source(self) -> list[object]:
        """The arguments that tell `prepare` what to read."""
        if self.args.list:
            return [self.args.list, "--detector", self.args.detector]
        self.ours("demo", "--out", self.folder / "demo")
        return [list_twice(self.folder / "demo/faces/list.csv"), "--cropped"]

    @functools.cached_property
    def data(self) -> Path:
        self.ours("prepare", *self.source, "--out", self.folder / "data")
        return self.folder / "data"

    @functools.cached_property
    def trained(self) -> Path:
        """A `paper` run of one step."""
        settings = ["--preset", "paper", "--set", "max_steps=1", "--set", "model.weights=random", *self.on_device]
        self.ours("train", "--data", self.data, "--out", self.folder / "run", *settings)
        return self.folder / "run"

    def alternate(self, ours: Contender, modes: dict[str, Contender]) -> list[tuple[Figures, Figures]]:
        """Several modes must all give `images_per_second`."""
        rounds = []
        for _ in range(self.args.rounds):
            mine, tried = ours(), [contender() | {"mode": mode} for mode, contender in modes.items()]
            print(json.dumps({"ours": mine, "peer": tried})[:2000], file=sys.stderr, flush=True)
            best = max(tried, key=lambda figures: figures.get("images_per_second", 0))
            modes = {best["mode"]: modes[best["mode"]]}
            rounds.append((mine, best))
        return rounds

    def step_modes(self, work: list[object], *launcher: object) -> dict[str, Contender]:
        modes = ["tuned"] if self.args.eager else ["tuned", "compiled"]
        common = [*launcher, PEER / "time_step.py", "--device", self.args.device, *work, *self.timing]
        choices = [[mode, *attention] for mode in modes for attention in ([], ["--fused-attention"])]
        return {" ".join(choice): functools.partial(self.peer, *common, "--mode", *choice) for choice in choices}

    def bench_step(self, *words: object) -> Figures:
        return self.ours("bench", "step", *self.on_device, *self.timing, *words)

    def step(self) -> None:
        for batch in self.args.batch or ([32, 256] if self.args.device == "cuda" else [8, 32]):
            self.compare_step(f"Step, batch {batch}", ["--batch", batch], ["--batch", batch])

    def encoders(self) -> None:
        batch = 256 if self.args.device == "cuda" else 16
        for encoder in self.args.encoder or ENCODERS:
            work: list[object] = ["--preset", "finetune", "--batch", batch]
            self.compare_step(
                f"`finetune` step on `{encoder}`",
                [*work, "--set", f"model.encoder={encoder}"],
                [*work, "--encoder", encoder],
            )

    def recommended(self) -> None:
        work: list[object] = ["--preset", "recommended", "--batch", 256 if self.args.device == "cuda" else 16]
        self.compare_step("`recommended` step", work, work)

    def compare_step(self, title: str, ours: list[object], theirs: list[object]) -> None:
        rounds = self.alternate(functools.partial(self.bench_step, *ours), self.step_modes(theirs))
        show(f"{title}, images/s", rounds, "images_per_second")
        show(f"{title}, peak host GiB", rounds, "peak_host_gib")

    def fused(self) -> None:
        ours = functools.partial(self.bench_step, "--batch", 256 if self.args.device == "cuda" else 8)
        rounds = self.alternate(ours, {"our own plain step": lambda: ours("--plain")})
        show("Fused against plain, images/s", rounds, "images_per_second")

    def trainers(self) -> None:
        launcher = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", free_port()]
        modes = self.step_modes(["--batch", 16], *launcher, "--nproc-per-node", 2)
        rounds = self.alternate(lambda: self.bench_step("--batch", 32, "--trainers", 2), modes)
        show("Two trainers of 16, images/s", rounds, "images_per_second")

    def train(self) -> None:
        with minio(self.folder / "minio"):
            self.ours("prepare", *self.source, "--out", "s3://faces/data")
            rounds = self.alternate(self.time_training, {"our own bench step": self.bench_step})
        show("`train` from MinIO, images/s", rounds, "images_per_second")

    def time_training(self) -> Figures:
        """Steps 3 to 6 run alone and 7 to 11 beside a checkpoint, whose cost is spread over its default interval."""
        address, seen = f"127.0.0.1:{free_port()}", dict[int, float]()
        settings = [
            "preset=paper",
            f"metrics.address={address}",
            "checkpoint.steps=6",
            "model.weights=random",
            "cache.gib=0",
            "epochs=1",
        ]
        command = [self.args.cluemap, "train", "--data", "s3://faces/data", "--out", f"s3://faces/{time.time_ns()}"]
        command += [*self.on_device, *(f"--set={setting}" for setting in settings)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as training:
            while training.poll() is None and max(seen, default=0) < 11:
                seen.setdefault(committed_steps(address), time.perf_counter())
                time.sleep(0.1)
            training.terminate()
        if not {2, 5, 11} <= seen.keys():
            sys.exit("`train` failed, or its steps are too short to time from outside")
        step_seconds = (seen[5] - seen[2]) / 3
        checkpoint_seconds = max(0, seen[11] - seen[5] - 6 * step_seconds)
        speed = 32 / step_seconds * CHECKPOINT_SECONDS / (CHECKPOINT_SECONDS + checkpoint_seconds)
        return {"images_per_second": speed, "step_seconds": step_seconds, "checkpoint_seconds": checkpoint_seconds}

    def loader(self) -> None:
        shards = sorted(self.data.glob("shards/*.tar"))
        peer = {"WebDataset": lambda: self.peer(PEER / "time_loader.py", *shards)}
        rounds = self.alternate(lambda: self.ours("bench", "loader", "--data", self.data), peer)
        show("Loader, images per core second", rounds, "images_per_core_second")

    def mining(self) -> None:
        def ours(points: int) -> Figures:
            return self.ours("bench", "mining", "--batch", points, "--set", "device=cpu", "--warmup", 1, "--steps", 3)

        peer = {"pytorch-metric-learning": lambda: run(sys.executable, "-B", PEER / "time_mining.py", 1024)}
        show("Mining 1,024 points, ms", self.alternate(lambda: ours(1024), peer), "ms", is_time=True)
        large = ours(8192)
        print(f"| Mining 8,192 points | {large['ms']:.0f} ms, {large['peak_host_gib']:.2f} GiB | | | |")

    def prepare(self) -> None:
        """Our figure includes start-up, and the peer's does not."""

        def ours() -> Figures:
            figures = self.ours("prepare", *self.source, "--out", self.fresh())
            faces = sum(split["live"] + split["spoof"] for split in figures["splits"].values())
            return {"images_per_core_second": faces / figures["core_seconds"], "faces": faces}

        def peer() -> Figures:
            return self.peer(PEER / "crop_faces.py", self.args.list, self.args.detector, self.fresh())

        rounds = self.alternate(ours, {"OpenCV": peer})
        show("`prepare`, images per core second", rounds, "images_per_core_second")
        show("`prepare`, faces found", rounds, "faces")

    def eval(self) -> None:
        """Our figure includes loading the model and decoding the crops, and the peer's does not."""

        def ours() -> Figures:
            options = ["--split", "all", "--maps", 0, "--device", self.args.device, "--out", self.fresh()]
            return {"images_per_second": self.ours("eval", self.trained, *options)["run"]["images_per_second"]}

        sizes = [256] if self.args.device == "cuda" else [4, 32]
        choices = [["--batch", str(size), *attention] for size in sizes for attention in ([], ["--fused-attention"])]
        choices += [] if self.args.eager else [[*choice, "--compiled"] for choice in choices]
        common = [SCORING_PEER, "--device", self.args.device]
        modes: dict[str, Contender] = {" ".join(it): functools.partial(self.peer, *common, *it) for it in choices}
        show("`eval`, images/s", self.alternate(ours, modes), "images_per_second")

    def predict(self) -> None:
        export = self.fresh()
        self.ours("export", self.trained, "--out", export, "--no-test")
        image = pictures_in(self.args.list)[0]
        peer = {"Python and OpenCV": lambda: self.peer(SCORING_PEER, "--predict", export, self.args.detector, image)}
        for name, model in (("an export", export), ("a run", self.trained)):
            rounds = self.alternate(functools.partial(self.ours, "predict", model, image), peer)
            show(f"`predict` one image with {name}, s", rounds, "wall_seconds", is_time=True)


def list_twice(listing: Path) -> Path:
    """Copies each picture, and returns a list of both, so that an epoch is long enough for the `train` row."""
    with listing.open(newline="") as file:
        rows = list(csv.DictReader(file))
    copies = [row | {"path": f"copy-{row['path']}"} for row in rows]
    for row, copy in zip(rows, copies, strict=True):
        shutil.copy(listing.parent / row["path"], listing.parent / copy["path"])
    doubled = listing.with_name("twice.csv")
    with doubled.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows + copies)
    return doubled


def reason_to_skip(row: str, args: argparse.Namespace) -> str | None:
    if row in ("prepare", "predict") and not args.list:
        return NEEDS_REAL_FACES
    if row == "train" and not shutil.which("minio"):
        return "it needs `minio` on the PATH"
    return None


def committed_steps(address: str) -> int:
    try:
        with urllib.request.urlopen(f"http://{address}/metrics") as answer:
            lines = answer.read().decode().splitlines()
    except OSError:
        return 0
    return next((int(line.split()[-1]) for line in lines if line.startswith("cluemap_steps_total")), 0)


def show(work: str, rounds: list[tuple[Figures, Figures]], key: str, is_time: bool = False) -> None:
    """The ratio is ours to the peer's, or for a time the peer's to ours."""
    ours, peer = ([float(pair[side][key]) for pair in rounds] for side in (0, 1))
    ratios = [theirs / mine if is_time else mine / theirs for mine, theirs in zip(ours, peer, strict=True)]
    medians = " | ".join(f"{statistics.median(figures):.4g}" for figures in (ours, peer))
    ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"| {work} | {medians} | {ratio} | {rounds[-1][1]['mode']} |", flush=True)


def main() -> None:
    rows = [
        "step",
        "recommended",
        "encoders",
        "fused",
        "trainers",
        "train",
        "loader",
        "mining",
        "prepare",
        "eval",
        "predict",
    ]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    parser.add_argument("--cluemap", default=str(REPOSITORY / "target/release/cluemap"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch", type=int, action="append", help="for the step row; repeat it for several")
    parser.add_argument("--encoder", choices=ENCODERS, action="append", help="for the encoders row; default: all")
    parser.add_argument("--warmup", type=int, default=2, help="steps before the timed ones")
    parser.add_argument("--steps", type=int, default=5, help="timed steps")
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile")
    args = parse_with_real_faces(parser)
    if unknown := set(args.rows) - set(rows):
        parser.error(f"unknown rows {sorted(unknown)}: choose from {rows}")
    print(f"{hardware(args.device)}. Medians of {args.rounds} rounds, on {args.list or 'synthetic crops'}.\n")
    print("| Work | cluemap | Peer | Ratio (range) | Peer's mode |\n|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        for row in args.rows or rows:
            if reason := reason_to_skip(row, args):
                print(f"| `{row}` is skipped: {reason} | | | | |", flush=True)
            else:
                getattr(bench, row)()


if __name__ == "__main__":
    main()
