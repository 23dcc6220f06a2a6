"""Any PyG data set, or list of `Data`, with `pos` and a `y` for each cloud or each point."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from pcgraph.data.items import Splits, hold_out
from pcgraph.errors import InputError
from pcgraph.io import PointCloud
from pcgraph.transforms import Augmentation, Classes, ShapePreprocessing


@dataclass
class DatasetItems:
    """Reads items as they are needed, so that the data set's own transforms still vary."""

    dataset: Any
    indices: Sequence[int]
    preprocessing: ShapePreprocessing
    augmentation: Augmentation | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def get(self, index: int, random: np.random.Generator | None) -> Data:
        item, name = self.dataset[self.indices[index]], f"item {self.indices[index]}"
        pos, labels = item.pos.numpy(force=True), torch.as_tensor(item.y).long().flatten()
        per_point = self.preprocessing.points is None
        if "face" in item and item.x is None and not per_point:
            mesh = PointCloud(pos, faces=item.face.T.numpy(force=True), name=name)
            shape = self.preprocessing.from_cloud(mesh)
        else:
            x = None if item.x is None else item.x.numpy(force=True).reshape(len(pos), -1)
            shape = self.preprocessing.from_arrays(pos, x, name)
        data = self.preprocessing.to_data(shape, random, self.augmentation)
        data.y = labels[shape.rows] if per_point else labels
        return data


def task_of(dataset: Any) -> str:
    first: Any = dataset[0] if len(dataset) else None
    if getattr(first, "pos", None) is None or getattr(first, "y", None) is None:
        raise InputError("a data set must hold PyG Data objects with pos and y")
    return "classification" if torch.as_tensor(first.y).numel() == 1 else "segmentation"


def _highest_labels(dataset: Any, per_point: bool) -> list[int]:
    highest = []
    for number in range(len(dataset)):
        item = dataset[number]
        labels = torch.as_tensor(item.y)
        if labels.numel() != (len(item.pos) if per_point else 1):
            raise InputError(
                f"item {number}: y has {labels.numel()} labels for {len(item.pos)} points"
            )
        highest.append(int(labels.max()))
    return highest


def training_splits(
    train: Any,
    val: Any,
    points: int,
    augmentation: Augmentation,
    validation: float,
    names: Sequence[str] = (),
) -> Splits:
    task, first = task_of(train), train[0]
    per_point = task == "segmentation"
    labels = _highest_labels(train, per_point)
    count = 1 + max(labels + ([] if val is None else _highest_labels(val, per_point)))
    if names and len(names) < count:
        raise InputError(f"{len(names)} classes are named, but the labels reach {count - 1}")
    channels = 0 if first.x is None else first.x[0].numel()
    fields = tuple(f"x{channel}" for channel in range(channels))
    preprocessing = ShapePreprocessing(None if per_point else points, fields)
    if val is None:
        val, (kept, held) = train, hold_out([0] * len(train) if per_point else labels, validation)
    else:
        kept, held = list(range(len(train))), list(range(len(val)))
    return Splits(
        task,
        Classes.numbered(names or range(count)),
        preprocessing,
        DatasetItems(train, kept, preprocessing, augmentation),
        DatasetItems(val, held, preprocessing) if held else None,
        channels,
        first.pos.size(1),
    )
