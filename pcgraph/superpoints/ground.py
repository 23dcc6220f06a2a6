"""Height above the local ground.

The lowest point of each cell makes a height map. From each cell, eight rays run to the first step
that the slope around it does not explain. A cell from which most steps lead down is on a roof or a
tree, however wide, while a hill has no steps. Such cells are peeled off, and holes in an even
surface (points below the ground) are dropped, until what is left is ground. Only occupied cells
are stored, so a far outlier costs nothing.
"""

from typing import NamedTuple

import numpy as np
import torch

from pcgraph.kernels import ground as kernels
from pcgraph.kernels.ground import DOWN, HOLE, NEAR_DOWN, UP
from pcgraph.ops import neighbors

_DIRECTIONS = (1, 0), (0, 1), (1, 1), (1, -1)
_ROUNDS = 24
_SEEDS = 8


class Heights(NamedTuple):
    above_ground: np.ndarray
    above_lowest: np.ndarray  # The lowest point of the same cell.
    below_highest: np.ndarray


def cell_size(voxel: float) -> float:
    """The side of a cell in the height map, which is also the unit that models see heights in."""
    return min(4 * voxel, 1.0)


def _ground_cells(cells: np.ndarray, z: np.ndarray) -> np.ndarray:
    lines = []
    for dx, dy in _DIRECTIONS:
        line = cells[:, 0] * dy - cells[:, 1] * dx
        along = (cells[:, 0] * dx + cells[:, 1] * dy) / np.hypot(dx, dy)
        order = np.lexsort((along, line))
        lines.append([order, line[order], along[order], z[order]])
    is_ground = np.ones(len(z), bool)
    for _ in range(_ROUNDS):
        votes = np.zeros((len(z), 4), np.int8)
        for arrays in lines:
            kept = np.flatnonzero(is_ground[arrays[0]])
            arrays[:] = [array[kept] for array in arrays]
            kernels.vote(*arrays, np.empty(len(kept)), votes)
        down, up = votes[:, DOWN], votes[:, UP]
        dropped = votes[:, HOLE] >= 3
        # Many holes would make the ground between them look raised, so they go first.
        if dropped.sum() <= 0.002 * len(z):
            dropped |= (down >= 5) | ((down == 4) & (up <= 1))
            dropped |= (votes[:, NEAR_DOWN] >= 3) & (up == 0)  # A roof in a corner of the tile.
        if not dropped.any() or dropped.sum() == is_ground.sum():
            break
        is_ground &= ~dropped
    return is_ground


def _planes(centres: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    flat = (torch.from_numpy(points[:, :2].astype(np.float32)) for points in (seeds, centres))
    nearest = neighbors(*flat, k=_SEEDS).sources.numpy().reshape(len(centres), -1)
    planes = np.empty((len(centres), 3))
    kernels.fit_planes(centres, seeds, nearest, planes)
    return planes


def heights(pos: np.ndarray, cell: float = 1.0, corner: np.ndarray | None = None) -> Heights:
    """Each point's heights, for finite `[N, 3]` with z up. `cell` should be a few point spacings,
    and no larger than the smallest thing that stands on the ground. Cells start at `corner`."""
    if len(pos) == 0:
        return Heights(*np.empty((3, 0), np.float32))
    x, y, z = (pos[:, axis].astype(np.float64) / cell for axis in range(3))
    if corner is not None:
        x, y = x - corner[0] / cell % 1, y - corner[1] / cell % 1
    column, row = (np.floor(values).clip(-(2**30), 2**30).astype(np.int64) for values in (x, y))
    keys = (column << 32) + row
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=keys[order[0]] - 1))
    owner = np.empty(len(pos), np.int64)
    owner[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(pos)))
    low, high = (extreme.reduceat(z[order], starts) for extreme in (np.minimum, np.maximum))
    lowest, at_bottom = np.empty(len(starts), np.int64), np.flatnonzero(z == low[owner])
    lowest[owner[at_bottom]] = at_bottom
    centres = np.stack([x[lowest], y[lowest], low], axis=1)
    is_ground = _ground_cells(np.stack([column[lowest], row[lowest]], axis=1), low)
    base, slope_x, slope_y = _planes(centres, centres[is_ground]).T
    base = base - slope_x * centres[:, 0] - slope_y * centres[:, 1]
    ground = base[owner] + slope_x[owner] * x + slope_y[owner] * y
    found = z - ground, z - low[owner], high[owner] - z
    return Heights(*((height * cell).astype(np.float32) for height in found))
