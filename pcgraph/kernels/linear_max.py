"""The maximum of `rows @ weight.T` over each run of rows, without storing the product."""

import numpy as np
from numpy import ndarray

from pcgraph.kernels import threads
from pcgraph.kernels.edge_reduce import add_to
from pcgraph.kernels.jit import inline, kernel
from pcgraph.kernels.matmul import BLOCK_ROWS, PANEL, multiply_panel, pack
from pcgraph.kernels.memory import empty
from pcgraph.kernels.simd import LANES, Vector, full, item, load, maximum, store, where


@inline
def _contest(best: Vector, winner: Vector, value: Vector, entry: int) -> tuple[Vector, Vector]:
    """The larger value and its entry. NaN wins and stays, as in torch's max."""
    larger = where(value != value, value, maximum(value, best))  # noqa: PLR0124
    return larger, where(value > best, entry, winner)


@kernel
def _linear_max(
    rows: ndarray,
    panels: ndarray,
    ptr: ndarray,
    results: tuple[ndarray, ndarray],
    products: ndarray,
    first: int,
    last: int,
) -> None:
    out, winners = results
    depth, width = rows.shape[1], out.shape[1]
    for centre in range(first, last):
        if ptr[centre] == ptr[centre + 1]:
            out[centre], winners[centre] = 0, -1
    for low in range(ptr[first], ptr[last], BLOCK_ROWS):
        high = min(low + BLOCK_ROWS, ptr[last])
        while ptr[first + 1] <= low:
            first += 1
        for channel in range(0, width, LANES):
            if channel % PANEL == 0:
                layout, shape = (low * depth, depth, 1), (high - low, depth, PANEL)
                panel = panels[channel // PANEL]
                multiply_panel(rows, layout, panel, products, (0, PANEL), shape, False)
            centre, count = first, width - channel
            while ptr[centre] < high:
                start, stop = max(ptr[centre], low), min(ptr[centre + 1], high)
                at = centre * width + channel
                best, winner = full(out, -np.inf), full(winners, start)
                if ptr[centre] < low:
                    best, winner = load(out, at, count), load(winners, at, count)
                for row in range(start, stop):
                    value = load(products, (row - low) * PANEL + channel % PANEL, LANES)
                    best, winner = _contest(best, winner, value, row)
                if start < stop:
                    store(out, at, count, best)
                    store(winners, at, count, winner)
                centre += 1


def linear_max(rows: ndarray, weight: ndarray, ptr: ndarray) -> tuple[ndarray, ndarray]:
    """The maxima (0 for an empty run) and the rows that gave them (-1 there)."""
    shape, panels = (len(ptr) - 1, len(weight)), pack(weight.T)
    results = empty(shape, rows.dtype), empty(shape, np.int32)

    def part(first: int, last: int) -> None:
        _linear_max(rows, panels, ptr, results, empty((BLOCK_ROWS, PANEL), rows.dtype), first, last)

    parts = threads.thread_count(rows.size * len(weight) // 8)
    threads.run(part, threads.balanced_ranges(ptr, parts))
    return results


@kernel
def _linear_max_gradients(
    rows: ndarray,
    weight: ndarray,
    winners: ndarray,
    grad: ndarray,
    results: tuple[ndarray, ndarray],
    first: int,
    last: int,
) -> None:
    of_rows, of_weight = results
    width, depth = weight.shape
    for centre in range(first, last):
        for channel in range(width):
            row, factor = item(winners, centre * width + channel), grad[centre, channel]
            if row < 0:
                break
            for inner in range(0, depth, LANES):
                count, row_at, weight_at = (
                    depth - inner,
                    row * depth + inner,
                    channel * depth + inner,
                )
                add_to(of_rows, row_at, count, load(weight, weight_at, count) * factor)
                add_to(of_weight, weight_at, count, load(rows, row_at, count) * factor)


def gradients(
    rows: ndarray, weight: ndarray, winners: ndarray, grad: ndarray, of_rows: ndarray
) -> ndarray:
    """Return the gradient of `weight`, and add that of `rows` to `of_rows`."""

    def part(first: int, last: int) -> ndarray:
        of_weight = empty(weight.shape, weight.dtype)
        of_weight.fill(0)
        _linear_max_gradients(rows, weight, winners, grad, (of_rows, of_weight), first, last)
        return of_weight

    parts = threads.thread_count(grad.size * weight.shape[1])
    return np.sum(threads.run(part, threads.even_ranges(len(grad), parts)), axis=0)
