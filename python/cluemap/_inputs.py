"""What can be cropped and scored, and how pixels cross to Rust and back."""

import math
import os

import numpy as np
from numpy.typing import NDArray

from ._native import Refusal

Pixels = NDArray[np.uint8]
# A path or a storage URL.
Location = str | os.PathLike[str]
# A file's path, a file's content, or RGB bytes as [row, column, 3].
Input = Location | bytes | bytearray | memoryview | Pixels


def for_native(given: Input) -> str | bytes | tuple[int, int, bytes]:
    if isinstance(given, str | os.PathLike):
        return os.fspath(given)
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    if not isinstance(given, np.ndarray):
        raise TypeError(f"an input is a path, a file's bytes or a NumPy array, and this is {type(given).__name__}")
    if given.dtype != np.uint8 or given.shape[2:] != (3,):
        raise Refusal(f"an array must be RGB in uint8, as [row, column, 3], and this is {given.dtype} {given.shape}")
    return given.shape[1], given.shape[0], given.tobytes()


def square(pixels: bytes) -> Pixels:
    side = math.isqrt(len(pixels) // 3)
    return np.frombuffer(pixels, np.uint8).reshape(side, side, 3).copy()
