"""A model's preprocessing: PyG transforms, one of which cuts a cloud into what the model sees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from pcgraph.io import PointCloud
from pcgraph.io.chunks import SceneSummary
from pcgraph.io.delivery import Counted
from pcgraph.tiling.tiles import MARGIN_VOXELS, MOST_POINTS, Tiling, points_within
from pcgraph.transforms.augment import Augmentation
from pcgraph.transforms.points import subset


class Cut(BaseTransform):
    """Chooses the points that a model sees at once. As a transform, it gives the first piece."""

    points: int | None  # In a piece to train on; None for all.

    @property
    def batch_size(self) -> int:
        """The pieces that are predicted together."""
        return 16 if self.points else 1

    def size(self, data: Data) -> int:
        return min(len(data.pos), self.points or len(data.pos))

    def draw(self, data: Data, random: np.random.Generator | None) -> np.ndarray:
        """The rows of one piece: a random one, or always the same."""
        return np.arange(self.size(data))

    def cover(self, data: Data) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows of each piece, and which of them it gives the result for.

        If there is a `data.wanted`, only those rows need a result.
        """
        raise NotImplementedError

    def take(self, data: Data, rows: np.ndarray) -> Data:
        return subset(data, rows)

    def forward(self, data: Data) -> Data:
        return self.take(data, self.draw(data, None))


@dataclass(frozen=True)
class Pipeline:
    """The `steps` before its `Cut` run once on a whole cloud, and those after it on each piece.

    The first step reads `data.cloud`, a `PointCloud`. One that drops or reorders points keeps
    `data.rows`, the place of each in that cloud. One that merges them gives `data.owner`.
    """

    steps: Sequence[Any]

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", tuple(self.steps))
        if sum(isinstance(step, Cut) for step in self.steps) != 1:
            raise ValueError("a pipeline needs one cut: Samples, Patches or Crops")

    @cached_property
    def _place(self) -> int:
        return next(n for n, step in enumerate(self.steps) if isinstance(step, Cut))

    @property
    def cut(self) -> Any:
        return self.steps[self._place]

    @property
    def whole_steps(self) -> Sequence[Any]:
        return self.steps[: self._place]

    def ask(self, name: str, default: Any = None) -> Any:
        """The first step's word on `name`, such as "voxel"."""
        return next((getattr(step, name) for step in self.steps if hasattr(step, name)), default)

    @property
    def fields(self) -> tuple[str, ...]:
        """Those that a file must have."""
        return self.ask("fields", ())

    @property
    def channels(self) -> int:
        """The width of `x` in a piece."""
        return sum(getattr(step, "channels", 0) for step in self.steps)

    @property
    def dimensions(self) -> int:
        return self.ask("model_dimensions", 3)

    def tiling(self, memory: str, counted: Counted) -> Tiling:
        """Without voxels, it sees each file whole."""
        if (voxel := self.ask("voxel")) is None:
            return Tiling(MOST_POINTS, 0, (), counted)
        return Tiling(
            points_within(memory), MARGIN_VOXELS * voxel, self.ask("used_fields"), counted
        )

    def whole(self, source: PointCloud | Data, scene: SceneSummary | None = None) -> Data:
        """`scene` is given where `source` is one tile of it."""
        data = Data(cloud=source, scene=scene) if isinstance(source, PointCloud) else source
        for step in self.whole_steps:
            data = step(data)
        return data

    def finish(self, piece: Data) -> Data:
        """A model's input, from what the cut took."""
        for step in self.steps[self._place + 1 :]:
            piece = step(piece)
        for name in [name for name, value in piece if not isinstance(value, torch.Tensor)]:
            del piece[name]
        return piece

    def piece(self, whole: Data, rows: np.ndarray | None = None) -> Data:
        """A model's input: these `rows`, or else the same points every time."""
        return self.finish(self.cut(whole) if rows is None else self.cut.take(whole, rows))

    def augmented(
        self,
        whole: Data,
        rows: np.ndarray,
        random: np.random.Generator,
        augmentation: Augmentation,
    ) -> Data:
        piece = self.cut.take(whole, augmentation.thinned(rows, random))
        return self.finish(augmentation.apply(piece, random))

    def __call__(self, source: PointCloud | Data) -> Data:
        return self.piece(self.whole(source))
