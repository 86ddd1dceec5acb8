"""Starting, watching and stopping a run."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import _native
from ._inputs import Location
from ._native import Refusal
from ._program import Program

Status = dict[str, Any]

LIVE_STATES = ("waiting", "running", "stopping")


class Run:
    """A run at a path or a storage URL, whoever started it."""

    def __init__(self, location: Location) -> None:
        self.location = os.fspath(location)
        self._program: Program | None = None

    def __fspath__(self) -> str:
        return self.location

    def status(self) -> Status:
        """What `cluemap status --json` gives."""
        status: Status = json.loads(_native.status(self.location))
        return status

    def history(self) -> list[dict[str, Any]]:
        """One entry for each step, as `cluemap history` gives it."""
        history: list[dict[str, Any]] = json.loads(_native.history(self.location))
        return history

    def settings(self) -> dict[str, Any]:
        """Every setting of its job, by its dotted key."""
        settings: dict[str, Any] = json.loads(_native.settings(self.location))
        return settings

    def watch(self, seconds: float = 1.0) -> Iterator[Status]:
        """Its status at this interval, up to and with the one that it ends in. It raises if the run fails."""
        while (status := self.status())["state"] in LIVE_STATES:
            yield status
            time.sleep(seconds)
        if self._program is not None:
            self._program.process.wait()
        if status["state"] in ("failed", "interrupted"):
            cause = status["message"] or "its coordinator is silent"
            raise self._program.failure() if self._program else RuntimeError(f"the run has failed: {cause}")
        yield status

    def wait(self) -> Status:
        """Its status, once it has finished or been stopped."""
        *_, last = self.watch(0.5)
        return last

    def stop(self) -> Status:
        """Takes a checkpoint and ends the run. The same call of `train` resumes it."""
        Program(["stop", "--", self.location]).wait()
        return self.wait()


def train(
    data: Location | Sequence[Location] = (),
    *,
    out: Location,
    job: Location | None = None,
    preset: str | None = None,
    trainers: int | None = None,
    settings: Mapping[str, object] | None = None,
) -> Run:
    """Starts `cluemap train` with these options, and returns once the run has begun.

    `settings` are by dotted key, as in {"batch.global": 64}.
    """
    run = Run(out)
    sets = [data] if isinstance(data, str | os.PathLike) else data
    arguments = ["train", f"--out={run.location}", *(f"--data={os.fspath(it)}" for it in sets)]
    arguments += [
        f"--{name}={value}" for name, value in [("preset", preset), ("trainers", trainers)] if value is not None
    ]
    arguments += [f"--set={key}={as_text(value)}" for key, value in (settings or {}).items()]
    earlier_launch = launch_of(run)
    run._program = Program(arguments if job is None else [*arguments, "--", os.fspath(job)])
    while run._program.process.poll() is None:
        if launch_of(run) != earlier_launch:
            return run
        time.sleep(0.1)
    run._program.wait()
    return run


def as_text(value: Any) -> str:  # noqa: ANN401
    return os.fspath(value) if isinstance(value, str | os.PathLike) else json.dumps(value, default=os.fspath)


def launch_of(run: Run) -> int | None:
    try:
        return int(run.status()["launch"])
    except Refusal:
        return None
