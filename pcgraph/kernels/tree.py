"""A kd-tree per cloud, in any dimension, for search and farthest-point sampling.

A node is cut at the middle of its widest side. Cuts keep the order of the points on each side, so
ids rise within a leaf and ties can be settled by index without sorting.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pcgraph.kernels import threads
from pcgraph.kernels.jit import inline, kernel
from pcgraph.kernels.memory import empty
from pcgraph.kernels.simd import (
    LANES,
    bits,
    count_bits,
    full,
    lane_ids,
    lane_max,
    lane_min,
    load,
    maximum,
    minimum,
    store,
    store_selected,
    where,
)

# Columns of `Forest.nodes`. The second child follows the first; a leaf's CHILD is 0.
START, STOP, CHILD, AXIS, LOWEST_ID = range(5)
# The first three axes are unrolled in the queries; missing ones are filled with zeros.
MIN_AXES = 3
# A side of a box can be halved once for each binary exponent, and a run of duplicates 31 times.
_HALVINGS = 2200


class Clouds(NamedTuple):
    """Cloud `c` is the rows `order[ptr[c]:ptr[c + 1]]` of `points`, in rising order."""

    points: ndarray
    order: ndarray
    ptr: ndarray


class Forest(NamedTuple):
    """Cloud `c` has the positions `ptr[c]:ptr[c + 1]`, and its root is node `2 * ptr[c]`."""

    ptr: ndarray
    coordinates: ndarray  # [axis, position]
    ids: ndarray  # [position]
    nodes: ndarray  # [node, 5]
    boxes: ndarray  # [node, low and high, axis]


def empty_stack(forest: Forest) -> ndarray:
    """Room for the nodes that wait during a depth-first walk."""
    return np.empty(min(len(forest.ids), _HALVINGS * len(forest.coordinates)) + 2, np.int64)


@inline
def middle(boxes: ndarray, node: int, axis: int) -> float:
    """Where `node` is cut. Points at or below it go to the first child."""
    low, high = boxes[node, 0, axis], boxes[node, 1, axis]
    half = boxes.dtype.type(0.5)
    cut = low * half + high * half
    return cut if low <= cut < high else low


@inline
def _measure(forest: Forest, node: int, start: int, stop: int) -> None:
    coordinates, boxes = forest.coordinates, forest.boxes
    widest, width = 0, 0.0
    for axis in range(len(coordinates)):
        low, high = full(coordinates, np.inf), full(coordinates, -np.inf)
        for at in range(start, stop, LANES):
            inside = lane_ids() < stop - at
            value = load(coordinates, axis * coordinates.shape[1] + at, stop - at)
            low = where(inside, minimum(low, value), low)
            high = where(inside, maximum(high, value), high)
        lowest, highest = lane_min(low), lane_max(high)
        boxes[node, 0, axis], boxes[node, 1, axis] = lowest, highest
        if highest - lowest > width:
            widest, width = axis, highest - lowest
    row = forest.nodes[node]
    row[START], row[STOP], row[CHILD], row[AXIS] = start, stop, 0, widest
    row[LOWEST_ID] = forest.ids[start]


@inline
def _partition(values: ndarray, start: int, stop: int, sides: ndarray, spare: ndarray) -> int:
    """Move the values whose side is 0 in front of the others; return where the others start."""
    # `store_selected` writes whole vectors, so it goes to scratch space and not in place.
    second = stop - start + LANES
    low, high = 0, second
    for at in range(start, stop, LANES):
        value, inside = load(values, at, stop - at), lane_ids() < stop - at
        above = load(sides, at - start, LANES) > 0
        store_selected(spare, low, inside & ~above, value)
        store_selected(spare, high, inside & above, value)
        low += count_bits(bits(inside & ~above))
        high += count_bits(bits(inside & above))
    for at in range(0, low, LANES):
        store(values, start + at, low - at, load(spare, at, LANES))
    for at in range(second, high, LANES):
        store(values, start + low + at - second, high - at, load(spare, at, LANES))
    return start + low


@kernel
def _build_trees(
    clouds: Clouds,
    forest: Forest,
    leaf_size: int,
    scratch: tuple[ndarray, ndarray, ndarray, ndarray],
    first: int,
    last: int,
) -> None:
    stack, sides, spare_coordinates, spare_ids = scratch
    coordinates, nodes, boxes = forest.coordinates, forest.nodes, forest.boxes
    dimensions = clouds.points.shape[1]
    for cloud in range(first, last):
        start, stop = clouds.ptr[cloud], clouds.ptr[cloud + 1]
        if start == stop:
            continue
        for at in range(start, stop):
            point = clouds.order[at]
            forest.ids[at] = point
            for axis in range(len(coordinates)):
                coordinates[axis, at] = clouds.points[point, axis] if axis < dimensions else 0
        stack[0], waiting, free = 2 * start, 1, 2 * start + 1
        _measure(forest, 2 * start, start, stop)
        while waiting:
            waiting -= 1
            node = stack[waiting]
            start, stop = np.int64(nodes[node, START]), np.int64(nodes[node, STOP])
            if stop - start <= leaf_size:
                continue
            axis = nodes[node, AXIS]
            split = (start + stop) // 2  # Right as it is when all the points coincide.
            if boxes[node, 0, axis] < boxes[node, 1, axis]:
                cut = middle(boxes, node, axis)
                for at in range(start, stop, LANES):
                    above = load(coordinates[axis], at, stop - at) > cut
                    store(sides, at - start, LANES, where(above, full(sides, 1), 0))
                for moved in range(dimensions):
                    _partition(coordinates[moved], start, stop, sides, spare_coordinates)
                split = _partition(forest.ids, start, stop, sides, spare_ids)
            nodes[node, CHILD] = free
            _measure(forest, free, start, split)
            _measure(forest, free + 1, split, stop)
            stack[waiting], stack[waiting + 1] = free + 1, free
            waiting, free = waiting + 2, free + 2


def build(clouds: Clouds, leaf_size: int) -> Forest:
    count, dtype = len(clouds.order), clouds.points.dtype
    axes = max(clouds.points.shape[1], MIN_AXES)
    # Sized for the worst case; the pages that stay untouched cost nothing.
    nodes, boxes = empty((2 * count, 5), np.int32), empty((2 * count, 2, axes), dtype)
    forest = Forest(
        clouds.ptr, empty((axes, count), dtype), empty((count,), np.int32), nodes, boxes
    )

    def part(first: int, last: int) -> None:
        room = int(np.diff(clouds.ptr[first : last + 1]).max(initial=0)) + 2 * LANES
        spares = empty((room,), np.int32), empty((2 * room,), dtype), empty((2 * room,), np.int32)
        _build_trees(clouds, forest, leaf_size, (empty_stack(forest), *spares), first, last)

    threads.run(part, threads.balanced_ranges(clouds.ptr, threads.thread_count(count * 64)))
    return forest
