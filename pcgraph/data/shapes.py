"""Data sets of objects, each with one class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from pcgraph.data import folders, hdf5
from pcgraph.data.items import Splits, hold_out
from pcgraph.errors import InputError, unknown
from pcgraph.io import read
from pcgraph.io.progress import progress
from pcgraph.transforms import Augmentation, Classes, ShapePreprocessing
from pcgraph.transforms.shapes import Shape

# Each split's files, with the class of those that are one shape and not an HDF5 collection.
Listing = dict[str, list[tuple[Path, str | None]]]


@dataclass
class ShapeItems:
    shapes: Sequence[tuple[Shape, int]]
    preprocessing: ShapePreprocessing
    augmentation: Augmentation | None = None

    def __len__(self) -> int:
        return len(self.shapes)

    def get(self, index: int, random: np.random.Generator | None) -> Data:
        shape, label = self.shapes[index]
        data = self.preprocessing.to_data(shape, random, self.augmentation)
        data.y = torch.tensor([label])
        return data


def listing(path: Path) -> Listing:
    """Empty if `path` is not laid out as shapes."""
    if path.suffix.lower() in hdf5.SUFFIXES or (path.is_dir() and hdf5.files_in(path)):
        return {split: [(f, None) for f in fs] for split, fs in hdf5.files_by_split(path).items()}
    return (
        {s: [*files] for s, files in folders.files_by_class(path).items()} if path.is_dir() else {}
    )


def _read(
    files: list[tuple[Path, str | None]],
    preprocessing: ShapePreprocessing,
    only: Sequence[str],
    columns: str | None,
) -> Iterator[tuple[Shape, str]]:
    for path, name in progress(files, "Reading shapes"):
        if name is None:
            for number, (points, label) in enumerate(hdf5.read(path)):
                if not only or label in only:
                    yield preprocessing.from_arrays(points, None, f"{path}, shape {number}"), label
        elif not only or name in only:
            yield preprocessing.from_cloud(read(path, columns)), name


def _numbered(
    shapes: list[tuple[Shape, str]], classes: Classes, path: Path
) -> list[tuple[Shape, int]]:
    numbers = {name.casefold(): number for number, name in enumerate(classes.names)}
    numbers |= {name: number for number, name in enumerate(classes.names)}
    for name in {name for _, name in shapes}:
        if name not in numbers and name.casefold() not in numbers:
            raise InputError(f"{path}: {unknown('class', name, classes.names)}")
    return [(shape, numbers.get(name, numbers.get(name.casefold(), -1))) for shape, name in shapes]


def training_splits(
    path: Path,
    preprocessing: ShapePreprocessing,
    augmentation: Augmentation,
    validation: float,
    only: Sequence[str] = (),
    columns: str | None = None,
) -> Splits:
    """`only` names the classes to keep, if not all."""
    files = listing(path)
    if "train" not in files:
        raise InputError(f"{path}: it has no shapes to train on, only {' and '.join(files)}")
    named = list(_read(files["train"], preprocessing, only, columns))
    found = {name for _, name in named}
    for name in set(only) - found:
        every = {name for _, name in _read(files["train"], preprocessing, (), columns)}
        raise InputError(f"{path}: {unknown('class', name, sorted(every))}")
    # In the order of an HDF5 file's labels, so that the confusion matrix is in that order too.
    first, is_collection = files["train"][0][0], files["train"][0][1] is None
    order = (hdf5.class_names(first) or sorted(found, key=int)) if is_collection else sorted(found)
    classes = Classes.numbered(name for name in dict.fromkeys(order) if name in found)
    if len(classes) < 2:
        raise InputError(f"{path}: training needs two or more classes, but it has {len(classes)}")
    train = _numbered(named, classes, path)
    if "val" in files:
        val = _numbered(list(_read(files["val"], preprocessing, only, columns)), classes, path)
    else:
        kept, held = hold_out([label for _, label in train], validation)
        train, val = [train[i] for i in kept], [train[i] for i in held]
    return Splits(
        "classification",
        classes,
        preprocessing,
        ShapeItems(train, preprocessing, augmentation),
        ShapeItems(val, preprocessing) if val else None,
        options={"class_subset": bool(only)},
    )


def test_items(
    path: Path,
    split: str,
    preprocessing: ShapePreprocessing,
    classes: Classes,
    subset: bool,
    columns: str | None,
) -> ShapeItems:
    """With `subset`, shapes of classes that the model was told to leave out are left out again."""
    named = list(
        _read(listing(path)[split], preprocessing, classes.names if subset else (), columns)
    )
    return ShapeItems(_numbered(named, classes, path), preprocessing)
