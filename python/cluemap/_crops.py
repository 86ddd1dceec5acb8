"""Finding a face, and cutting it out."""

import os
from dataclasses import dataclass

from . import _native
from ._inputs import Input, Location, Pixels, for_native, square


@dataclass(frozen=True)
class Crop:
    # RGB, as [row, column, 3].
    pixels: Pixels
    # Left, top, width and height in the picture; None if that was a crop already.
    face: list[float] | None
    # Its number, in a video.
    frame: int | None


def crops_of(cropper: _native.Cropper | _native.Predictor, given: Input) -> list[Crop]:
    return [Crop(square(pixels), face, frame) for pixels, face, frame in cropper.crop(for_native(given))]


class Cropper:
    """Crops as `cluemap prepare` does with the same options. `Model.crop` crops as a model's data was cropped."""

    def __init__(self, *, size: int = 224, margin: float = 1.2, detector: Location | None = None) -> None:
        self._cropper = _native.Cropper(size, margin, None if detector is None else os.fspath(detector))

    def crop(self, given: Input) -> list[Crop]:
        """The largest face of an image, or of each frame that is read of a video. It is empty if there is none."""
        return crops_of(self._cropper, given)
