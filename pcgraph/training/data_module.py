"""The Lightning data module, and opening whatever DATA is."""

import os
from collections.abc import Mapping
from typing import Any

from lightning import LightningDataModule
from torch.utils.data import DataLoader

from pcgraph.data import pyg, shapes
from pcgraph.data.batches import loader
from pcgraph.data.items import Items, Splits
from pcgraph.errors import InputError, existing, unknown
from pcgraph.inference import Predictor
from pcgraph.io.progress import say
from pcgraph.training.settings import Settings
from pcgraph.transforms import ShapePreprocessing


class DataModule(LightningDataModule):
    """Loaders that share the items among processes themselves.

    Give the `Trainer` `use_distributed_sampler=False`, as `pcgraph.fit` does.
    """

    def __init__(
        self,
        settings: Settings,
        train: Items | None = None,
        val: Items | None = None,
        test: Items | None = None,
    ) -> None:
        super().__init__()
        self.settings, self.train, self.val, self.test = settings, train, val, test

    def _loader(self, items: Items | None, seed: int | None = None) -> DataLoader[Any] | list[Any]:
        if items is None:
            return []
        rank, world = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        return loader(items, self.settings.batch_size, seed, rank, world, self.settings.workers)

    def train_dataloader(self) -> Any:
        return self._loader(self.train, self.settings.seed)

    def val_dataloader(self) -> Any:
        return self._loader(self.val)

    def test_dataloader(self) -> Any:
        return self._loader(self.test)


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _datasets(data: Any) -> Mapping[str, Any]:
    return data if isinstance(data, Mapping) else {"train": data}


def kind_of(data: Any) -> tuple[str, bool]:
    """The task that `data` poses, and whether it is scenes."""
    if not is_path(data):
        return pyg.task_of(_datasets(data)["train"]), False
    path = existing(data)
    if shapes.listing(path):
        return "classification", False
    raise InputError(
        f"{path}: found no data there. DATA is HDF5 files, or a folder of point files for each class"
    )


def open_training(data: Any, settings: Settings) -> Splits:
    names = [str(name) for name in settings.classes or ()]
    common = settings.augmentation, settings.validation, names
    if not is_path(data):
        sets = _datasets(data)
        return pyg.training_splits(sets["train"], sets.get("val"), settings.points, *common)
    return shapes.training_splits(existing(data), ShapePreprocessing(settings.points), *common)


def _chosen_split(data: Any, found: Mapping[str, Any], split: str | None) -> str:
    if split is not None and split not in found:
        raise InputError(f"{data if is_path(data) else 'the data'}: {unknown('split', split, found)}")
    if split is None and "test" not in found:
        split = "val" if "val" in found else "train"
        if is_path(data):
            say(f"{data} has no test split: scoring {'val' if split == 'val' else 'all of it'}")
    return split or "test"


def open_test(data: Any, predictor: Predictor, split: str | None) -> Items:
    if not is_path(data):
        dataset = _datasets(data)[_chosen_split(data, _datasets(data), split)]
        if pyg.task_of(dataset) != predictor.task:
            raise InputError(f"the model does {predictor.task}, which the data's labels do not fit")
        return pyg.DatasetItems(dataset, range(len(dataset)), predictor.preprocessing)
    task, _ = kind_of(data)
    path = existing(data)
    if task != predictor.task:
        raise InputError(f"{path}: it is laid out for {task}, but the model does {predictor.task}")
    split = _chosen_split(data, shapes.listing(path), split)
    subset = predictor.options.get("class_subset", False)
    return shapes.test_items(path, split, predictor.preprocessing, predictor.classes, subset)
