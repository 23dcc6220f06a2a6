"""How files are laid out in a data folder."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from pcgraph.data.items import SPLIT_NAMES
from pcgraph.errors import InputError
from pcgraph.io.formats import is_visible, point_files


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and is_visible(path))


def files_by_class(root: Path) -> dict[str, list[tuple[Path, str]]]:
    """Each split's (file, class), from `class/split/file`, `split/class/file` or `class/file`."""
    found: dict[str, list[tuple[Path, str]]] = defaultdict(list)
    for outer in subfolders(root):
        outer_split = SPLIT_NAMES.get(outer.name.lower())
        if outer_split is None:
            found["train"] += [(file, outer.name) for file in point_files(outer)]
        for inner in subfolders(outer):
            split = outer_split or SPLIT_NAMES.get(inner.name.lower())
            files = point_files(inner)
            if split is None and files:
                raise InputError(f"{inner}: a folder within a class must be train, val or test")
            if split is not None:
                found[split] += [(file, (inner if outer_split else outer).name) for file in files]
    return {split: files for split, files in found.items() if files}


def scene_files(
    root: Path, files_in: Callable[[Path], list[Path]] = point_files
) -> dict[str, list[Path]]:
    """Each split's files, from `split/file`; or as training, those in `root` or `root` itself."""
    if root.is_file():
        return {"train": [root]}
    found: dict[str, list[Path]] = defaultdict(list)
    for folder in subfolders(root):
        if folder.name.lower() in SPLIT_NAMES:
            found[SPLIT_NAMES[folder.name.lower()]] += files_in(folder)
    if not found["train"]:
        found["train"] = files_in(root)
    return {split: files for split, files in found.items() if files}
