"""Random crops of scenes for training, and pieces that count each point once for scoring."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch_geometric.data import Data

from pcgraph.data.prepared import CachedTile
from pcgraph.transforms import Augmentation, Classes, Crops, Pipeline
from pcgraph.transforms.points import subset

_CENTRE_DRAWS = 64
REHEARSED = 0.35


def label_sets(tiles: Sequence[CachedTile], classes: Classes) -> np.ndarray:
    """`[set, class]`: each class alone, then each set of several that some code stands for."""
    alone = np.eye(len(classes), dtype=bool)
    rows = np.concatenate([alone, *(tile.allowed(classes) for tile in tiles)])
    return np.concatenate([alone, np.unique(rows[rows.sum(1) > 1], axis=0)])


class _SceneItems:
    def __init__(
        self,
        tiles: Sequence[CachedTile],
        pipeline: Pipeline,
        classes: Classes,
        sets: np.ndarray | None = None,
    ) -> None:
        self.pipeline, self.tiles = pipeline, [tile for tile in tiles if tile.voxels]
        self.sets = sets = np.eye(len(classes), dtype=bool) if sets is None else sets
        self._set_of_code = [(tile.allowed(classes)[:, None] == sets).all(2) for tile in self.tiles]
        per_tile = [
            tile.totals @ own for tile, own in zip(self.tiles, self._set_of_code, strict=True)
        ]
        self.totals = np.array(per_tile, np.int64).reshape(-1, len(sets))  # [tile, set] points

    def labels(self, number: int, rows: np.ndarray) -> torch.Tensor:
        """`[voxels, set]` counts."""
        counts, sets = self.tiles[number].open().counts[rows], self._set_of_code[number]
        return torch.from_numpy(
            np.stack([counts[:, codes].sum(1, np.int32) for codes in sets.T], 1)
        )


class RandomCrops(_SceneItems):
    """An epoch's crops hold about as many voxels as have labels."""

    augmentation = Augmentation()
    rehearsal: "RandomCrops | None" = None  # It gives `REHEARSED` of the crops.

    @functools.cached_property
    def _labelled(self) -> np.ndarray:
        shares = self.totals.sum(1) / [max(1, sum(tile.totals)) for tile in self.tiles]
        return shares * [tile.voxels for tile in self.tiles]

    @property
    def frequencies(self) -> np.ndarray:
        """The points of each class. Those under a set of classes are shared among them."""
        own = self.totals.sum(0) @ (self.sets / self.sets.sum(1, keepdims=True))
        if self.rehearsal is None:
            return own
        other = self.rehearsal.frequencies
        return own + other * own.sum() / other.sum() * REHEARSED / (1 - REHEARSED)

    def __len__(self) -> int:
        # A small data set still needs some steps in each epoch.
        return max(32, int(self._labelled.sum()) // self.pipeline.cut.points)

    @property
    def sizes(self) -> list[int]:
        return [self.pipeline.cut.points] * len(self)

    def _centre(self, number: int, random: np.random.Generator) -> np.ndarray:
        voxels = self.tiles[number].voxels
        for rows in (random.integers(voxels, size=_CENTRE_DRAWS), None):
            rows = np.arange(voxels) if rows is None else rows
            if len(labelled := rows[self.labels(number, rows).any(1).numpy()]):
                break
        return random.choice(labelled, 1)

    def get(self, index: int, random: np.random.Generator | None) -> Data:
        random = random or np.random.default_rng(index)
        if self.rehearsal is not None and random.random() < REHEARSED:
            return self.rehearsal.get(index, random)
        # By the root of their size, so that one large site does not drown the small ones.
        shares = np.sqrt(self._labelled)
        number = random.choice(len(shares), p=shares / shares.sum())
        tile = self.tiles[number].open()
        rows = tile.index.around(self._centre(number, random), self.pipeline.cut.points)
        crop = subset(tile.scene, rows)
        crop.update({"y": self.labels(number, rows), "traits": self.pipeline.ask("traits")})
        return self.pipeline.augmented(crop, np.arange(len(rows)), random, self.augmentation)


@functools.lru_cache(maxsize=2)
def _cores(tile: CachedTile, cut: Crops) -> list[np.ndarray]:
    opened = tile.open()
    return [core for core in cut.cores(opened.index, opened.wanted) if opened.counts[core].any()]


class Pieces(_SceneItems):
    """The pieces that prediction cuts the scenes into. Only a piece's core has labels.

    `examples` has the number of each tile's file.
    """

    examples: Mapping[CachedTile, int] = {}

    @property
    def batch_size(self) -> int:
        return self.pipeline.cut.batch_size

    @functools.cached_property
    def _firsts(self) -> np.ndarray:
        return np.cumsum([0, *(len(_cores(tile, self.pipeline.cut)) for tile in self.tiles)])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def piece(self, index: int) -> Data:
        number, cut = int(self._firsts.searchsorted(index, side="right")) - 1, self.pipeline.cut
        tile, core = self.tiles[number].open(), _cores(self.tiles[number], cut)
        rows, is_core = cut.around(tile.index, core[index - self._firsts[number]])
        labels = self.labels(number, rows) * torch.from_numpy(is_core)[:, None]
        example = torch.tensor([self.examples.get(self.tiles[number], 0)])
        return cut.take(tile.scene, rows).update({"y": labels, "example": example})

    def get(self, index: int, random: np.random.Generator | None) -> Data:
        return self.pipeline.finish(self.piece(index))
