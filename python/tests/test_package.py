import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import command
from PIL import Image

import cluemap

pytestmark = pytest.mark.filterwarnings("ignore:this model was trained on ready-made")


def scores(predictions):
    return [file["score"] for file in predictions["files"]]


def test_a_run_and_an_export_give_what_the_command_gives(demo, photos, tmp_path):
    (tmp_path / "notes.txt").write_text("not a picture")
    (tmp_path / "broken.png").write_text("nor this")
    for location in (demo / "run", demo / "model"):
        expected = command("predict", location, *photos, tmp_path)
        assert cluemap.load(location).predict([*photos, tmp_path]) == expected
    assert {file["decision"] for file in expected["files"]} == {"live", "spoof", "unreadable"}
    assert expected["left_out"] == [str(tmp_path / "notes.txt")]


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_files_bytes_and_arrays_score_alike(demo, photos, runtime):
    model = cluemap.load(demo / "model", runtime=runtime)
    expected = pytest.approx(scores(command("predict", demo / "model", *photos)), abs=1e-4)
    arrays = np.stack([Image.open(photo) for photo in photos])
    mirrored = np.ascontiguousarray(arrays[:, :, ::-1])
    for inputs in (photos, [photo.read_bytes() for photo in photos], arrays, iter(mirrored[:, :, ::-1])):
        assert scores(model.predict(inputs)) == expected
    assert scores(model.predict(arrays[2])) == scores(model.predict(str(photos[2])))
    assert model.predict([])["files"] == []
    assert np.array_equal(model.crop(photos[0])[0].pixels, arrays[0])
    with ThreadPoolExecutor(4) as threads:
        assert [scores(result)[0] for result in threads.map(model.predict, photos)] == expected


def test_clue_maps_are_brighter_for_attacks(demo, photos):
    results = cluemap.load(demo / "run").predict(photos, maps=True)["files"]
    maps = np.stack([result["clue_map"] for result in results])
    is_attack = np.arange(len(photos)) % 4 >= 2
    assert maps.shape == (len(photos), 224, 224) and maps[is_attack].mean() > maps[~is_attack].mean()
    with pytest.raises(cluemap.Refusal, match="--decoders"):
        cluemap.load(demo / "model").predict(photos, maps=True)


def test_bad_input_is_named_or_called_unreadable(demo, tmp_path):
    model = cluemap.load(demo / "model")
    nothing = [b"", b"no picture", np.zeros((0, 5, 3), np.uint8)]
    assert [file["decision"] for file in model.predict(nothing)["files"]] == ["unreadable"] * 3
    for attempt, message in [
        (lambda: model.predict(tmp_path / "absent.jpg"), "there is no file"),
        (lambda: model.predict(np.zeros((224, 224, 3))), "float64"),
        (lambda: model.predict(np.zeros((3, 224, 224), np.uint8)), "row, column, 3"),
        (lambda: model.crop(b"no picture"), "cannot be read"),
        (lambda: cluemap.load(tmp_path), "there is no run"),
        (lambda: cluemap.load(demo / "run", runtime="onnx"), "--onnx"),
        (lambda: cluemap.load(demo / "model", threshold=float("nan")), "finite"),
        (lambda: cluemap.Dataset(demo / "data", "validation"), "choose train, dev or test"),
        (lambda: cluemap.Cropper(margin=12), "margin is 12"),
        (lambda: cluemap.train(demo / "data", out=tmp_path / "run", settings={"epoch": 1}), "did you mean `epochs`"),
    ]:
        with pytest.raises(cluemap.Refusal, match=message):
            attempt()
    with pytest.raises(TypeError, match="Image"):
        model.predict(Image.new("RGB", (50, 50)))


def test_a_model_outlives_its_scoring_process(demo, photos):
    before = set(children())
    model = cluemap.load(demo / "model")
    expected = model.predict(photos)
    (child,) = set(children()) - before
    os.kill(child, signal.SIGKILL)
    with pytest.raises(RuntimeError):
        model.predict(photos)
    assert model.predict(photos) == expected


