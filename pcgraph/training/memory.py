"""How much memory a piece of work adds at its peak."""

import ctypes
import gc
import sys
import threading
from collections.abc import Callable

import psutil
import torch

from pcgraph.kernels import memory


def peak_bytes(work: Callable[[], object], device: torch.device | None = None) -> int:
    """A GPU's allocated memory, or else the process's resident memory, sampled each millisecond."""
    gc.collect()
    memory.release()
    if device is not None and device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)  # Or the work would reuse freed memory unseen.
    process, done = psutil.Process(), threading.Event()
    before = peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.001):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return max(peak, process.memory_info().rss) - before
