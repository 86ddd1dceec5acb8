"""Error rates, as `cluemap eval --scores` computes them. Label 0 is live, 1 is spoof, and higher scores mean spoof."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._native import Refusal


def checked(scores: ArrayLike, labels: ArrayLike) -> tuple[list[float], list[int]]:
    scores, labels = np.asarray(scores, np.float64), np.asarray(labels)
    if scores.ndim != 1 or labels.shape != scores.shape:
        raise Refusal(f"give one score for each label; their shapes are {scores.shape} and {labels.shape}")
    if not np.isin(labels, [0, 1]).all():
        raise Refusal("every label must be 0 (live) or 1 (spoof)")
    return scores.tolist(), labels.astype(np.uint8).tolist()


def threshold(scores: ArrayLike, labels: ArrayLike, *, bpcer: float | None = None, apcer: float | None = None) -> float:
    """The equal-error point of dev scores, or the point of a given BPCER or APCER."""
    if bpcer is not None and apcer is not None:
        raise Refusal("one threshold cannot aim for both bpcer and apcer; keep one")
    return _native.threshold(*checked(scores, labels), bpcer, apcer)


def error_rates(
    scores: ArrayLike,
    labels: ArrayLike,
    threshold: float,
    *,
    subjects: Iterable[object] = (),
    attacks: Iterable[object] = (),
) -> dict[str, Any]:
    """APCER, BPCER, ACER, EER, AUC and more, as fractions.

    Without each sample's subject, the intervals take all samples for independent, and may be far too narrow.
    """
    values, classes = checked(scores, labels)
    groups = [["" if name is None else str(name) for name in names] for names in (subjects, attacks)]
    if any(len(names) not in (0, len(values)) for names in groups):
        raise Refusal("subjects and attacks must have one entry for each score")
    rates: dict[str, Any] = json.loads(_native.error_rates(values, classes, threshold, groups))
    return rates
