"""Scores from one confusion matrix, whose rows are the truth and columns the prediction."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def scores(confusion: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """Shares from 0 to 1. Means leave out the classes that are neither present nor predicted.

    One more column than rows holds the predictions that are none of the classes.
    """
    hits, present, predicted = (
        confusion.diagonal(),
        confusion.sum(1),
        confusion.sum(0)[: len(names)],
    )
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


def histograms(labels: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    """`[group, count]`: each group's points of each class. Either may be -1 for none."""
    known, groups = (labels >= 0) & (classes >= 0), int(labels.max(initial=-1)) + 1
    cells = labels[known].astype(np.int64) * count + classes[known]
    return np.bincount(cells, minlength=groups * count).reshape(groups, count)


def oracle(counts: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """The scores of giving each group its commonest label, from its `histograms`."""
    confusion = np.zeros((len(names), len(names)), np.int64)
    np.add.at(confusion.T, counts.argmax(1), counts)
    return scores(confusion, names)


def describe(found: dict[str, Any]) -> str:
    """The result of `scores` as lines of text, in percent."""
    width = max(len(name) for name in [*found["classes"], "class"])
    lines = [f"{'class':<{width}}    IoU        count"]
    for (name, iou), row in zip(found["iou"].items(), found["confusion"], strict=True):
        lines.append(
            f"{name:<{width}} {'-' if iou is None else f'{100 * iou:.1f}':>6} {sum(row):>12,}"
        )
    summary = "accuracy {:.1f}, mean class accuracy {:.1f}, mIoU {:.1f}, over {:,}".format(
        *(100 * found[name] for name in ("accuracy", "class_accuracy", "miou")), found["count"]
    )
    return "\n".join([*lines, summary])
