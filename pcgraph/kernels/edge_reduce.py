"""Gather, normalise, activate and reduce, without a tensor of edges.

The value on the edge from `j` to `i` is `z = centre[i] + neighbour[j]`, and its message is
`leaky_relu((z - mean) * scale + shift)`. An empty array stands for one that is absent: with no
`centre` the first term is zero, and with no `index` edge `e` comes from row `e`.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pcgraph.kernels import threads
from pcgraph.kernels.jit import inline, kernel
from pcgraph.kernels.memory import empty
from pcgraph.kernels.segments import Job, jobs
from pcgraph.kernels.simd import (
    LANES,
    Vector,
    fma,
    full,
    item,
    load,
    maximum,
    prefetch,
    store,
    where,
)

# Edges taken through one vector of channels before the next: their rows stay in the L1 cache.
_RUN = 32


class Edges(NamedTuple):
    ptr: ndarray
    index: ndarray
    centre: ndarray
    neighbour: ndarray


class Activation(NamedTuple):
    mean: ndarray
    scale: ndarray
    shift: ndarray
    slope: float  # Not negative, so that the activation keeps the order of its inputs.


class Results(NamedTuple):
    """What is wanted of the messages, or the gradient of each."""

    messages: ndarray  # [edge, channel]
    total: ndarray  # [centre, channel]
    extreme: ndarray  # [centre, channel]
    winner: ndarray  # [centre, channel]: the edge that gave the extreme


@inline
def _base(edges: Edges, mean: ndarray, centre: int, channel: int) -> Vector:
    """`centre[i] - mean`, the part of `z - mean` that a centre's edges share."""
    width = len(mean)
    own = full(mean, 0)
    if len(edges.centre):
        own = load(edges.centre, centre * width + channel, width - channel)
    return own - load(mean, channel, width - channel)


@inline
def _streamed(rows: ndarray, row: int, channel: int) -> Vector:
    """Read from rows taken in order. The processor cannot foresee this walk, so it is told."""
    width = rows.shape[1]
    prefetch(rows, (row + _RUN) * width + channel)
    return load(rows, row * width + channel, width - channel)


@inline
def _neighbour(edges: Edges, edge: int, channel: int) -> Vector:
    if len(edges.index) == 0:
        return _streamed(edges.neighbour, edge, channel)
    width = edges.neighbour.shape[1]
    return load(edges.neighbour, item(edges.index, edge) * width + channel, width - channel)


@inline
def _leak(before: Vector, value: Vector, slope: float) -> Vector:
    return where(before > 0, value, value * slope)


@inline
def add_to(array: ndarray, offset: int, count: int, value: Vector) -> None:
    store(array, offset, count, load(array, offset, count) + value)


@kernel
def _sum_deviations(edges: Edges, pivot: ndarray, sums: ndarray, job: Job) -> None:
    width = len(pivot)
    for centre in range(job[0], job[1]):
        for start in range(edges.ptr[centre], edges.ptr[centre + 1], _RUN):
            stop = min(start + _RUN, edges.ptr[centre + 1])
            for channel in range(job[2], job[3], LANES):
                count, base = width - channel, _base(edges, pivot, centre, channel)
                total = squares = full(pivot, 0)
                for edge in range(start, stop):
                    value = base + _neighbour(edges, edge, channel)
                    total, squares = total + value, fma(value, value, squares)
                add_to(sums, channel, count, total)
                add_to(sums, width + channel, count, squares)


def moments(edges: Edges) -> ndarray:
    """The mean and variance of `z` over the edges, as `[2, channels]` in float64."""
    # Deviations from one real edge are summed, so that an offset common to all cannot cancel.
    pivot = edges.neighbour[edges.index[0] if len(edges.index) else 0]
    if len(edges.centre):
        pivot = pivot + edges.centre[edges.ptr.searchsorted(0, side="right") - 1]

    def part(*job: int) -> ndarray:
        sums = np.zeros((2, len(pivot)))
        _sum_deviations(edges, pivot, sums, job)
        return sums

    deviation, square = sum(threads.run(part, jobs(edges.ptr, len(pivot)))) / edges.ptr[-1]
    return np.stack([pivot + deviation, np.maximum(square - deviation**2, 0)])


@inline
def _message(act: Activation, value: Vector, scale: Vector, shift: Vector) -> Vector:
    value = fma(value, scale, shift)
    return _leak(value, value, act.slope)


