"""Which items make up each step, on each process."""

from collections.abc import Iterator

import numpy as np
from torch.utils.data import DataLoader, Dataset, Sampler
from torch_geometric.data import Batch

from pcgraph.data.items import Items
from pcgraph.errors import InputError

Step = tuple[int | None, list[int]]  # The epoch (None outside training) and this process's items.


class Steps(Sampler[Step]):
    """Cuts the items into batches of nearly equal size, and deals each batch among the processes.

    Every process takes the same number of steps, and no item is repeated or dropped. Outside
    training, a process's share of a batch may be empty.
    """

    def __init__(
        self, count: int, batch_size: int, seed: int | None, rank: int, world: int
    ) -> None:
        self.count, self.seed, self.rank, self.world, self.epoch = count, seed, rank, world, 0
        self.steps = -(-count // batch_size)
        if seed is not None:
            if min(count, batch_size) < world:
                raise InputError(
                    f"{world} processes need a batch size and data set of {world} or more"
                )
            # Batch norm cannot train on one shape, nor a process on none.
            self.steps = max(1, min(self.steps, count // max(world, min(batch_size, 2))))

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Step]:
        order, epoch = np.arange(self.count), None if self.seed is None else self.epoch
        if self.seed is not None:
            np.random.default_rng([self.seed, self.epoch]).shuffle(order)
        for batch in np.array_split(order, self.steps):
            yield epoch, batch[self.rank :: self.world].tolist()


class _Batches(Dataset[Batch | None]):
    def __init__(self, items: Items, seed: int | None) -> None:
        self.items, self.seed = items, seed

    def __getitem__(self, step: Step) -> Batch | None:
        epoch, indices = step

        def random(index: int) -> np.random.Generator | None:
            # Seeded by the item, so that it is the same whichever process or worker draws it.
            if self.seed is None or epoch is None:
                return None
            return np.random.default_rng([self.seed, epoch, index + 1])

        items = [self.items.get(index, random(index)) for index in indices]
        return Batch.from_data_list(items) if items else None


def _unchanged(batch: Batch | None) -> Batch | None:
    return batch


def loader(
    items: Items, batch_size: int, seed: int | None, rank: int = 0, world: int = 1, workers: int = 0
) -> DataLoader[Batch | None]:
    """Shuffled and augmented if there is a `seed`. `batch_size` counts over all processes."""
    steps = Steps(len(items), batch_size, seed, rank, world)
    return DataLoader(
        _Batches(items, seed), None, sampler=steps, num_workers=workers, collate_fn=_unchanged
    )
