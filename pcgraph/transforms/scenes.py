"""From a scene's points to a model's input."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pcgraph.io import PointCloud
from pcgraph.io.chunks import Whole
from pcgraph.io.units import finite_points
from pcgraph.superpoints import Neighbourhoods, SuperpointGraph, prune
from pcgraph.superpoints.ground import cell_size
from pcgraph.superpoints.pruning import Voxels
from pcgraph.transforms import attributes
from pcgraph.transforms.augment import Augmentation
from pcgraph.transforms.crops import CropIndex

_GEOMETRY_CHANNELS = 10
# The most voxels that a superpoint model sees at once; it bounds the network's memory.
_LARGEST_PIECE = 4_000_000


class Scene(NamedTuple):
    """A scene's voxels, in metres around its middle."""

    pos: np.ndarray  # [V, 3]
    heights: np.ndarray  # [V, 3], as `pcgraph.superpoints.heights` gives them
    attributes: np.ndarray  # [V, channels]

    def take(self, rows: np.ndarray) -> "Scene":
        if len(rows) == len(self.pos):
            return self
        return Scene(*(array.take(rows, axis=0) for array in self))


class SuperpointData(Data):
    """Adds `neighbors` [N, k] and `superpoint` [N] to the points, and the superpoint graph:
    `super_pos`, `super_size`, `super_deviations`, `super_edge_index` and `super_edge_attr`."""

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if key in ("superpoint", "super_edge_index"):
            return len(self.super_size)
        return (
            self.num_nodes if key == "neighbors" else super().__inc__(key, value, *args, **kwargs)
        )


@dataclass(frozen=True)
class ScenePreprocessing:
    """Voxels of side `voxel` metres, with their local shape, their heights and `features`.

    With a `regularization`, the model gets superpoints. Without, it gets crops of `points` voxels.
    """

    kind: ClassVar[str] = "scene"

    voxel: float
    features: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # Those of the features that a file may lack.
    points: int = 4096
    regularization: float | None = None
    min_size: int = 10

    @property
    def fields(self) -> tuple[str, ...]:
        needed = (feature for feature in self.features if feature not in self.optional)
        return tuple(name for feature in needed for name in attributes.fields_of(feature))

    @property
    def used_fields(self) -> tuple[str, ...]:
        """`fields`, and those that are used where a file has them."""
        return tuple(name for feature in self.features for name in attributes.fields_of(feature))

    @property
    def channels(self) -> int:
        return _GEOMETRY_CHANNELS + sum(map(attributes.width, self.features))

    @property
    def cell(self) -> float:
        return cell_size(self.voxel)

    def attributes(self, cloud: PointCloud, whole: Whole) -> np.ndarray:
        return attributes.read(cloud, self.features, self.optional, whole.sample)

    def from_arrays(
        self, xyz: np.ndarray, values: np.ndarray, corner: np.ndarray | None
    ) -> tuple[Scene, Voxels]:
        voxels = prune(xyz, self.voxel, corner)
        found = np.stack(voxels.heights(self.voxel), axis=1)
        return Scene(voxels.pos, found, voxels.mean(values)), voxels

    def from_cloud(self, cloud: PointCloud, whole: Whole | None = None) -> tuple[Scene, np.ndarray]:
        """The scene, and each point's voxel (-1 where the point is not finite)."""
        attributes.check(cloud, self.fields)
        whole = whole or Whole.of(cloud)
        rows, xyz, corner = finite_points(cloud, whole.corner)
        scene, voxels = self.from_arrays(xyz, self.attributes(cloud, whole)[rows], corner)
        owner = np.full(len(cloud), -1)
        owner[rows] = voxels.owner
        return scene, owner

    @property
    def _piece_size(self) -> int:
        return self.points if self.regularization is None else _LARGEST_PIECE

    def cores(self, index: CropIndex) -> Iterator[np.ndarray]:
        """Cut a scene's voxels into the sets that are labelled together."""
        size = self._piece_size
        share = 1 if len(index.xy) <= size else 0.5 if self.regularization is None else 0.8
        return index.cores(max(1, int(share * size)))

    def piece(self, index: CropIndex, core: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The voxels that the model sees to label `core`, and the core's places among them."""
        rows = index.around(core, self._piece_size)
        return rows, core if len(rows) == len(index.xy) else rows.searchsorted(core)

    def _features(self, scene: Scene, local: Neighbourhoods) -> Tensor:
        shape, normals, deviations = local.geometry
        height = torch.from_numpy(scene.heights) / self.cell
        # A few centimetres decide between ground and grass, and metres between a car and a roof.
        fine = (height * torch.tensor([10, 10, 2])).asinh().clamp(-4, 7) / 3
        coarse = height[:, :1].clamp(-2, 20) / 5
        reach = (deviations[:, ::2] / self.voxel + 0.02).log().clamp(max=4) / 2
        columns = [
            shape[:, :3],
            normals[:, 2:],
            reach,
            fine,
            coarse,
            torch.from_numpy(scene.attributes),
        ]
        return torch.cat(columns, dim=1)

    def to_data(
        self,
        scene: Scene,
        random: np.random.Generator | None = None,
        augmentation: Augmentation | None = None,
    ) -> Data:
        """A piece of a scene as a model takes it; augmented, if `random` is given."""
        placed = scene.pos - np.median(scene.pos[:: 1 + len(scene.pos) // 500], axis=0)
        if random is not None and augmentation is not None:
            placed = augmentation(placed, random)
            widths = list(map(attributes.width, self.features))
            kept = np.repeat(random.random(len(widths)) >= augmentation.feature_dropout, widths)
            scene = scene._replace(attributes=scene.attributes * kept)
        pos = torch.from_numpy(placed)
        local = Neighbourhoods.of(pos, self.voxel)
        x = self._features(scene, local)
        if self.regularization is None:
            # About the unit ball for a flat crop with a point in every voxel.
            return Data(
                pos=(pos / (self.voxel * math.sqrt(self.points / math.pi))).clamp(-50, 50), x=x
            )
        height = torch.from_numpy(scene.heights[:, 0] / self.cell)
        labels = local.superpoints(height, self.regularization, self.min_size)
        pos = pos / self.voxel
        graph = SuperpointGraph.build(pos, labels, local.table, 1.0)
        return SuperpointData(
            pos=pos,
            x=x,
            neighbors=local.table,
            superpoint=labels,
            super_pos=graph.pos,
            super_size=graph.sizes,
            super_deviations=graph.deviations,
            super_edge_index=graph.edge_index,
            super_edge_attr=graph.edge_attr,
        )
