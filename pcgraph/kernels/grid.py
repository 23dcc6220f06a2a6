"""The cell of a regular grid that each point falls in."""

import numpy as np
from numpy import ndarray

from pcgraph.kernels import threads
from pcgraph.kernels.jit import kernel
from pcgraph.kernels.memory import empty


@kernel
def _number_cells(
    points: ndarray, start: ndarray, size: ndarray, strides: ndarray, out: ndarray
) -> None:
    for row in range(len(points)):
        cell = 0
        for axis in range(len(size)):
            cell += np.int64((points[row, axis] - start[axis]) / size[axis]) * strides[axis]
        out[row] = cell


def number_cells(points: ndarray, start: ndarray, size: ndarray, strides: ndarray) -> ndarray:
    out = empty((len(points),), np.int64)
    threads.run(
        lambda low, high: _number_cells(points[low:high], start, size, strides, out[low:high]),
        threads.even_ranges(len(points), threads.thread_count(points.size * 4)),
    )
    return out
