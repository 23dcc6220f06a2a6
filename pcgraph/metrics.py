"""Scores from one confusion matrix, whose rows are the truth and columns the prediction."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def scores(confusion: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """Shares from 0 to 1. Means leave out the classes that are neither present nor predicted.

    One more column than rows holds the predictions that are none of the classes.
    """
    hits, present, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)[: len(names)]
    union = present + predicted - hits

    def mean(parts: np.ndarray, wholes: np.ndarray) -> float:
        return float(np.mean(parts[wholes > 0] / wholes[wholes > 0])) if wholes.any() else 0.0

    return {
        "accuracy": float(hits.sum() / max(present.sum(), 1)),
        "class_accuracy": mean(hits, present),
        "miou": mean(hits, union),
        "count": int(present.sum()),
        "classes": list(names),
        "iou": {n: float(h / u) if u else None for n, h, u in zip(names, hits, union, strict=True)},
        "confusion": confusion.tolist(),
    }


def oracle(histograms: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """The scores of giving each group its commonest label; `histograms` is `[group, class]`."""
    confusion = np.zeros((len(names), len(names)), np.int64)
    np.add.at(confusion.T, histograms.argmax(1), histograms)
    return scores(confusion, names)