@kernel
def _keep_messages(edges: Edges, act: Activation, out: ndarray, job: Job) -> None:
    width = len(act.mean)
    for centre in range(job[0], job[1]):
        for start in range(edges.ptr[centre], edges.ptr[centre + 1], _RUN):
            stop = min(start + _RUN, edges.ptr[centre + 1])
            for channel in range(job[2], job[3], LANES):
                count, base = width - channel, _base(edges, act.mean, centre, channel)
                scale, shift = load(act.scale, channel, count), load(act.shift, channel, count)
                for edge in range(start, stop):
                    value = _message(act, base + _neighbour(edges, edge, channel), scale, shift)
                    prefetch(out, (edge + _RUN) * width + channel)
                    store(out, edge * width + channel, count, value)


@kernel
def _sum_messages(edges: Edges, act: Activation, out: ndarray, job: Job) -> None:
    width = len(act.mean)
    for centre in range(job[0], job[1]):
        first, last = edges.ptr[centre], edges.ptr[centre + 1]
        for start in range(first, max(last, first + 1), _RUN):
            stop = min(start + _RUN, last)
            for channel in range(job[2], job[3], LANES):
                count, at = width - channel, centre * width + channel
                base = _base(edges, act.mean, centre, channel)
                scale, shift = load(act.scale, channel, count), load(act.shift, channel, count)
                total = full(out, 0) if start == first else load(out, at, count)
                for edge in range(start, stop):
                    total += _message(act, base + _neighbour(edges, edge, channel), scale, shift)
                store(out, at, count, total)


@kernel
def _find_extremes(
    edges: Edges, act: Activation, signs: ndarray, out: ndarray, winners: ndarray | None, job: Job
) -> None:
    """A message rises with `signs * neighbour`, so only the winner's has to be computed."""
    width = len(act.mean)
    for centre in range(job[0], job[1]):
        first, last = edges.ptr[centre], edges.ptr[centre + 1]
        for start in range(first, max(last, first + 1), _RUN):
            stop = min(start + _RUN, last)
            for channel in range(job[2], job[3], LANES):
                count, at = width - channel, centre * width + channel
                sign, winner = load(signs, channel, count), full(edges.index, first)
                best = full(out, -np.inf) if start == first else load(out, at, count)
                if winners is not None and start != first:
                    winner = load(winners, at, count)
                is_nan = best != best  # noqa: PLR0124
                for edge in range(start, stop):
                    value = _neighbour(edges, edge, channel) * sign
                    winner = where(value > best, edge, winner)
                    best, is_nan = maximum(value, best), is_nan | (value != value)  # noqa: PLR0124
                best = where(is_nan, np.nan, best)
                if stop == last:
                    scale, shift = load(act.scale, channel, count), load(act.shift, channel, count)
                    best = _base(edges, act.mean, centre, channel) + best * sign
                    best = _message(act, best, scale, shift) if last > first else full(out, 0)
                store(out, at, count, best)
                if winners is not None:
                    store(winners, at, count, winner)


def reduce(
    edges: Edges, act: Activation, keep: bool, total: bool, sign: int, winners: bool
) -> Results:
    """The messages if `keep`, their sum if `total`, and their max (`sign` 1) or min (-1)."""
    width, dtype, centres = len(act.mean), act.mean.dtype, len(edges.ptr) - 1
    out = Results(
        empty((int(edges.ptr[-1]) * keep, width), dtype),
        empty((centres * total, width), dtype),
        empty((centres * abs(sign), width), dtype),
        empty((centres * abs(sign) * winners, width), np.int32),
    )

    def part(*job: int) -> None:
        if keep:
            _keep_messages(edges, act, out.messages, job)
        if total:
            _sum_messages(edges, act, out.total, job)
        if sign:
            signs = np.copysign(1, act.scale * sign)
            _find_extremes(edges, act, signs, out.extreme, out.winner if winners else None, job)

    threads.run(part, jobs(edges.ptr, width))
    return out


class _Shared(NamedTuple):
    """What the backward pass of one centre's edges has in common, for one vector of channels."""

    base: Vector
    scale: Vector
    shift: Vector
    total: Vector
    extreme: Vector
    winner: Vector


