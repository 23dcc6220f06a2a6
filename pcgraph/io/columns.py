"""What a table's columns are: by its header, by the user's word, or by their values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pcgraph.io.cloud import PointCloud
from pcgraph.io.fields import COLOUR, NORMAL, plain, standard_name

# Names for the columns in their order, as a list or as "x,y,z,intensity". `_` skips one.
Columns = str | Sequence[str] | None

_DEGREES = ("longitude", "lon", "long", "lng"), ("latitude", "lat")
_AXES = (
    ("x", "easting", "east", "xcoord", "posx", "pointx", "e", "positionx", "points0", *_DEGREES[0]),
    (
        "y",
        "northing",
        "north",
        "ycoord",
        "posy",
        "pointy",
        "n",
        "positiony",
        "points1",
        *_DEGREES[1],
    ),
    (
        "z",
        "elevation",
        "height",
        "altitude",
        "zcoord",
        "posz",
        "pointz",
        "positionz",
        "points2",
        "elev",
        "alt",
        "h",
    ),
)
NAME_THEM = "Name the columns in their order with --columns, such as --columns id,x,y,z"


def axes_among(names: Sequence[str]) -> list[str] | None:
    """Which of these names are x, y and z, if all three are there."""
    by_plain_name = {plain(name): name for name in reversed(names)}
    found = [
        next((by_plain_name[s] for s in spellings if s in by_plain_name), "") for spellings in _AXES
    ]
    return found if all(found) else None


def is_axis(name: str) -> bool:
    return any(plain(name) in spellings for spellings in _AXES)


def is_known(name: str) -> bool:
    return is_axis(name) or standard_name(name) is not None


def listed(columns: Columns) -> list[str]:
    return columns.replace(",", " ").split() if isinstance(columns, str) else list(columns or ())


def _is_colour(triple: Sequence[np.ndarray]) -> bool:
    return all(((c % 1 == 0) & (c >= 0) & (c <= 255)).all() for c in triple)


def _is_normal(triple: Sequence[np.ndarray]) -> bool:
    lengths = np.sqrt(sum(np.square(c, dtype=np.float64) for c in triple))
    return bool(np.mean(np.abs(lengths - 1) < 0.02) > 0.9)


def _guessed(values: Sequence[np.ndarray], is_pts: bool) -> list[str]:
    """x, y and z come first. A further column is named only if it can hardly be anything else."""
    first = values[0]
    is_counter = first.dtype.kind not in "iuf" or (
        len(first) > 2 and (first % 1 == 0).all() and (np.diff(first) > 0).all()
    )
    if len(values) > 3 and is_counter:
        raise ValueError(f"it has no header, and its first column looks like an id. {NAME_THEM}")
    names = [*"xyz", *(f"column_{number + 1}" for number in range(3, len(values)))]
    free = [n for n in range(3, len(values)) if values[n].dtype.kind in "iuf" and len(first)]
    if is_pts and len(values) in (4, 7, 10):
        names[3], free = "intensity", free[1:]
    for group, fits in ((NORMAL, _is_normal), (COLOUR, _is_colour)):
        starts = [n for n in free if {n + 1, n + 2} <= set(free) and fits(values[n : n + 3])]
        if len(starts) == 1:
            names[starts[0] : starts[0] + 3] = group
            free = [n for n in free if not 0 <= n - starts[0] < 3]
    return names


def named(values: Sequence[np.ndarray], names: Sequence[str], is_pts: bool = False) -> list[str]:
    """A name for each column. `names` is empty where neither a header nor the user gives them."""
    if len(values) < 3:
        raise ValueError(f"it has {len(values)} columns, and points need x, y and z")
    if names and len(names) != len(values):
        raise ValueError(
            f"it has {len(values)} columns, but {len(names)} are named: {', '.join(names)}"
        )
    return [name or f"column_{n + 1}" for n, name in enumerate(names)] or _guessed(values, is_pts)


def cloud_from(
    values: Sequence[np.ndarray], names: Sequence[str], records: Any = None
) -> PointCloud:
    names = named(values, names)
    if repeated := [name for name in names if name != "_" and names.count(name) > 1]:
        raise ValueError(f"two columns are named {repeated[0]}. {NAME_THEM}")
    axes = axes_among(names)
    if axes is None:
        raise ValueError(f"none of its columns is x, y or z: {', '.join(names)}. {NAME_THEM}")
    table = {name: column for name, column in zip(names, values, strict=True) if name != "_"}
    for axis in (axis for axis in axes if table[axis].dtype.kind not in "iuf" and len(table[axis])):
        word = next((cell for cell in table[axis].astype(str) if not is_number(cell or "0")), "")
        raise ValueError(f"its column {axis} holds {str(word)!r}, which is not a number")
    xyz = np.stack([table.pop(axis) for axis in axes], axis=1)
    crs = "EPSG:4326" if plain(axes[0]) in _DEGREES[0] else None
    return PointCloud(xyz, table, crs=crs, records=records)


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
