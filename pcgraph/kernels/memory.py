"""Buffers for kernels."""

import math

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An uninitialised array that starts on a cache line.

    Results are allocated here, not by torch: NumPy asks Linux for huge pages, which makes the
    first write to a large array several times cheaper.
    """
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw.data, -raw.ctypes.data % _CACHE_LINE)
