"""Runs the `cluemap` program."""

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence

from ._native import Refusal

REFUSED = 2


def find() -> str | None:
    return shutil.which("cluemap", path=sysconfig.get_path("scripts")) or shutil.which("cluemap")


class Program:
    """One command, whose log is kept to explain a failure."""

    def __init__(self, arguments: Sequence[str], *, piped: bool = False) -> None:
        program = find()
        if program is None:
            raise Refusal("this needs the cluemap program; install the package cluemap in place of cluemap-lite")
        self._log = tempfile.TemporaryFile("a+", errors="replace")
        self._owner = os.getpid()
        command = [program, "--json", "--log-format=json", *arguments]
        stream = subprocess.PIPE if piped else subprocess.DEVNULL
        self.process = subprocess.Popen(command, stdin=stream, stdout=stream, stderr=self._log)

    def failure(self) -> Exception:
        """Waits for its end, and says why it failed."""
        self.process.wait()
        self._log.seek(0)
        lines = self._log.read().splitlines() or [f"cluemap ended with the code {self.process.returncode}"]
        message = json.loads(lines[-1])["message"] if lines[-1].startswith("{") else lines[-1]
        return Refusal(message) if self.process.returncode == REFUSED else RuntimeError(message)

    def wait(self) -> None:
        self.process.wait()
        if self.process.returncode != 0:
            raise self.failure()

    def close(self) -> None:
        """Ends it at once, unless this process is a fork of the one that started it."""
        if os.getpid() == self._owner:
            self.process.kill()
            self.process.wait()
            self._log.close()
