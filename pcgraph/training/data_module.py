"""The Lightning data module."""

from typing import Any

from lightning import LightningDataModule

from pcgraph.data.batches import loader
from pcgraph.data.items import Items
from pcgraph.training.settings import Settings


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

    def _loader(self, items: Items | None, seed: int | None = None) -> Any:
        if items is None:
            return []
        rank, world = (
            (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        )
        size = self.settings.batch_size
        if seed is None and hasattr(items, "batch_size"):  # Whole scenes are far larger than crops.
            size = items.batch_size * world
        return loader(items, size, seed, rank, world, self.settings.workers)

    def train_dataloader(self) -> Any:
        return self._loader(self.train, self.settings.seed)

    def val_dataloader(self) -> Any:
        return self._loader(self.val)

    def test_dataloader(self) -> Any:
        return self._loader(self.test)
