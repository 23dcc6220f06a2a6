"""Buffers for kernels.

The first write to fresh memory costs as much as a light kernel does. So results are allocated here
and not by torch: NumPy asks Linux for huge pages, and middling buffers, which the allocator would
hand back to the system after each layer, are kept for the next.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64
_SMALLEST_KEPT, _LARGEST_KEPT, _MOST_IDLE = 1 << 18, 1 << 25, 1 << 27

# Oldest first. Only single dictionary operations touch it, as a finaliser must not wait for a lock.
_idle: dict[int, np.ndarray] = {}


class _Lease:
    """The base of an array and of all its views. When the last is gone, its buffer is idle."""

    def __init__(self, raw: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._raw, self._idle = raw, _idle
        address = raw.ctypes.data
        start = address + -address % _CACHE_LINE
        layout = {"shape": shape, "typestr": dtype.str, "data": (start, False), "version": 3}
        self.__array_interface__ = layout

    def __del__(self) -> None:
        if _SMALLEST_KEPT <= len(self._raw) <= _LARGEST_KEPT:
            self._idle[id(self._raw)] = self._raw
            room = _MOST_IDLE
            for key, raw in reversed(self._idle.copy().items()):
                room -= len(raw)
                if room < 0:
                    self._idle.pop(key, None)


def _buffer(size: int) -> np.ndarray:
    if size >= _SMALLEST_KEPT:
        for key, raw in reversed(_idle.copy().items()):  # The latest is likeliest to be cached.
            if size <= len(raw) <= size * 5 // 4 and _idle.pop(key, None) is not None:
                return raw
    return np.empty(size, np.uint8)


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An uninitialised array. Unless it is tiny, it starts on a cache line."""
    dtype = np.dtype(dtype)
    if (size := math.prod(shape) * dtype.itemsize) < _CACHE_LINE:
        return np.empty(shape, dtype)
    raw = _buffer(size + _CACHE_LINE)
    return np.asarray(_Lease(raw, tuple(map(int, shape)), dtype))


def release() -> None:
    """Give back the idle buffers, which take 128 MB at most."""
    _idle.clear()
