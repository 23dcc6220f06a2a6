"""Which reader and writer serve which file."""

import importlib
from pathlib import Path

from pcgraph.errors import InputError, existing, unknown
from pcgraph.io.cloud import PointCloud
from pcgraph.io.output import atomic

# Each module of this package has `read(path)`, and `write(path, cloud)` if it is in WRITERS.
WRITERS = {".las": "las", ".laz": "las", ".ply": "ply"}
READERS = WRITERS | {".off": "mesh", ".obj": "mesh", ".stl": "mesh"}


def format_of(path: Path, formats: dict[str, str]) -> str:
    if path.suffix.lower() not in formats:
        kind = "file type to write" if formats is WRITERS else "file type"
        raise InputError(f"{path}: {unknown(kind, path.suffix, formats)}")
    return formats[path.suffix.lower()]


def is_visible(path: Path) -> bool:
    return not path.name.startswith((".", "__MACOSX"))


def point_files(folder: Path) -> list[Path]:
    """The readable files directly in `folder`, by name."""
    files = (path for path in folder.iterdir() if path.suffix.lower() in READERS)
    return sorted(path for path in files if is_visible(path) and path.is_file())


def read(path: str | Path) -> PointCloud:
    """Read a point file or mesh. Its name's ending says which format it is."""
    path = existing(path)
    if path.is_dir():
        raise InputError(f"{path}: it is a folder, not a point file")
    module = importlib.import_module(f"{__package__}.{format_of(path, READERS)}")
    try:
        return module.read(path)
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in lazrs is not an `Exception`.
        cause = str(error) or type(error).__name__
        raise InputError(f"{path}: cannot be read as {path.suffix[1:].upper()}: {cause}") from error


def write(path: str | Path, cloud: PointCloud) -> None:
    """Write LAS, LAZ or PLY, whole or not at all."""
    path = Path(path)
    module = importlib.import_module(f"{__package__}.{format_of(path, WRITERS)}")
    with atomic(path) as partial:
        try:
            module.write(partial, cloud)
        except OSError:
            raise
        except Exception as error:
            raise InputError(f"{path}: cannot be written: {error}") from error
