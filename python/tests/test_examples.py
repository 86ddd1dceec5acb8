import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener

import pytest
from conftest import command

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_service_gives_the_decisions_of_predict(demo, photos):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def post(content):
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/predict", content) as answer:
            return json.load(answer)["decision"]

    with subprocess.Popen([sys.executable, EXAMPLES / "serve.py", demo / "model", f"--port={port}"]) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(URLError):
                    assert post(b"no picture") == "unreadable"
                    break
                time.sleep(0.2)
            expected = [file["decision"] for file in command("predict", demo / "model", *photos)["files"]]
            assert [post(photo.read_bytes()) for photo in photos] == expected
            with pytest.raises(HTTPError, match="413"):
                post(bytes(32 * 2**20 + 1))
        finally:
            server.kill()


def test_the_notebook_runs(tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, startup_timeout=300)
    assert "image/png" in notebook.cells[-1].outputs[0]["data"]


def test_mlflow_gets_the_history(demo, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    arguments = [sys.executable, EXAMPLES / "to_mlflow.py", demo / "run"]
    copy = subprocess.check_output(arguments, cwd=tmp_path, text=True).split()[-1]
    client = mlflow.MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    losses = sorted((metric.step, metric.value) for metric in client.get_metric_history(copy, "loss"))
    assert losses == [(entry["step"], entry["loss"]) for entry in command("history", demo / "run")]
    sent = client.get_run(copy).data
    assert sent.params["preset"] == "tiny" and sent.metrics["dev_auc"] > 0.9
