"""From one object's points or mesh to a model's input."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

from pcgraph.errors import InputError
from pcgraph.io import PointCloud, sample_surface
from pcgraph.transforms.augment import Augmentation


class Shape(NamedTuple):
    """Points around their mean, within the unit ball."""

    pos: np.ndarray
    x: np.ndarray | None
    rows: np.ndarray  # Where each point was in the input.


@dataclass(frozen=True)
class ShapePreprocessing:
    """The model sees `points` points of an object, or all if that is None or it has fewer."""

    kind: ClassVar[str] = "shape"

    points: int | None = 1024
    fields: tuple[str, ...] = ()

    def from_cloud(self, cloud: PointCloud) -> Shape:
        if cloud.faces is not None and self.points is not None and not self.fields:
            cloud = sample_surface(cloud, 2 * self.points)
        x = np.column_stack([cloud.field(name) for name in self.fields]) if self.fields else None
        return self.from_arrays(cloud.xyz, x, cloud.name)

    def from_arrays(self, pos: np.ndarray, x: np.ndarray | None, name: str) -> Shape:
        """Keeps twice the points needed, so that training can draw different ones each time."""
        rows = np.arange(len(pos))
        if not np.isfinite(pos).all():
            rows = rows[np.isfinite(pos).all(1)]
        if len(rows) == 0:
            raise InputError(f"{name}: it has no point with finite coordinates")
        if self.points is not None and len(rows) > self.points:
            # Drawn from the points in order of position, so that the file's order does not matter.
            across = np.einsum("nd,d->n", pos[rows], np.pi ** -np.arange(pos.shape[1]))
            count = min(len(rows), 2 * self.points)
            drawn = np.random.default_rng(0).choice(len(rows), count, replace=False)
            rows = rows[np.argsort(across)[drawn]]
        centred = pos[rows].astype(np.float64)
        centred -= centred.mean(0)
        radius = np.sqrt(np.einsum("nd,nd->n", centred, centred).max())
        features = None if x is None else x[rows].astype(np.float32)
        return Shape((centred / (radius or 1)).astype(np.float32), features, rows)

    def to_data(
        self,
        shape: Shape,
        random: np.random.Generator | None = None,
        augmentation: Augmentation | None = None,
    ) -> Data:
        """The same points every time or, given `random`, a fresh and augmented draw."""
        pos, chosen = shape.pos, np.arange(len(shape.pos))[: self.points]
        if random is not None and len(chosen) < len(pos):
            chosen = random.permutation(len(pos))[: self.points]
        pos = pos[chosen]
        if random is not None and augmentation is not None:
            pos = augmentation(pos, random)
        x = None if shape.x is None else torch.from_numpy(shape.x[chosen])
        return Data(pos=torch.from_numpy(pos), x=x)
