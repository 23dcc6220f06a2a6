"""Preprocessed scenes on disk, keyed by the files' content and by the settings."""

import functools
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from safetensors.numpy import load_file, save

from pcgraph.errors import existing
from pcgraph.io.output import atomic

# Raise this whenever the same file and settings would give other arrays.
_VERSION = 1


def folder(chosen: str | Path | None = None) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(chosen or os.environ.get("PCGRAPH_CACHE") or base / "pcgraph").expanduser()


@functools.cache
def _digest(path: Path, *identity: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_key(files: Sequence[Path]) -> str:
    """A scene of several files takes its labels from their names, so those count too."""
    parts = []
    for file in map(existing, files):
        stat = file.stat()
        digest = _digest(file.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        parts.append((file.name if len(files) > 1 else "", digest))
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def cached(
    place: Path, files: Sequence[Path], settings: Any, make: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """What `make` returns. Entries appear whole, so processes can share a folder."""
    key = json.dumps([_VERSION, content_key(files), settings])
    path = place / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"
    try:
        return load_file(path)
    except (OSError, safetensors.SafetensorError):
        arrays = {name: np.ascontiguousarray(array) for name, array in make().items()}
    with atomic(path) as partial:
        partial.write_bytes(save(arrays))
    return arrays
