"""The best neighbours so far of `LANES` queries at once, one query in each lane.

Both searches keep them as two `[slot, LANES]` arrays, ordered by squared distance and then by id.
An unused slot holds the search's bound and the id -1, which nothing at that distance can beat.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pcgraph.kernels.jit import inline
from pcgraph.kernels.memory import empty
from pcgraph.kernels.simd import LANES, Vector, bits, full, load, store, where


class Request(NamedTuple):
    """What a search looks for, and where it puts it.

    Query `q` gets up to `slots` ids nearer than `bound`, written from `index[starts[q]]` on, and
    their number in `found[q]`. With no slots, everything nearer than `bound` is only counted.
    """

    slots: int
    bound: float
    skip_self: bool
    starts: ndarray
    index: ndarray
    found: ndarray


class Ranking(NamedTuple):
    distances: ndarray
    ids: ndarray


def empty_ranking(slots: int, dtype: np.dtype) -> Ranking:
    shape = max(slots, 1), LANES
    return Ranking(empty(shape, dtype), empty(shape, np.int32))


@inline
def precedes(distance: Vector, ids: Vector, other_distance: Vector, other_ids: Vector) -> Vector:
    return (distance < other_distance) | ((distance == other_distance) & (ids < other_ids))


@inline
def read_slot(ranking: Ranking, slot: int) -> tuple[Vector, Vector]:
    return load(ranking.distances, slot * LANES, LANES), load(ranking.ids, slot * LANES, LANES)


@inline
def write_slot(ranking: Ranking, slot: int, distance: Vector, ids: Vector) -> None:
    store(ranking.distances, slot * LANES, LANES, distance)
    store(ranking.ids, slot * LANES, LANES, ids)


@inline
def clear(ranking: Ranking, used: int, bound: float) -> None:
    for slot in range(used):
        write_slot(ranking, slot, full(ranking.distances, bound), full(ranking.ids, -1))


@inline
def insert(ranking: Ranking, used: int, distance: Vector, ids: Vector) -> int:
    """Offer each lane one candidate. `used` slots may be occupied; returns the new such number."""
    slot = min(used, len(ranking.ids) - 1)
    held, held_ids = read_slot(ranking, slot)
    takes = precedes(distance, ids, held, held_ids)
    top = slot
    while slot > 0 and bits(takes):
        above, above_ids = read_slot(ranking, slot - 1)
        shifts = precedes(distance, ids, above, above_ids)
        held, held_ids = where(takes, distance, held), where(takes, ids, held_ids)
        write_slot(ranking, slot, where(shifts, above, held), where(shifts, above_ids, held_ids))
        held, held_ids, takes = above, above_ids, shifts
        slot -= 1
    write_slot(ranking, slot, where(takes, distance, held), where(takes, ids, held_ids))
    return top + 1


@inline
def report(ranking: Ranking, used: int, lane: int, query: int, request: Request) -> None:
    start, found = request.starts[query], 0
    while found < used and ranking.ids[found, lane] >= 0:
        request.index[start + found] = ranking.ids[found, lane]
        found += 1
    request.found[query] = found
