"""The two ways to run a network. Each takes some crops' bytes, and gives their scores and maps as bytes of f32."""

import json
import threading
import weakref
from collections.abc import Sequence
from typing import IO, cast

import numpy as np

from ._native import Refusal
from ._program import Program


class OnnxScorer:
    def __init__(self, file: bytes, side: int) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise Refusal("an ONNX model needs onnxruntime; run `pip install onnxruntime`") from error
        options = onnxruntime.SessionOptions()
        # Threads that spin between operators would take the cores from those that crop.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        self._side = side

    def score(self, pixels: bytes) -> tuple[bytes, bytes]:
        crops = np.frombuffer(pixels, np.uint8).reshape(-1, 1, self._side, self._side, 3)
        # One at a time, the activations stay in the cache.
        return b"".join(self._session.run(None, {"crops": crop})[0].tobytes() for crop in crops), b""


class TorchScorer:
    """Talks to `cluemap scorer`, whose source has the protocol."""

    def __init__(self, arguments: Sequence[str], with_maps: bool, model: str = "") -> None:
        """`model` is what an earlier scorer of the same model said of it."""
        self._arguments = ["scorer", *(["--maps"] if with_maps else []), *arguments]
        self._with_maps = with_maps
        self._lock = threading.Lock()
        self.model = model
        self._start()
        self._area = int(json.loads(self.model)["side"]) ** 2

    def _start(self) -> None:
        self._program = Program(self._arguments, piped=True)
        self._stop = weakref.finalize(self, self._program.close)
        self._requests = cast(IO[bytes], self._program.process.stdin)
        self._answers = cast(IO[bytes], self._program.process.stdout)
        try:
            model = self._answers.readline().decode()
            if not model:
                raise self._program.failure()
            if self.model and model != self.model:
                raise Refusal("the model has changed since it was loaded; load it again")
        except BaseException:
            self._stop()
            raise
        self.model = model

    def score(self, pixels: bytes) -> tuple[bytes, bytes]:
        score_bytes = 4 * len(pixels) // (3 * self._area)
        length = score_bytes * (1 + self._area * self._with_maps)
        with self._lock:
            if not self._stop.alive:
                self._start()
            try:
                answer = self._ask(pixels, length)
            except BaseException:
                # Half an answer may be left in the pipe, which must never pass for that to the next request.
                self._stop()
                raise
        return answer[:score_bytes], answer[score_bytes:]

    def _ask(self, pixels: bytes, length: int) -> bytes:
        try:
            self._requests.write(len(pixels).to_bytes(8, "little"))
            self._requests.write(pixels)
            self._requests.flush()
        except BrokenPipeError:
            raise self._program.failure() from None
        answer = self._answers.read(length)
        if len(answer) < length:
            raise self._program.failure()
        return answer
