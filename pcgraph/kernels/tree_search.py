"""Nearest neighbours in few dimensions: packets of nearby queries walk a kd-tree together."""

import numpy as np
from numpy import ndarray

from pcgraph.kernels import threads
from pcgraph.kernels.jit import inline, kernel
from pcgraph.kernels.memory import empty
from pcgraph.kernels.ranking import (
    Ranking,
    Request,
    clear,
    empty_ranking,
    insert,
    precedes,
    read_slot,
    report,
)
from pcgraph.kernels.simd import (
    LANES,
    Vector,
    bits,
    count_bits,
    fma,
    full,
    item,
    lane_ids,
    load,
    maximum,
    store,
    where,
)
from pcgraph.kernels.tree import (
    AXIS,
    CHILD,
    LOWEST_ID,
    MIN_AXES,
    START,
    STOP,
    Forest,
    empty_stack,
    middle,
)

LEAF_SIZE = 32


@inline
def _gap(query: Vector, boxes: ndarray, node: int, axis: int) -> Vector:
    at = node * 2 * boxes.shape[2] + axis
    below, above = full(query, item(boxes, at)) - query, query - item(boxes, at + boxes.shape[2])
    return maximum(maximum(below, above), 0)


@inline
def _walk(
    forest: Forest,
    root: int,
    packet: ndarray,
    own_ids: Vector,
    ranking: Ranking,
    counting: bool,
    stack: ndarray,
) -> tuple[int, Vector]:
    """Fill `ranking` for the queries in `packet`; return the slots used and the counts."""
    coordinates, nodes, boxes = forest.coordinates, forest.nodes, forest.boxes
    axes, stride = coordinates.shape
    x, y, z = load(packet, 0, LANES), load(packet, LANES, LANES), load(packet, 2 * LANES, LANES)
    worst, worst_ids = read_slot(ranking, len(ranking.ids) - 1)
    used, counts = np.int64(0), full(own_ids, 0)
    stack[0], waiting = root, 1
    while waiting:
        waiting -= 1
        node = item(stack, waiting)
        # Summed in the same order as a point's distance, so that rounding keeps it a lower bound.
        dx, dy, dz = _gap(x, boxes, node, 0), _gap(y, boxes, node, 1), _gap(z, boxes, node, 2)
        distance = fma(dz, dz, fma(dy, dy, dx * dx))
        for axis in range(MIN_AXES, axes):
            gap = _gap(load(packet, axis * LANES, LANES), boxes, node, axis)
            distance = fma(gap, gap, distance)
        wanted = bits(precedes(distance, full(own_ids, nodes[node, LOWEST_ID]), worst, worst_ids))
        if not wanted:
            continue
        child = nodes[node, CHILD]
        if child:
            # The side that most of the unsatisfied queries lie on goes first.
            axis = nodes[node, AXIS]
            above = bits(load(packet, axis * LANES, LANES) > middle(boxes, node, axis))
            swap = 2 * count_bits(above & wanted) > count_bits(wanted)
            swap &= boxes[node, 0, axis] < boxes[node, 1, axis]  # Duplicates: lowest ids first.
            stack[waiting], stack[waiting + 1] = child + 1 - swap, child + swap
            waiting += 2
            continue
        for at in range(nodes[node, START], nodes[node, STOP]):
            dx, dy = x - item(coordinates, at), y - item(coordinates, stride + at)
            dz = z - item(coordinates, 2 * stride + at)
            distance = fma(dz, dz, fma(dy, dy, dx * dx))
            for axis in range(MIN_AXES, axes):
                gap = load(packet, axis * LANES, LANES) - item(coordinates, axis * stride + at)
                distance = fma(gap, gap, distance)
            ids = full(own_ids, item(forest.ids, at))
            better = precedes(distance, ids, worst, worst_ids) & (ids != own_ids)
            if counting:
                counts = where(better, counts + 1, counts)
            elif bits(better):
                used = insert(ranking, used, where(better, distance, np.inf), ids)
                worst, worst_ids = read_slot(ranking, len(ranking.ids) - 1)
    return used, counts


@kernel
def _search_trees(
    forest: Forest,
    queries: Forest,
    request: Request,
    scratch: tuple[Ranking, ndarray, ndarray],
    cloud: int,
    start: int,
    stop: int,
) -> None:
    ranking, packet, stack = scratch
    used = len(ranking.ids)
    while start < stop:
        while queries.ptr[cloud + 1] <= start:
            cloud += 1
        count = min(LANES, stop - start, queries.ptr[cloud + 1] - start)
        if forest.ptr[cloud] < forest.ptr[cloud + 1]:
            # Spare lanes repeat the first query, so they ask for nothing more.
            real = lane_ids() < count
            for axis in range(len(packet)):
                row = queries.coordinates[axis]
                store(packet, axis * LANES, LANES, where(real, load(row, start, count), row[start]))
            own_ids = where(real, load(queries.ids, start, count), queries.ids[start])
            if not request.skip_self:
                own_ids = full(own_ids, -1)
            clear(ranking, used, request.bound)
            root, counting = 2 * forest.ptr[cloud], request.slots == 0
            used, counts = _walk(forest, root, packet, own_ids, ranking, counting, stack)
            if counting:
                store(ranking.ids, 0, LANES, counts)
                used = 1
            for lane in range(count):
                query = queries.ids[start + lane]
                if counting:
                    request.found[query] = ranking.ids[0, lane]
                else:
                    report(ranking, used, lane, query, request)
        start += count


def search(forest: Forest, queries: Forest, request: Request) -> None:
    """Answer `request`. The queries' own trees serve only to put neighbours in one packet."""
    dtype, count = forest.coordinates.dtype, len(queries.ids)

    def part(start: int, stop: int) -> None:
        packet = empty((len(forest.coordinates), LANES), dtype)
        scratch = empty_ranking(request.slots, dtype), packet, empty_stack(forest)
        cloud = int(queries.ptr.searchsorted(start, side="right")) - 1
        _search_trees(forest, queries, request, scratch, cloud, start, stop)

    # Density varies across a scene, so large jobs are cut finer than the threads need.
    parts = threads.thread_count(count * 512) * min(8, 1 + count // 50_000)
    threads.run(part, threads.even_ranges(count, parts))
