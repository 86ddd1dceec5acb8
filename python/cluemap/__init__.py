"""Face anti-spoofing: score photos with a trained model, and start and follow the runs that train one.

import cluemap

model = cluemap.load("MODEL")
model.predict("photo.jpg")["files"][0]["decision"]
"""

from ._crops import Crop, Cropper
from ._dataset import Dataset
from ._inputs import Input
from ._model import Finding, Model, Prediction, Predictions, load
from ._native import VERSION, Refusal
from ._rates import error_rates, threshold
from ._run import Run, train

__version__ = VERSION
__all__ = [
    "Crop",
    "Cropper",
    "Dataset",
    "Finding",
    "Input",
    "Model",
    "Prediction",
    "Predictions",
    "Refusal",
    "Run",
    "error_rates",
    "load",
    "threshold",
    "train",
]
