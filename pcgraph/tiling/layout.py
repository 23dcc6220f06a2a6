"""Tiles that hold similar numbers of points, however those are spread."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pcgraph.errors import InputError

# The share of a tile meant for its own points, and the least before its margin is thinned.
_USUAL_CORE, _LEAST_CORE = 0.72, 0.4


class Box(NamedTuple):
    """From `low` up to but not including `high`, seen from above. Outer edges are infinite."""

    low: np.ndarray
    high: np.ndarray

    def holds(self, xy: np.ndarray, margin: np.ndarray | float = 0) -> np.ndarray:
        low, high = self.low - margin, self.high + margin
        return (
            (xy[:, 0] >= low[0])
            & (xy[:, 0] < high[0])
            & (xy[:, 1] >= low[1])
            & (xy[:, 1] < high[1])
        )


class Leaf(NamedTuple):
    number: int
    box: Box
    margin_share: float  # Of the points in its margin, how many it has room for.


class _Cut(NamedTuple):
    axis: int
    at: float
    below: "_Cut | Leaf"
    above: "_Cut | Leaf"


class Layout:
    """A kd-tree over a sample, so that a far outlier only joins the nearest tile.

    Each of `xy` stands for `weight` points, and a tile with its margin holds about `most`.
    """

    def __init__(self, xy: np.ndarray, weight: float, margin: np.ndarray, most: int) -> None:
        self.margin, self.leaves = margin, list[Leaf]()
        self._root = self._split(
            xy, Box(np.full(2, -math.inf), np.full(2, math.inf)), most / weight
        )

    def _split(self, xy: np.ndarray, box: Box, room: float) -> _Cut | Leaf:
        xy = xy[box.holds(xy, self.margin)]
        own = xy[box.holds(xy)]
        if len(xy) <= room or len(own) <= _LEAST_CORE * room:
            share = min(1, (room - len(own)) / max(1, len(xy) - len(own)))
            self.leaves.append(Leaf(len(self.leaves), box, share))
            return self.leaves[-1]
        parts = max(2, math.ceil(len(own) / (_USUAL_CORE * room)))
        spans = np.ptp(np.quantile(own, [0.02, 0.98], axis=0), axis=0)
        if not spans.any():
            raise InputError("more points than fit in memory stand on one spot; raise --memory")
        axis = int((spans / self.margin).argmax())
        at = float(np.quantile(own[:, axis], parts // 2 / parts))
        at = max(at, np.nextafter(own[:, axis].min(), math.inf))
        is_axis = np.arange(2) == axis
        below, above = (
            Box(box.low, np.where(is_axis, at, box.high)),
            Box(np.where(is_axis, at, box.low), box.high),
        )
        return _Cut(axis, at, self._split(xy, below, room), self._split(xy, above, room))

    def assign(self, xy: np.ndarray) -> Iterator[tuple[Leaf, np.ndarray]]:
        """Each tile that some of these points lie in or near, with those points' rows."""
        waiting, axes = [(self._root, np.arange(len(xy)))], np.ascontiguousarray(xy.T)
        while waiting:
            node, rows = waiting.pop()
            if isinstance(node, Leaf):
                yield node, rows
                continue
            along, margin = axes[node.axis].take(rows), self.margin[node.axis]
            sides = (
                (node.below, rows[along < node.at + margin]),
                (node.above, rows[along >= node.at - margin]),
            )
            waiting += [side for side in sides if len(side[1])]