@inline
def _shared(edges: Edges, act: Activation, grads: Results, centre: int, channel: int) -> _Shared:
    count, at = len(act.mean) - channel, centre * len(act.mean) + channel
    total = extreme = full(act.mean, 0)
    winner = full(grads.winner, -1)
    if len(grads.total):
        total = load(grads.total, at, count)
    if len(grads.extreme):
        extreme, winner = load(grads.extreme, at, count), load(grads.winner, at, count)
    scale, shift = load(act.scale, channel, count), load(act.shift, channel, count)
    return _Shared(_base(edges, act.mean, centre, channel), scale, shift, total, extreme, winner)


@inline
def _edge_gradient(
    edges: Edges, act: Activation, grads: Results, shared: _Shared, edge: int, channel: int
) -> tuple[Vector, Vector]:
    """`z - mean`, and the gradient just before the activation."""
    value = shared.base + _neighbour(edges, edge, channel)
    grad = where(shared.winner == edge, shared.total + shared.extreme, shared.total)
    if len(grads.messages):
        grad += _streamed(grads.messages, edge, channel)
    return value, _leak(fma(value, shared.scale, shared.shift), grad, act.slope)


@kernel
def _sum_gradients(edges: Edges, act: Activation, grads: Results, sums: ndarray, job: Job) -> None:
    width = len(act.mean)
    for centre in range(job[0], job[1]):
        for start in range(edges.ptr[centre], edges.ptr[centre + 1], _RUN):
            stop = min(start + _RUN, edges.ptr[centre + 1])
            for channel in range(job[2], job[3], LANES):
                shared = _shared(edges, act, grads, centre, channel)
                of_shift = of_scale = full(act.mean, 0)
                for edge in range(start, stop):
                    value, grad = _edge_gradient(edges, act, grads, shared, edge, channel)
                    of_shift, of_scale = of_shift + grad, fma(grad, value, of_scale)
                add_to(sums, channel, width - channel, of_shift)
                add_to(sums, width + channel, width - channel, of_scale)


def affine_gradients(edges: Edges, act: Activation, grads: Results) -> ndarray:
    """The gradients of `shift` and `scale`, as `[2, channels]` in float64."""

    def part(*job: int) -> ndarray:
        sums = np.zeros((2, len(act.mean)))
        _sum_gradients(edges, act, grads, sums, job)
        return sums

    return np.sum(threads.run(part, jobs(edges.ptr, len(act.mean))), axis=0)


@kernel
def _spread_gradients(
    edges: Edges,
    act: Activation,
    grads: Results,
    correction: ndarray,
    of_centre: ndarray,
    of_neighbour: ndarray,
    job: Job,
) -> None:
    width = len(act.mean)
    for centre in range(job[0], job[1]):
        first, last = edges.ptr[centre], edges.ptr[centre + 1]
        for start in range(first, max(last, first + 1), _RUN):
            stop = min(start + _RUN, last)
            for channel in range(job[2], job[3], LANES):
                count, total = width - channel, full(act.mean, 0)
                shared = _shared(edges, act, grads, centre, channel)
                constant = load(correction, channel, count)
                factor = load(correction, width + channel, count)
                for edge in range(start, stop):
                    value, grad = _edge_gradient(edges, act, grads, shared, edge, channel)
                    grad = fma(grad, shared.scale, fma(value, factor, constant))
                    total += grad
                    if len(edges.index):
                        add_to(of_neighbour, item(edges.index, edge) * width + channel, count, grad)
                    else:
                        prefetch(of_neighbour, (edge + _RUN) * width + channel)
                        store(of_neighbour, edge * width + channel, count, grad)
                if len(of_centre):
                    if start != first:
                        total += load(of_centre, centre * width + channel, count)
                    store(of_centre, centre * width + channel, count, total)


def input_gradients(
    edges: Edges, act: Activation, grads: Results, correction: ndarray, of_neighbour: ndarray
) -> ndarray:
    """Return the gradient of `centre`; add that of `neighbour` to `of_neighbour`.

    With no `index`, `of_neighbour` is overwritten. Each edge's gradient gains
    `correction[0] + correction[1] * (z - mean)`, which is how batch statistics act on it.
    """
    of_centre = empty(edges.centre.shape, act.mean.dtype)
    threads.run(
        lambda *job: _spread_gradients(edges, act, grads, correction, of_centre, of_neighbour, job),
        jobs(edges.ptr, len(act.mean), edges.index if len(edges.index) else None),
    )
    return of_centre
