"""A prepared data set."""

import functools
import json
import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from . import _native
from ._inputs import Location, Pixels
from ._per_process import PerProcess

Split = Literal["train", "dev", "test"]


class Dataset:
    """One split, as pairs of RGB bytes [row, column, 3] and a label: 0 is live and 1 is spoof.

    PyTorch's DataLoader reads it, with any number of workers.
    """

    def __init__(self, location: Location, split: Split = "train", protocol: str | None = None) -> None:
        self._arguments = (os.fspath(location), split, protocol)
        self._set = PerProcess(functools.partial(_native.Dataset, *self._arguments))
        self.labels = np.frombuffer(self._set.get().labels(), np.uint8).astype(np.int64)

    def __reduce__(self) -> tuple[type["Dataset"], tuple[object, ...]]:
        return Dataset, self._arguments

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Pixels, int]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Pixels, int]]:
        rows = [range(len(self))[index] for index in indices]
        source = self._set.get()
        crops = np.frombuffer(source.read(rows), np.uint8).reshape(-1, source.side, source.side, 3)
        return [(crop.copy(), int(self.labels[row])) for crop, row in zip(crops, rows, strict=True)]

    @functools.cached_property
    def samples(self) -> list[dict[str, Any]]:
        """What is known of each sample, such as its `source`, `subject`, `attack` and further `labels`."""
        samples: list[dict[str, Any]] = json.loads(self._set.get().samples())
        return samples
