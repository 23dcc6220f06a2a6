"""Preprocessed scenes on disk, keyed by the files' content and by the settings."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from pcgraph.io.digest import content_key, key_of
from pcgraph.io.output import write_text

# Raise this whenever the same file and settings would give other arrays.
_VERSION = 7


def folder(chosen: str | Path | None = None) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return (
        Path(chosen or os.environ.get("PCGRAPH_CACHE") or base / "pcgraph").expanduser().absolute()
    )


def _stored(stem: Path) -> dict[str, Any] | None:
    try:
        entry = json.loads(stem.with_suffix(".json").read_bytes())
    except (OSError, ValueError):
        return None
    return entry if all((stem.parent / name).exists() for name in entry.get("files", ())) else None


def cached(
    place: Path, files: Sequence[Path], settings: Any, make: Callable[[Path], dict[str, Any]]
) -> dict[str, Any]:
    """What `make` returns, as JSON holds it.

    `make` gets a stem for further files in `place`, whose names it lists under "files". Each file
    appears whole and the entry last, so processes and machines can share a folder. One of them
    makes an entry while the others wait; the system frees the lock of one that is killed.
    """
    stem = place / key_of([_VERSION, content_key(files), settings])
    if (entry := _stored(stem)) is not None:
        return entry
    place.mkdir(parents=True, exist_ok=True)
    with FileLock(stem.with_suffix(".lock")):
        if (entry := _stored(stem)) is None:
            entry = make(stem)
            write_text(stem.with_suffix(".json"), json.dumps(entry))
    return entry
