"""The shape of each neighbourhood, from its covariance: `LANES` eigenproblems at a time."""

import numpy as np
from numpy import ndarray

from pcgraph.kernels import threads
from pcgraph.kernels.jit import inline, kernel
from pcgraph.kernels.memory import empty
from pcgraph.kernels.simd import (
    LANES,
    Vector,
    absolute,
    full,
    item,
    load,
    maximum,
    sqrt,
    store,
    where,
)

COLUMNS = 8  # linearity, planarity, scattering, verticality, the normal, the largest deviation
_SWEEPS = 4  # Jacobi's method converges quadratically; this reaches float32's precision.

Triple = tuple[Vector, Vector, Vector]


@inline
def _covariance(pos: ndarray, members: ndarray, out: ndarray, lane: int) -> float:
    """Write xx, yy, zz, xy, xz and yz, divided by the trace, which is returned."""
    x = y = z = xx = yy = zz = xy = xz = yz = 0.0
    origin = 3 * np.int64(members[0]) if len(members) else 0
    for member in members:
        dx = np.float64(item(pos, 3 * member) - item(pos, origin))
        dy = np.float64(item(pos, 3 * member + 1) - item(pos, origin + 1))
        dz = np.float64(item(pos, 3 * member + 2) - item(pos, origin + 2))
        x, y, z = x + dx, y + dy, z + dz
        xx, yy, zz = xx + dx * dx, yy + dy * dy, zz + dz * dz
        xy, xz, yz = xy + dx * dy, xz + dx * dz, yz + dy * dz
    share = 1 / max(len(members), 1)
    xx, yy, zz = xx - x * x * share, yy - y * y * share, zz - z * z * share
    trace = xx + yy + zz
    unit = 1 / trace if trace > 0 else 0.0
    out[0, lane], out[1, lane], out[2, lane] = xx * unit, yy * unit, zz * unit
    out[3, lane], out[4, lane] = (xy - x * y * share) * unit, (xz - x * z * share) * unit
    out[5, lane] = (yz - y * z * share) * unit
    return max(trace, 0) * share


@inline
def _mix(cos: Vector, sin: Vector, p: Vector, q: Vector) -> tuple[Vector, Vector]:
    return cos * p - sin * q, sin * p + cos * q


@inline
def _rotate(
    pp: Vector, qq: Vector, pq: Vector, pr: Vector, qr: Vector, p: Triple, q: Triple
) -> tuple[Vector, Vector, Vector, Vector, Vector, Triple, Triple]:
    """One Jacobi rotation, which makes the entry `pq` zero."""
    pq = where(absolute(pq) > 1e-10, pq, 0)  # Squaring what is left would go subnormal, and slow.
    half = (qq - pp) * 0.5
    reach = maximum(absolute(half) + sqrt(half * half + pq * pq), 1e-18)
    tan = where(half < 0, pq * -1, pq) / reach
    cos = full(tan, 1) / sqrt(tan * tan + 1)
    sin = tan * cos
    pr, qr = _mix(cos, sin, pr, qr)
    x, y, z = _mix(cos, sin, p[0], q[0]), _mix(cos, sin, p[1], q[1]), _mix(cos, sin, p[2], q[2])
    return pp - tan * pq, qq + tan * pq, full(pq, 0), pr, qr, (x[0], y[0], z[0]), (x[1], y[1], z[1])


@inline
def _larger_first(
    a: Vector, b: Vector, u: Triple, v: Triple
) -> tuple[Vector, Vector, Triple, Triple]:
    swap = b > a
    first = where(swap, v[0], u[0]), where(swap, v[1], u[1]), where(swap, v[2], u[2])
    second = where(swap, u[0], v[0]), where(swap, u[1], v[1]), where(swap, u[2], v[2])
    return where(swap, b, a), where(swap, a, b), first, second


@inline
def _describe(table: ndarray) -> None:
    """Replace the covariances and traces in `table` by the features."""
    a, b, c = load(table, 0, LANES), load(table, LANES, LANES), load(table, 2 * LANES, LANES)
    ab, ac = load(table, 3 * LANES, LANES), load(table, 4 * LANES, LANES)
    bc, trace = load(table, 5 * LANES, LANES), load(table, 6 * LANES, LANES)
    zero, one = full(a, 0), full(a, 1)
    u, v, w = (one, zero, zero), (zero, one, zero), (zero, zero, one)
    for _ in range(_SWEEPS):
        a, b, ab, ac, bc, u, v = _rotate(a, b, ab, ac, bc, u, v)
        a, c, ac, ab, bc, u, w = _rotate(a, c, ac, ab, bc, u, w)
        b, c, bc, ab, ac, v, w = _rotate(b, c, bc, ab, ac, v, w)
    a, b, u, v = _larger_first(a, b, u, v)
    b, c, v, w = _larger_first(b, c, v, w)
    a, b, u, v = _larger_first(a, b, u, v)
    a, b, c = maximum(a, 0), maximum(b, 0), maximum(c, 0)
    x = a * absolute(u[0]) + b * absolute(v[0]) + c * absolute(w[0])
    y = a * absolute(u[1]) + b * absolute(v[1]) + c * absolute(w[1])
    z = a * absolute(u[2]) + b * absolute(v[2]) + c * absolute(w[2])
    s1, s2, s3 = sqrt(a), sqrt(b), sqrt(c)
    unit, up = one / maximum(s1, 1e-18), where(w[2] < 0, one * -1, one)
    verticality = z / maximum(sqrt(x * x + y * y + z * z), 1e-18)
    shape = (s1 - s2) * unit, (s2 - s3) * unit, s3 * unit, verticality
    for row, value in enumerate((*shape, w[0] * up, w[1] * up, w[2] * up, s1 * sqrt(trace))):
        store(table, row * LANES, LANES, value)


@kernel
def _describe_neighbourhoods(
    pos: ndarray, ptr: ndarray, index: ndarray, out: ndarray, table: ndarray, first: int, last: int
) -> None:
    for start in range(first, last, LANES):
        for lane in range(LANES):
            centre = min(start + lane, last - 1)
            table[6, lane] = _covariance(pos, index[ptr[centre] : ptr[centre + 1]], table, lane)
        _describe(table)
        for lane in range(min(LANES, last - start)):
            for column in range(COLUMNS):
                out[np.uint64(start + lane), column] = table[column, lane]


def describe(pos: ndarray, ptr: ndarray, index: ndarray) -> ndarray:
    out = empty((len(ptr) - 1, COLUMNS), np.float32)

    def part(first: int, last: int) -> None:
        table = empty((COLUMNS, LANES), np.float32)
        _describe_neighbourhoods(pos, ptr, index, out, table, first, last)

    threads.run(part, threads.balanced_ranges(ptr, threads.thread_count(len(index) * 16)))
    return out
