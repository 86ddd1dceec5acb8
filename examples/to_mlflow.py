"""Sends a run's settings, history and dev results to MLflow, and prints the id of the new MLflow run.

    MLFLOW_TRACKING_URI=http://127.0.0.1:5000 python examples/to_mlflow.py RUN

It needs cluemap, and `pip install mlflow-skinny`.
"""

import sys
import time
from collections.abc import Iterator

import mlflow
from mlflow.entities import Metric

import cluemap


def metrics(run: cluemap.Run) -> Iterator[Metric]:
    now = int(1000 * time.time())
    for entry in run.history():
        for name in ("loss", "grad_norm", "learning_rate"):
            if entry.get(name) is not None:
                yield Metric(name, entry[name], now, entry["step"])
    for result in run.status()["evaluations"]:
        for name in ("acer", "eer", "auc"):
            yield Metric(f"dev_{name}", result[name], now, result["step"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    run = cluemap.Run(sys.argv[1])
    settings = run.settings()
    with mlflow.start_run(run_name=run.location) as copy:
        mlflow.log_params(settings)
        mlflow.MlflowClient().log_batch(copy.info.run_id, metrics=list(metrics(run)))
    print(copy.info.run_id)
