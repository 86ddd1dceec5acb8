"""tests/evaluation/python.rs runs these tests, with the programs on the PATH and with what each file needs."""

import json
import subprocess

import pytest


def command(*arguments):
    done = subprocess.run(["cluemap", "--json", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A folder with `faces`, `data`, `run` and `model`, which has the ONNX file."""
    folder = tmp_path_factory.mktemp("demo")
    command("demo", "--out", folder)
    command("export", folder / "run", "--out", folder / "model", "--onnx", "--no-test")
    return folder


@pytest.fixture
def photos(demo):
    return sorted((demo / "faces").glob("20_*.png"))
