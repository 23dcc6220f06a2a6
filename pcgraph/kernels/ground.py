"""Votes on which cells of a height map are raised, and planes through those that are not."""

import numpy as np
from numpy import ndarray

from pcgraph.kernels.jit import inline, kernel

# Columns of the votes: rays whose first step goes down, or up; those that go down nearby; and
# lines on which the cell is a hole in an otherwise even surface.
DOWN, UP, NEAR_DOWN, HOLE = range(4)

# All in cells. A step over `_LOW` counts within `_CLOSE` of it; one over `_HIGH` within `_FAR`.
_LOW, _HIGH = 0.4, 2.0
_CLOSE, _NEAR, _FAR = 4.0, 25.0, 300.0
_GRADE = 0.15  # The slope that ground may have across a gap, whatever its slope on either side.


@inline
def _slope(line: ndarray, along: ndarray, z: ndarray, at: int) -> float:
    """From `at` to the next cell on its line; NaN if there is none."""
    if at < 0 or at + 1 >= len(z) or line[at] != line[at + 1]:
        return np.nan
    return (z[at + 1] - z[at]) / (along[at + 1] - along[at])


@inline
def _step(line: ndarray, along: ndarray, z: ndarray, start: int, stop: int) -> float:
    """The part of the rise from `start` to `stop` that the slope on both sides does not explain."""
    rise, gap = z[stop] - z[start], along[stop] - along[start]
    before, after = _slope(line, along, z, start - 1), _slope(line, along, z, stop)
    before, after = after if np.isnan(before) else before, before if np.isnan(after) else after
    sign, trend = np.sign(rise), 0.0
    if before * sign > 0 and after * sign > 0:
        trend = min(abs(before), abs(after), 1.5)
    return sign * max(abs(rise) - (trend + _GRADE) * gap, 0.0)


@kernel
def vote(
    cells: ndarray, line: ndarray, along: ndarray, z: ndarray, steps: ndarray, votes: ndarray
) -> None:
    """Look both ways along parallel lines. All arrays but `votes` run by line and place."""
    count = len(cells)
    for at in range(count - 1):
        steps[at] = _step(line, along, z, at, at + 1) if line[at] == line[at + 1] else np.nan
    for at in range(1, count - 1):
        if steps[at - 1] < -_LOW and steps[at] > _LOW:
            votes[cells[at], HOLE] += abs(_step(line, along, z, at - 1, at + 1)) < _LOW
    for direction in (1, -1):
        low = high = 0.0  # The last step of either size that was passed, and where it ended.
        low_at = high_at = 0.0
        for number in range(1, count):
            at = number if direction > 0 else count - 1 - number
            rise = steps[at - 1] if direction > 0 else -steps[at]
            if np.isnan(rise):
                low = high = 0.0
            if abs(rise) > _LOW:
                low, low_at = rise, along[at]
            if abs(rise) > _HIGH:
                high, high_at = rise, along[at]
            seen, distance = low, abs(along[at] - low_at)
            if distance > _CLOSE:
                seen, distance = high, abs(along[at] - high_at)
            if distance < _FAR:
                votes[cells[at], DOWN] += seen > 0
                votes[cells[at], UP] += seen < 0
                votes[cells[at], NEAR_DOWN] += seen > 0 and distance < _NEAR


@kernel
def fit_planes(centres: ndarray, seeds: ndarray, nearest: ndarray, planes: ndarray) -> None:
    """For each centre, the height there and the two slopes of a plane through its nearest seeds."""
    for row in range(len(centres)):
        total = x = y = z = xx = xy = yy = xz = yz = 0.0
        for seed in nearest[row]:
            dx, dy = seeds[seed, 0] - centres[row, 0], seeds[seed, 1] - centres[row, 1]
            dz, weight = seeds[seed, 2] - centres[row, 2], 1 / (0.5 + dx * dx + dy * dy)
            total, x, y, z = total + weight, x + weight * dx, y + weight * dy, z + weight * dz
            xx, xy, yy = xx + weight * dx * dx, xy + weight * dx * dy, yy + weight * dy * dy
            xz, yz = xz + weight * dx * dz, yz + weight * dy * dz
        x, y, z = x / total, y / total, z / total
        # Far from its seeds, as under a roof, a plane's slope is trusted less.
        damping = 0.02 + 0.02 * (x * x + y * y)
        xx, yy, xy = xx / total - x * x + damping, yy / total - y * y + damping, xy / total - x * y
        xz, yz, determinant = xz / total - x * z, yz / total - y * z, xx * yy - xy * xy
        slope_x, slope_y = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
        planes[row, 0] = centres[row, 2] + z - slope_x * x - slope_y * y
        planes[row, 1], planes[row, 2] = slope_x, slope_y
