"""A trained model."""

import functools
import json
import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from . import _native, _program
from ._crops import Crop, crops_of
from ._inputs import Input, Location, for_native
from ._native import Refusal
from ._per_process import PerProcess
from ._scorers import OnnxScorer, TorchScorer

Scorer = OnnxScorer | TorchScorer


class Finding(TypedDict):
    """The result for an image, a video or one of its frames. Accept a face only if the decision is `live`."""

    decision: Literal["live", "spoof", "inconclusive", "no_face", "unreadable"]
    score: float | None
    faces: int | None
    reason: NotRequired[str]
    face: NotRequired[list[float]]
    frame: NotRequired[int]
    # As [row, column], from 0 for live to 1 for spoof.
    clue_map: NotRequired[NDArray[np.float32]]


class Prediction(Finding):
    # None for bytes and arrays.
    path: str | None
    frames: NotRequired[list[Finding]]


class Predictions(TypedDict):
    threshold: float
    files: list[Prediction]
    left_out: list[str]


class Model:
    """What `load` gives. Threads may share one, and so may the processes that a server forks."""

    def __init__(self, facts: str, scorer: PerProcess[Scorer], map_scorer: PerProcess[Scorer] | None) -> None:
        self.threshold: float = json.loads(facts)["threshold"]
        # The side of the network's input.
        self.size: int = json.loads(facts)["side"]
        self._scorer = scorer
        self._map_scorer = map_scorer
        self._predictor: Callable[[bool], _native.Predictor] = functools.cache(
            lambda cropped: _native.Predictor(facts, cropped)
        )

    def predict(self, inputs: Input | Iterable[Input], *, cropped: bool = False, maps: bool = False) -> Predictions:
        """What `cluemap predict --json` gives. An input is a file or a folder, a file's bytes, or an RGB array.

        If `cropped`, the inputs are face crops already. If `maps`, each scored face gets its `clue_map`.
        """
        scorer = self._map_scorer if maps else self._scorer
        if scorer is None:
            raise Refusal("this model gives no clue maps; load a run, or an export with --decoders, on runtime='torch'")
        predictor = self._predictor(cropped)
        if predictor.expects_crops and not cropped:
            warnings.warn(
                "this model was trained on ready-made face crops, so each input is taken for one", stacklevel=2
            )
        text, clue_maps = predictor.predict([for_native(it) for it in each(inputs)], scorer.get().score)

        def with_map(finding: dict[str, Any]) -> dict[str, Any]:
            if "clue_map" in finding:
                values = np.frombuffer(clue_maps[int(finding["clue_map"])], np.float32)
                finding["clue_map"] = values.reshape(self.size, self.size).copy()
            return finding

        predictions: Predictions = json.loads(text, object_hook=with_map)
        return predictions

    def crop(self, given: Input) -> list[Crop]:
        """What the network would be given of an image, or of a video's frames. It is empty if there is no face."""
        return crops_of(self._predictor(False), given)


def each(inputs: Any) -> Iterable[Any]:  # noqa: ANN401
    if isinstance(inputs, np.ndarray):
        return inputs if inputs.ndim == 4 else [inputs]
    is_one = isinstance(inputs, str | bytes | bytearray | memoryview) or hasattr(inputs, "read")
    return [inputs] if is_one or not isinstance(inputs, Iterable) else inputs


def load(
    location: Location,
    *,
    runtime: Literal["auto", "torch", "onnx"] = "auto",
    threshold: float | None = None,
    calibration: str | None = None,
    device: Literal["auto", "cpu", "cuda"] | None = None,
    precision: Literal["auto", "bf16", "fp32"] | None = None,
) -> Model:
    """Opens a run or an export, from a path or a storage URL. The options are those of `cluemap predict`.

    `torch` scores as that command does, and `onnx` runs an export's model.onnx on the CPU. `auto` is `torch` if the
    cluemap program is installed.
    """
    if runtime not in ("auto", "torch", "onnx"):
        raise Refusal(f"runtime is {runtime!r}; choose 'auto', 'torch' or 'onnx'")
    if runtime == "torch" or runtime == "auto" and _program.find():
        options = {"threshold": threshold, "calibration": calibration, "device": device, "precision": precision}
        flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
        return load_for_torch([*flags, "--", os.fspath(location)])
    if calibration is not None or device == "cuda" or precision == "bf16":
        raise Refusal("onnxruntime runs model.onnx as it is, on the CPU; drop calibration, device and precision")
    return load_for_onnx(os.fspath(location), threshold)


def load_for_torch(arguments: list[str]) -> Model:
    facts = ""
    scorer = PerProcess[Scorer](lambda: TorchScorer(arguments, False, facts))
    first = scorer.get()
    assert isinstance(first, TorchScorer)
    facts = first.model
    map_scorer = PerProcess[Scorer](lambda: TorchScorer(arguments, True, facts))
    return Model(facts, scorer, map_scorer if json.loads(facts)["has_decoders"] else None)


def load_for_onnx(location: str, threshold: float | None) -> Model:
    text, file = _native.onnx_export(location)
    facts = json.loads(text)
    if threshold is not None:
        if not np.isfinite(threshold):
            raise Refusal(f"the threshold is {threshold}, and must be a finite number")
        facts["threshold"] = float(threshold)
    scorer = PerProcess[Scorer](lambda: OnnxScorer(file, facts["side"]))
    scorer.get()
    return Model(json.dumps(facts), scorer, None)
