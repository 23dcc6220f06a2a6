"""Preprocessed scenes on disk, keyed by the files' content and by the settings."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pcgraph.io.digest import content_key, key_of
from pcgraph.io.output import write_text

# Raise this whenever the same file and settings would give other arrays.
_VERSION = 3


def folder(chosen: str | Path | None = None) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return (
        Path(chosen or os.environ.get("PCGRAPH_CACHE") or base / "pcgraph").expanduser().absolute()
    )


def cached(
    place: Path, files: Sequence[Path], settings: Any, make: Callable[[Path], dict[str, Any]]
) -> dict[str, Any]:
    """What `make` returns, as JSON holds it.

    `make` gets a stem for further files in `place`, whose names it lists under "files". Each file
    appears whole and the entry last, so processes and machines can share a folder.
    """
    stem = place / key_of([_VERSION, content_key(files), settings])
    try:
        entry = json.loads(stem.with_suffix(".json").read_bytes())
        if all((place / name).exists() for name in entry.get("files", ())):
            return entry
    except (OSError, ValueError):
        pass
    entry = make(stem)
    write_text(stem.with_suffix(".json"), json.dumps(entry))
    return entry
