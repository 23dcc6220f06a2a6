"""Choosing parts of a scene as seen from above, or of an object in space."""

import functools
from collections.abc import Iterator

import numpy as np

_RUN = 256


class CropIndex:
    """Finds the points around a place; quickly, if near points are near in order."""

    def __init__(self, pos: np.ndarray, axes: int = 2) -> None:
        self.xy = pos[:, :axes]
        starts = np.arange(0, len(pos), _RUN)
        self._lows = np.minimum.reduceat(self.xy, starts) if len(pos) else self.xy
        self._highs = np.maximum.reduceat(self.xy, starts) if len(pos) else self.xy

    @classmethod
    def compact_order(cls, pos: np.ndarray) -> np.ndarray:
        """An order in which points that are near in space are near."""
        return np.concatenate(list(cls(pos, pos.shape[1]).cores(_RUN // 4)))

    def bounds(self, rows: np.ndarray) -> np.ndarray:
        """`[2, axes]`: the lowest and the highest corner."""
        return np.array([(own.min(), own.max()) for own in (x[rows] for x in self.xy.T)]).T

    def beside(self, core: np.ndarray, width: float) -> np.ndarray:
        """The rows in the bounding box of `core`, widened by `width` of their spacings."""
        low, high = self.bounds(core).astype(float)
        reach = width * (np.prod(high - low) / len(core)) ** (1 / len(low))
        sides = zip(self.xy.T, low - reach, high + reach, strict=True)
        return np.flatnonzero(np.all([(x >= least) & (x <= most) for x, least, most in sides], 0))

    def around(self, core: np.ndarray, count: int) -> np.ndarray:
        """The rows `core`, and the nearest to their bounding box to make up `count`; in order."""
        if count >= len(self.xy):
            return np.arange(len(self.xy))
        low, high = self.bounds(core)

        def gaps(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
            apart = (
                np.maximum(np.maximum(low[a] - highs[:, a], lows[:, a] - high[a]), 0)
                for a in range(len(low))
            )
            return functools.reduce(np.hypot, apart)

        to_runs = gaps(self._lows, self._highs)
        enough = min(len(to_runs) - 1, 2 * count // _RUN + 8)
        runs = np.flatnonzero(to_runs <= np.partition(to_runs, enough)[enough])
        rows = (runs[:, None] * _RUN + np.arange(_RUN)).ravel()
        rows = rows[rows < len(self.xy)]
        near = self.xy[rows]
        distances = gaps(near, near)
        distances[rows.searchsorted(core)] = -1
        return rows[np.sort(np.argpartition(distances, count - 1)[:count])]

    def cores(self, most: int, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Cut these rows, or else all, into compact sets of at most `most`."""
        rows = np.arange(len(self.xy)) if rows is None else rows
        waiting = [rows] if len(rows) else []
        while waiting:
            rows = waiting.pop()
            if len(rows) <= most:
                yield np.sort(rows)
                continue
            along = max((self.xy[rows, axis] for axis in range(self.xy.shape[1])), key=np.ptp)
            parts = -(-len(rows) // most)
            cut = len(rows) * (parts // 2) // parts
            waiting += np.split(rows[np.argpartition(along, cut)], [cut])
