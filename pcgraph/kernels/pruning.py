"""Averaging points in voxels, in integers so that the points' order cannot change the result."""

import numpy as np
from numpy import ndarray

from pcgraph.kernels.jit import inline, kernel

SUBSTEP_BITS = 10  # A voxel's side has this many bits of fixed-point position.
AXIS_BITS = 21


@kernel
def quantise(xyz: ndarray, origin: ndarray, voxel: float, steps: ndarray) -> None:
    """`steps` is `[3, N]`. The odd offset keeps decimal coordinates off the boundaries."""
    scale = (1 << SUBSTEP_BITS) / voxel
    for row in range(len(xyz)):
        for axis in range(3):
            steps[axis, row] = np.floor((xyz[row, axis] - origin[axis]) * scale + 0.3183098861)


@inline
def _spread(value: int) -> int:
    """Put a zero bit before each bit."""
    value = (value | value << 16) & 0x0000FFFF0000FFFF
    value = (value | value << 8) & 0x00FF00FF00FF00FF
    value = (value | value << 4) & 0x0F0F0F0F0F0F0F0F
    value = (value | value << 2) & 0x3333333333333333
    return (value | value << 1) & 0x5555555555555555


@kernel
def number_voxels(x: ndarray, y: ndarray, z: ndarray, keys: ndarray) -> None:
    """Keys that run up each column, and from column to column along a Z-order curve."""
    for row in range(len(keys)):
        keys[row] = (_spread(x[row]) << 1 | _spread(y[row])) << AXIS_BITS | z[row]


@kernel
def average(
    keys: ndarray, order: ndarray, steps: ndarray, voxel: float, pos: ndarray, owner: ndarray
) -> int:
    """Fill the first rows of `pos` and each point's `owner`; return the number of voxels."""
    count = members = x = y = z = 0
    for place in range(len(order)):
        row = np.uint64(order[place])
        owner[row], members = count, members + 1
        x, y, z = x + steps[0, row], y + steps[1, row], z + steps[2, row]
        if place + 1 == len(order) or keys[np.uint64(order[place + 1])] != keys[row]:
            unit = voxel / (members << SUBSTEP_BITS)
            pos[count, 0], pos[count, 1], pos[count, 2] = x * unit, y * unit, z * unit
            count, members, x, y, z = count + 1, 0, 0, 0, 0
    return count


@kernel
def near_others(
    pos: ndarray, nearest: ndarray, limit: float, table: ndarray, lengths: ndarray
) -> None:
    """Copy each point's neighbours after itself, with their distances, as far as `limit`."""
    for row in range(len(table)):
        for slot in range(table.shape[1]):
            other = np.uint32(nearest[row, slot + 1] if slot + 1 < nearest.shape[1] else row)
            dx, dy = pos[other, 0] - pos[row, 0], pos[other, 1] - pos[row, 1]
            dz = pos[other, 2] - pos[row, 2]
            length = np.sqrt(dx * dx + dy * dy + dz * dz)
            table[row, slot] = other if length < limit else np.uint32(row)
            lengths[row, slot] = length if length < limit else 0
