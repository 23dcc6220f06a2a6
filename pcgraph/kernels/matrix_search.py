"""Exact nearest neighbours in many dimensions.

A matrix product scores every point against a panel of queries. Those scores lose digits, so they
only choose candidates, with a margin that covers the worst rounding; the candidates are then ranked
by distances taken from plain differences.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pcgraph.kernels import threads
from pcgraph.kernels.jit import inline, kernel
from pcgraph.kernels.matmul import PANEL, multiply_panel
from pcgraph.kernels.memory import empty
from pcgraph.kernels.ranking import (
    Ranking,
    Request,
    clear,
    empty_ranking,
    insert,
    read_slot,
    report,
)
from pcgraph.kernels.simd import (
    LANES,
    Vector,
    bits,
    fma,
    full,
    item,
    lane_ids,
    lane_sum,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
    where,
)
from pcgraph.kernels.tree import Clouds

_PENDING_SLOTS = 64
_GROUPS_PER_SLOT = 4
_BISECTIONS = 10


class _Scratch(NamedTuple):
    origin: ndarray  # [D]
    centred: ndarray  # [point, D + 1]: the point, then its squared norm less the margin
    panel: ndarray  # [D + 1, PANEL]: -2 times each query, then 1
    scores: ndarray  # [point, PANEL]
    minima: ndarray  # [group, LANES]
    hits: ndarray  # [point]
    tally: ndarray  # [LANES]
    pending: Ranking
    ranking: Ranking


@inline
def _centre(clouds: Clouds, members: ndarray, margin: float, scratch: _Scratch) -> None:
    points, width = clouds.points, clouds.points.shape[1]
    for axis in range(0, width, LANES):
        total, count = full(points, 0), width - axis
        for point in members:
            total += load(points, point * width + axis, count)
        store(scratch.origin, axis, count, total * (1 / len(members)))
    for row in range(len(members)):
        norm = full(points, 0)
        for axis in range(0, width, LANES):
            count = width - axis
            value = load(points, members[row] * width + axis, count)
            value = value - load(scratch.origin, axis, count)
            store(scratch.centred, row * (width + 1) + axis, count, value)
            norm = fma(value, value, norm)
        scratch.centred[row, width] = lane_sum(norm) * (1 - margin)


@inline
def _score_above(wanted: int, size: int, half: int, scratch: _Scratch) -> Vector:
    """For each query, a score that at least `wanted` points do not exceed, and few others."""
    scores, minima = scratch.scores, scratch.minima
    groups = min(len(minima), size)
    low, high = full(scores, np.inf), full(scores, -np.inf)
    for group in range(groups):
        store(minima, group * LANES, LANES, low)
    for first in range(0, size, groups):
        for group in range(min(groups, size - first)):
            score = load(scores, (first + group) * PANEL + half, LANES)
            store(minima, group * LANES, LANES, minimum(score, load(minima, group * LANES, LANES)))
    for group in range(groups):
        score = load(minima, group * LANES, LANES)
        low, high = minimum(low, score), maximum(high, score)
    for _ in range(_BISECTIONS):
        guess, below = low * 0.5 + high * 0.5, full(scratch.tally, 0)
        for group in range(groups):
            below = where(load(minima, group * LANES, LANES) <= guess, below + 1, below)
        enough = below >= wanted
        low, high = where(enough, low, guess), where(enough, guess, high)
    return high


@inline
def _flush(scratch: _Scratch, used: int) -> int:
    tally = load(scratch.tally, 0, LANES)
    slot = 0
    while bits(tally > slot):
        distance, ids = read_slot(scratch.pending, slot)
        used = insert(scratch.ranking, used, where(tally > slot, distance, np.inf), ids)
        slot += 1
    store(scratch.tally, 0, LANES, full(tally, 0))
    return used


@inline
def _rank(
    points: ndarray,
    members: ndarray,
    queries: ndarray,
    asking: ndarray,
    limit: Vector,
    half: int,
    request: Request,
    scratch: _Scratch,
) -> None:
    """Rank the points that score at most `limit`, for the up to `LANES` queries in `asking`."""
    width, pending, tally = points.shape[1], scratch.pending, scratch.tally
    real, hit_count, used = lane_ids() < len(asking), 0, np.int64(0)
    for row in range(len(members)):
        lanes = bits((load(scratch.scores, row * PANEL + half, LANES) <= limit) & real)
        scratch.hits[hit_count] = row << LANES | lanes
        hit_count += lanes != 0
    hit, lanes, point = 0, 0, 0
    while lanes or hit < hit_count:
        # One flat loop over all the set bits: an inner loop would mispredict at every row.
        fresh = lanes == 0
        word = item(scratch.hits, hit - 1 + fresh)
        lanes |= word & ((1 << LANES) - 1) & -np.int64(fresh)
        hit += fresh
        lane, point = lowest_bit(lanes), item(members, word >> LANES)
        lanes &= lanes - 1
        query, total = item(asking, lane), full(points, 0)
        if request.skip_self and point == query:
            continue
        for axis in range(0, width, LANES):
            gap = load(points, point * width + axis, width - axis)
            gap = gap - load(queries, query * width + axis, width - axis)
            total = fma(gap, gap, total)
        distance = lane_sum(total)
        if request.slots == 0:
            request.found[query] += distance < request.bound
            continue
        slot = tally[lane]
        pending.distances[slot, lane], pending.ids[slot, lane] = distance, point
        tally[lane] = slot + 1
        if slot + 1 == _PENDING_SLOTS:
            used = _flush(scratch, used)
    if request.slots:
        used = _flush(scratch, used)
        for lane in range(len(asking)):
            report(scratch.ranking, used, lane, asking[lane], request)
        clear(scratch.ranking, used, request.bound)


@kernel
def _search_features(
    clouds: Clouds,
    queries: Clouds,
    request: Request,
    margin: float,
    scratch: _Scratch,
    cloud: int,
    start: int,
    stop: int,
) -> None:
    width, panel = clouds.points.shape[1], scratch.panel
    clear(scratch.ranking, len(scratch.ranking.ids), request.bound)
    store(scratch.tally, 0, LANES, full(scratch.tally, 0))
    centred_cloud = -1
    while start < stop:
        while queries.ptr[cloud + 1] <= start:
            cloud += 1
        asking = queries.order[start : min(start + PANEL, stop, queries.ptr[cloud + 1])]
        members = clouds.order[clouds.ptr[cloud] : clouds.ptr[cloud + 1]]
        start += len(asking)
        if len(members) == 0:
            continue
        if centred_cloud != cloud:
            _centre(clouds, members, margin, scratch)
            centred_cloud = cloud
        for lane in range(PANEL):
            query = queries.points[asking[min(lane, len(asking) - 1)]]
            for axis in range(width):
                panel[axis, lane] = -2 * (item(query, axis) - item(scratch.origin, axis))
            panel[width, lane] = 1
        layout, shape = (0, width + 1, 1), (len(members), width + 1, PANEL)
        multiply_panel(scratch.centred, layout, panel, scratch.scores, (0, PANEL), shape, False)
        for half in range(0, len(asking), LANES):
            norm = full(panel, 0)
            for axis in range(width):
                value = load(panel, axis * PANEL + half, LANES) * 0.5
                norm = fma(value, value, norm)
            reach = full(panel, request.bound)
            if request.slots:
                score = _score_above(request.slots + request.skip_self, len(members), half, scratch)
                reach = minimum(reach, maximum(score + norm, 0))
            # score + norm misses a distance d by under 2 margin (|q|² + |x|²), and
            # |x|² <= 2 |q|² + 2 d.
            limit = reach * (1 + 6 * margin) - norm * (1 - 8 * margin)
            group = asking[half : half + LANES]
            _rank(clouds.points, members, queries.points, group, limit, half, request, scratch)


def search(clouds: Clouds, queries: Clouds, request: Request) -> None:
    """Answer `request`, in memory that grows with the largest cloud and not with its square."""
    width, dtype = clouds.points.shape[1], clouds.points.dtype
    largest, count = int(np.diff(clouds.ptr).max(initial=0)), len(queries.order)
    margin = (width + 8) * float(np.finfo(dtype).eps)

    def part(start: int, stop: int) -> None:
        scratch = _Scratch(
            origin=empty((width,), dtype),
            centred=empty((largest, width + 1), dtype),
            panel=empty((width + 1, PANEL), dtype),
            scores=empty((largest, PANEL), dtype),
            minima=empty((_GROUPS_PER_SLOT * (request.slots + 1), LANES), dtype),
            hits=empty((largest + 1,), np.int64),
            tally=empty((LANES,), np.int32),
            pending=empty_ranking(_PENDING_SLOTS, dtype),
            ranking=empty_ranking(request.slots, dtype),
        )
        cloud = int(queries.ptr.searchsorted(start, side="right")) - 1
        _search_features(clouds, queries, request, margin, scratch, cloud, start, stop)

    threads.run(part, threads.even_ranges(count, threads.thread_count(count * largest * 4)))
