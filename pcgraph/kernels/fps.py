"""Exact farthest-point sampling. A kd-tree skips the points that a new sample cannot affect."""

from typing import Any

import numpy as np
from numpy import ndarray

from pcgraph.kernels import threads, tree
from pcgraph.kernels.jit import inline, kernel
from pcgraph.kernels.memory import empty
from pcgraph.kernels.segments import offsets
from pcgraph.kernels.simd import (
    LANES,
    Vector,
    fma,
    full,
    item,
    lane_ids,
    lane_max,
    lane_min,
    load,
    maximum,
    minimum,
    store,
    where,
)
from pcgraph.kernels.tree import CHILD, MIN_AXES, START, STOP, Clouds, Forest

_LEAF_SIZE = 256
# Up to this size, one sweep over the whole cloud is quicker than a walk.
_LARGEST_SINGLE_LEAF = 2048 if LANES == 16 else _LEAF_SIZE
_CHOSEN = -1.0  # Below every distance, so that a point is never chosen twice.


@inline
def _lowered(
    forest: Forest, gaps: ndarray, at: int, count: int, sample: int, xyz: Any, axes: int
) -> Vector:
    """Lower these points' squared distances to the samples, and return them."""
    coordinates = forest.coordinates
    stride = coordinates.shape[1]
    dx, dy = load(coordinates, at, count) - xyz[0], load(coordinates, stride + at, count) - xyz[1]
    dz = load(coordinates, 2 * stride + at, count) - xyz[2]
    distance = fma(dz, dz, fma(dy, dy, dx * dx))
    for axis in range(MIN_AXES, axes):
        gap = load(coordinates, axis * stride + at, count) - coordinates[axis, sample]
        distance = fma(gap, gap, distance)
    distance = minimum(distance, load(gaps, at, count))
    store(gaps, at, count, distance)
    return distance


@inline
def _sweep(forest: Forest, gaps: ndarray, start: int, stop: int, sample: int) -> tuple[float, int]:
    """Bring a leaf's gaps up to date; return the largest and its position."""
    coordinates = forest.coordinates
    xyz = coordinates[0, sample], coordinates[1, sample], coordinates[2, sample]
    best, best_at = full(gaps, _CHOSEN), full(forest.ids, start)
    # The usual case has a loop of its own, with no masks and no further axes.
    rest = stop - (stop - start) % LANES if len(coordinates) == MIN_AXES else start
    for at in range(start, rest, LANES):
        distance = _lowered(forest, gaps, at, LANES, sample, xyz, MIN_AXES)
        best, best_at = maximum(distance, best), where(distance > best, at, best_at)
    for at in range(rest, stop, LANES):
        distance = _lowered(forest, gaps, at, stop - at, sample, xyz, len(coordinates))
        distance = where(lane_ids() < stop - at, distance, _CHOSEN)
        best, best_at = maximum(distance, best), where(distance > best, at, best_at)
    largest = lane_max(best)
    return largest, lane_min(where(best == largest, best_at + lane_ids(), stop))


@inline
def _box_distance(forest: Forest, node: int, sample: int) -> float:
    boxes = forest.boxes
    zero = total = boxes.dtype.type(0)
    for axis in range(boxes.shape[2]):
        value = forest.coordinates[axis, sample]
        gap = max(boxes[node, 0, axis] - value, value - boxes[node, 1, axis], zero)
        total += gap * gap
    return total * boxes.dtype.type(0.9999)  # Rounded otherwise than a sweep, so err low.


@kernel
def _sample_farthest(
    forest: Forest,
    starts: ndarray,
    out_ptr: ndarray,
    out: ndarray,
    scratch: tuple[ndarray, ndarray, ndarray, ndarray],
    first: int,
    last: int,
) -> None:
    gaps, farthest, farthest_at, visited = scratch
    nodes, ids = forest.nodes, forest.ids
    for cloud in range(first, last):
        root, sample = 2 * forest.ptr[cloud], np.int64(0)
        for at in range(forest.ptr[cloud], forest.ptr[cloud + 1]):
            gaps[at] = np.inf
            if ids[at] == starts[cloud]:
                sample = at
        for slot in range(out_ptr[cloud], out_ptr[cloud + 1]):
            out[slot], gaps[sample] = ids[sample], _CHOSEN
            visited[root], done, end = root, root, root + 1
            while done < end:
                node = item(visited, done)
                done += 1
                child = nodes[node, CHILD]
                if not child:
                    start, stop = np.int64(nodes[node, START]), np.int64(nodes[node, STOP])
                    farthest[node], farthest_at[node] = _sweep(forest, gaps, start, stop, sample)
                    continue
                for side in range(child, child + 2):
                    holds = (nodes[side, START] <= sample) & (sample < nodes[side, STOP])
                    is_first = slot == out_ptr[cloud]
                    visited[end] = side
                    end += is_first | holds | (_box_distance(forest, side, sample) < farthest[side])
            for done in range(end - 1, root - 1, -1):  # Children before their parents.
                node = item(visited, done)
                child = nodes[node, CHILD]
                if child:
                    left, right = farthest[child], farthest[child + 1]
                    child += right > left
                    if left == right:
                        child += ids[farthest_at[child + 1]] < ids[farthest_at[child]]
                    farthest[node], farthest_at[node] = farthest[child], farthest_at[child]
            sample = np.int64(farthest_at[root])


def farthest_points(clouds: Clouds, counts: ndarray, first_rows: ndarray) -> ndarray:
    """`counts[c]` ids from each cloud, beginning with the point `first_rows[c]`."""
    sizes, dtype, total = np.diff(clouds.ptr), clouds.points.dtype, len(clouds.order)
    largest = int(sizes.max(initial=0))
    forest = tree.build(clouds, largest if largest <= _LARGEST_SINGLE_LEAF else _LEAF_SIZE)
    out_ptr = offsets(counts)
    out = np.empty(out_ptr[-1], np.int64)
    per_node = empty((2 * total,), dtype), empty((2 * total,), np.int32)
    scratch = empty((total,), dtype), *per_node, empty((2 * total,), np.int64)
    threads.run(
        lambda first, last: _sample_farthest(
            forest, first_rows, out_ptr, out, scratch, first, last
        ),
        threads.balanced_ranges(clouds.ptr, threads.thread_count(len(out) * largest)),
    )
    return out