def test_a_model_never_takes_the_newer_weights_of_its_run(demo, photos, tmp_path):
    def train(steps):
        cluemap.train(demo / "data", out=tmp_path / "run", preset="tiny", settings={"max_steps": steps}).wait()

    train(1)
    model = cluemap.load(tmp_path / "run", threshold=0.5)
    expected = model.predict(photos)
    train(30)
    with pytest.raises(cluemap.Refusal, match="has changed"):
        model.predict(photos, maps=True)
    assert model.predict(photos) == expected


def children():
    return map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split())


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_a_model_works_on_both_sides_of_a_fork(demo, photos, runtime):
    model = cluemap.load(demo / "model", runtime=runtime)
    expected = model.predict(photos)
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=lambda: sys.exit(model.predict(photos) != expected), daemon=True)
    child.start()
    assert model.predict(photos) == expected
    child.join(120)
    assert child.exitcode == 0 and model.predict(photos) == expected


def test_onnxruntime_needs_neither_torch_nor_the_programs(demo, photos):
    script = (
        "import cluemap, sys; print(cluemap.load(sys.argv[1]).predict(sys.argv[2])['files'][0]['score']);"
        "assert 'torch' not in open('/proc/self/maps').read()"
    )
    arguments = [sys.executable, "-c", script, demo / "model", photos[0]]
    printed = subprocess.check_output(arguments, env=os.environ | {"PATH": ""})
    assert [float(printed)] == pytest.approx(scores(command("predict", demo / "model", photos[0])), abs=1e-4)


def test_a_data_loader_reads_a_bucket_in_forked_workers(demo):
    from torch.utils.data import DataLoader

    url = os.environ["BUCKET_URL"]
    command("prepare", demo / "faces/list.csv", "--cropped", "--out", url)
    data = cluemap.Dataset(url, "dev")
    expected = np.stack([Image.open(demo / "faces" / sample["source"]) for sample in data.samples])
    assert np.array_equal(data[-1][0], expected[-1]) and len(pickle.loads(pickle.dumps(data))) == len(expected)
    batches = list(DataLoader(data, batch_size=10, num_workers=2, multiprocessing_context="fork", timeout=120))
    assert np.array_equal(np.concatenate([crops for crops, _ in batches]), expected)
    assert np.concatenate([labels for _, labels in batches]).tolist() == [sample["label"] for sample in data.samples]


def test_error_rates_are_those_of_eval(tmp_path):
    labels = np.arange(200) % 2
    values = np.random.default_rng(0).normal(labels, 0.7)
    subjects = np.arange(200) // 10
    rows = [f"{label},{value},{subject}\n" for label, value, subject in zip(labels, values, subjects, strict=True)]
    (tmp_path / "scores.csv").write_text("label,score,subject\n" + "".join(rows))
    threshold = cluemap.threshold(values, labels, bpcer=0.1)
    expected = command("eval", "--scores", tmp_path / "scores.csv", "--threshold", threshold, "--out", tmp_path / "out")
    rates = cluemap.error_rates(values, labels, threshold, subjects=subjects)
    assert rates["bpcer"] == 0.1
    assert all(rates[name] == expected[name] for name in ("apcer", "acer", "eer", "auc", "intervals"))
    for wrong in (labels + 0.5, labels[1:], ["live"] * 200):
        with pytest.raises(cluemap.Refusal):
            cluemap.error_rates(values, wrong, threshold)


def test_a_run_is_started_watched_stopped_and_resumed(demo, tmp_path):
    def start(**settings):
        return cluemap.train(
            demo / "data", out=tmp_path / "run", preset="tiny", settings={"batch.global": 8} | settings
        )

    run = start(epochs=100000)
    next(status for status in run.watch(0.1) if status["step"] >= 2)
    with pytest.raises(cluemap.Refusal, match="in use"):
        start(epochs=100000)
    stopped = run.stop()
    assert stopped["state"] == "stopped"
    assert start(max_steps=stopped["step"] + 2).wait()["state"] == "finished"
    assert run.history() == command("history", run.location) and len(run.history()) == stopped["step"] + 2
    assert cluemap.Run(tmp_path / "run").settings()["batch.global"] == 8
