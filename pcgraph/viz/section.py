"""A vertical slice of a scene, as a still picture shows it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from pcgraph.errors import InputError
from pcgraph.viz.colouring import Colouring
from pcgraph.viz.placing import Placed

_USUAL_SPACINGS, _MOST_POINTS = 6, 60_000


def _ends(placed: Placed, given: Sequence[float] | None, width: float) -> tuple[complex, complex]:
    if given is None:
        west, east = placed.bounds[:, 0]
        return complex(west), complex(max(east, west + width))
    if len(given) != 4 or not np.isfinite(given).all() or tuple(given[:2]) == tuple(given[2:]):
        raise InputError("a section takes two different places: X1 Y1 X2 Y2")
    xyz = np.c_[np.reshape(given, (2, 2)), placed.origin[[2, 2]]]
    start, end = placed.in_metres(xyz)[:, :2] @ [1, 1j]
    return start, end


class Section(NamedTuple):
    """Its ends are seen from above, as complex numbers in the metres of `Placed`."""

    start: complex
    end: complex
    width: float
    rows: np.ndarray  # The points in it, farthest from the viewer first.
    along: np.ndarray  # How far each is from `start`.

    @classmethod
    def of(cls, placed: Placed, ends: Sequence[float] | None, width: float | None) -> "Section":
        """By default it runs from west to east, through the middle of the points."""
        width = float(f"{_USUAL_SPACINGS * placed.spacing:.1g}") if width is None else width
        if not width > 0:
            raise InputError(f"a section's width must be above 0, not {width}")
        (start, end), xyz = _ends(placed, ends, width), placed.xyz
        length = abs(end - start)
        turned = (xyz[:, 0] + 1j * xyz[:, 1] - start) * length / (end - start)
        is_near = np.abs(turned.imag) <= width / 2
        rows = np.flatnonzero(is_near & (turned.real >= 0) & (turned.real <= length))
        if ends is not None and len(rows) == 0:
            raise InputError("the section meets no point: give its ends in the file's coordinates")
        rows = rows[np.argsort(-turned.imag[rows])][:: 1 + len(rows) // _MOST_POINTS]
        return cls(start, end, width, rows, turned.real[rows])

    def draw(self, axes: Axes, placed: Placed, colouring: Colouring) -> None:
        (low, high), z = placed.bounds[:, 2], placed.xyz[self.rows, 2]
        shown = (z >= low) & (z <= high)
        heights = z[shown] + placed.origin @ placed.to_metres[:, 2]
        colours = colouring.palette[colouring.shades[self.rows[shown]]]
        axes.scatter(self.along[shown], heights, 3, colours, linewidths=0)
        axes.set_xlim(0, abs(self.end - self.start))
        axes.set_xlabel(f"metres along the dashed line, {self.width:g} m wide")
        axes.set_ylabel("height in metres")
        axes.spines[["top", "right"]].set_visible(False)
