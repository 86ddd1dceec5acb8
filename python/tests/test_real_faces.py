"""Whole photos, and a port of the crop that follows an export's description."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import command
from PIL import Image

import cluemap


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nuaa")
    command("prepare", f"{os.environ['NUAA']}/list.csv", "--detector", os.environ["DETECTOR"], "--out", folder / "data")
    settings = {"max_steps": 24, "batch.global": 8}
    cluemap.train(folder / "data", out=folder / "run", preset="tiny", settings=settings).wait()
    command("export", folder / "run", "--out", folder / "model", "--onnx", "--no-test")
    return folder / "model"


@pytest.fixture
def photos():
    return sorted(Path(os.environ["NUAA"]).rglob("*.jpg"))[::16]


def test_onnxruntime_gives_whole_photos_the_results_of_predict(model, photos):
    expected = command("predict", model, *photos)["files"]
    found = cluemap.load(model, runtime="onnx").predict([photo.read_bytes() for photo in photos])["files"]
    assert len(found) > 30 and np.ptp([file["score"] or 0 for file in expected]) > 0.01
    for ours, theirs in zip(found, expected, strict=True):
        assert ours == theirs | {"path": None, "score": pytest.approx(theirs["score"], abs=1e-4)}


def detect(detector, picture):
    """Steps 2 and 3. It gives the box, the angle and the score."""
    padded = np.pad(picture, [(0, -picture.shape[0] % 32), (0, -picture.shape[1] % 32), (0, 0)])
    names = [output.name for output in detector.get_outputs()]
    planes = padded[None, :, :, ::-1].transpose(0, 3, 1, 2).astype(np.float32)
    outputs = dict(zip(names, detector.run(None, {"input": planes}), strict=True))
    faces = []
    for stride in (8, 16, 32):
        cls, obj, bbox, kps = (outputs[f"{name}_{stride}"][0] for name in ("cls", "obj", "bbox", "kps"))
        scores = np.sqrt(cls * obj)[:, 0]
        for cell in np.flatnonzero(scores >= 0.5):
            row, column = divmod(cell, padded.shape[1] // stride)
            size = np.exp(bbox[cell, 2:]) * stride
            corner = (np.array([column, row]) + bbox[cell, :2]) * stride - size / 2
            angle = np.arctan2(kps[cell, 3] - kps[cell, 1], kps[cell, 2] - kps[cell, 0])
            faces.append((np.concatenate([corner, size]), angle, scores[cell]))
    kept = []
    for face in sorted(faces, key=lambda face: -face[2]):
        if all(overlap(face[0], other[0]) <= 0.5 for other in kept):
            kept.append(face)
    return max(kept, key=lambda face: face[0][2:].prod())


def overlap(one, other):
    shared = (np.minimum(one[:2] + one[2:], other[:2] + other[2:]) - np.maximum(one[:2], other[:2])).clip(0).prod()
    return shared / (one[2:].prod() + other[2:].prod() - shared)


def cut(picture, box, angle, settings):
    """Steps 4 and 5."""
    width, height = (int(settings["margin"] * length + 0.5) for length in box[2:])
    u, v = np.meshgrid(np.arange(width) - width / 2, np.arange(height) - height / 2)
    x = box[0] + box[2] / 2 + u * np.cos(angle) - v * np.sin(angle)
    y = box[1] + box[3] / 2 + u * np.sin(angle) + v * np.cos(angle)
    x = np.floor(x.clip(0, picture.shape[1] - 1) * 64 + 0.5) / 64
    y = np.floor(y.clip(0, picture.shape[0] - 1) * 64 + 0.5) / 64
    pixels = np.pad(picture, [(0, 1), (0, 1), (0, 0)], "edge").astype(float)
    left, top, right_share, lower_share = x.astype(int), y.astype(int), (x % 1)[..., None], (y % 1)[..., None]
    upper, lower = (
        pixels[row, left] * (1 - right_share) + pixels[row, left + 1] * right_share for row in (top, top + 1)
    )
    level = Image.fromarray((upper * (1 - lower_share) + lower * lower_share + 0.5).astype(np.uint8))
    side = settings["crop_side"]
    return np.array(level.resize((side, side), Image.HAMMING if width > side else Image.BILINEAR), int)


def test_the_description_gives_the_test_vectors(model):
    vectors = json.loads((model / "porting/vectors.json").read_text())
    picture = np.array(Image.open(model / "porting/picture.png"))
    network = onnxruntime.InferenceSession(model / "model.onnx")
    assert len(vectors["faces"]) == 3
    for face in vectors["faces"]:
        expected = np.array(Image.open(model / "porting" / face["crop"]))
        assert np.abs(cut(picture, face["box"], face["angle"], vectors) - expected).max() <= 2
        assert network.run(None, {"crops": expected[None]})[0] == pytest.approx([face["score"]], abs=1e-4)


def test_the_description_gives_the_crops_of_real_faces(model, photos):
    graph = onnx.load(model / "detector.onnx")
    for axis in (2, 3):
        graph.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"axis{axis}"
    del graph.graph.value_info[:]
    detector = onnxruntime.InferenceSession(graph.SerializeToString())
    settings = json.loads((model / "porting/vectors.json").read_text())
    cropper = cluemap.Cropper(detector=model / "detector.onnx")
    compared = 0
    for photo in photos:
        picture = np.array(Image.open(photo))
        box, angle, score = detect(detector, picture)
        if score >= 0.92:
            (crop,) = cropper.crop(picture)
            assert crop.face == pytest.approx(box, abs=0.01)
            assert np.abs(cut(picture, box, angle, settings) - crop.pixels).mean() < 0.1
            compared += 1
    assert compared > 10
