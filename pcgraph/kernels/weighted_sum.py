"""`out[i, m] = sum over the edges e from j to i of weights[e, m] * values[j]`."""

import numpy as np
from numpy import ndarray

from pcgraph.kernels import threads
from pcgraph.kernels.edge_reduce import add_to
from pcgraph.kernels.jit import kernel
from pcgraph.kernels.memory import empty
from pcgraph.kernels.segments import Job, jobs
from pcgraph.kernels.simd import LANES, fma, full, item, lane_sum, load, store


@kernel
def _weighted_sum(
    ptr: ndarray, index: ndarray, weights: ndarray, values: ndarray, out: ndarray, job: Job
) -> None:
    heads, width = weights.shape[1], values.shape[1]
    for centre in range(job[0], job[1]):
        for head in range(heads):
            for channel in range(job[2], job[3], LANES):
                total, count = full(values, 0), width - channel
                for edge in range(ptr[centre], ptr[centre + 1]):
                    value = load(values, item(index, edge) * width + channel, count)
                    total = fma(value, item(weights, edge * heads + head), total)
                store(out, (centre * heads + head) * width + channel, count, total)


def weighted_sum(ptr: ndarray, index: ndarray, weights: ndarray, values: ndarray) -> ndarray:
    out = empty((len(ptr) - 1, weights.shape[1], values.shape[1]), values.dtype)
    work = jobs(ptr, values.shape[1])
    threads.run(lambda *job: _weighted_sum(ptr, index, weights, values, out, job), work)
    return out


@kernel
def _spread_weighted(
    ptr: ndarray, index: ndarray, weights: ndarray, grad: ndarray, out: ndarray, job: Job
) -> None:
    heads, width = weights.shape[1], out.shape[1]
    for centre in range(job[0], job[1]):
        for edge in range(ptr[centre], ptr[centre + 1]):
            for channel in range(job[2], job[3], LANES):
                total, count = full(grad, 0), width - channel
                for head in range(heads):
                    value = load(grad, (centre * heads + head) * width + channel, count)
                    total = fma(value, item(weights, edge * heads + head), total)
                add_to(out, item(index, edge) * width + channel, count, total)


def value_gradients(
    ptr: ndarray, index: ndarray, weights: ndarray, grad: ndarray, sources: int
) -> ndarray:
    out = empty((sources, grad.shape[2]), grad.dtype)
    out.fill(0)
    work = jobs(ptr, grad.shape[2], index)
    threads.run(lambda *job: _spread_weighted(ptr, index, weights, grad, out, job), work)
    return out


@kernel
def _edge_products(
    ptr: ndarray,
    index: ndarray,
    values: ndarray,
    grad: ndarray,
    out: ndarray,
    first: int,
    last: int,
) -> None:
    heads, width = out.shape[1], values.shape[1]
    for centre in range(first, last):
        for edge in range(ptr[centre], ptr[centre + 1]):
            for head in range(heads):
                total = full(values, 0)
                for channel in range(0, width, LANES):
                    value = load(values, item(index, edge) * width + channel, width - channel)
                    at = (centre * heads + head) * width + channel
                    total = fma(value, load(grad, at, width - channel), total)
                out[np.uint64(edge), head] = lane_sum(total)


def weight_gradients(ptr: ndarray, index: ndarray, values: ndarray, grad: ndarray) -> ndarray:
    out = empty((len(index), grad.shape[1]), grad.dtype)
    threads.run(
        lambda first, last: _edge_products(ptr, index, values, grad, out, first, last),
        threads.balanced_ranges(ptr, threads.thread_count(out.size * values.shape[1])),
    )
    return out
