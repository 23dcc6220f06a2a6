"""The transforms from a scene's points to crops of its voxels. Lengths are in metres."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from pcgraph.errors import InputError
from pcgraph.io.chunks import SceneSummary
from pcgraph.io.units import finite_points
from pcgraph.metrics import histograms
from pcgraph.superpoints import Neighbourhoods, heights, prune
from pcgraph.superpoints.ground import cell_size
from pcgraph.superpoints.local import asinh
from pcgraph.transforms import attributes
from pcgraph.transforms.crops import CropIndex
from pcgraph.transforms.pipeline import Cut
from pcgraph.transforms.points import Traits, subset

# The most voxels that a model sees at once; it bounds the network's memory.
_LARGEST_PIECE = 4_000_000
_CONTEXT = 0.25  # What is seen around the wanted voxels, in widths of a crop to train on.
_FARTHEST_START = 500  # Metres from the origin, within which a sweep has its nearest point.


@dataclass(frozen=True)
class ReadScene(BaseTransform):
    """The finite points of `data.cloud` in metres with z up, and its `features` on one scale."""

    is_upright: ClassVar[bool] = True

    features: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # Those of the features that a file may lack.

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
        return len(self.used_fields)

    @property
    def traits(self) -> Traits:
        return Traits(feature_widths=tuple(len(attributes.fields_of(f)) for f in self.features))

    def forward(self, data: Data) -> Data:
        cloud = data.cloud
        attributes.check(cloud, self.fields)
        scene = data.scene if "scene" in data else SceneSummary.of(cloud)
        rows, xyz, corner = finite_points(cloud, scene.corner)
        x = attributes.read(cloud, self.features, self.optional, scene.sample)[rows]
        kept = {"rows": np.arange(len(cloud))[rows], "traits": self.traits, "name": cloud.name}
        return Data(pos=torch.from_numpy(xyz), x=torch.from_numpy(x), corner=corner, **kept)


@dataclass(frozen=True)
class AroundSensor(BaseTransform):
    """Checks that a sweep is measured from its sensor, as a range image needs."""

    typical_length: ClassVar[float] = 5

    def forward(self, data: Data) -> Data:
        name = getattr(data, "name", "the cloud")
        if len(data.pos) == 0:
            raise InputError(f"{name}: it has no point with finite coordinates")
        if (nearest := float(data.pos.norm(dim=1).min())) > _FARTHEST_START:
            raise InputError(
                f"{name}: its nearest point is {nearest:,.0f} from the origin, but this model "
                "takes a sweep in metres from its sensor. Give any other unit with --units"
            )
        data.pos = data.pos.float()
        return data


@dataclass(frozen=True)
class Voxelize(BaseTransform):
    """Averages `pos` and `x` in cubes of side `voxel`. `owner` is each point's cube.

    Positions become float32 around `origin`, and `above_voxel` is how much higher each point was.
    Labels in `y` become each cube's count of each.
    """

    voxel: float

    @property
    def typical_length(self) -> float:
        return 20 * self.voxel

    def forward(self, data: Data) -> Data:
        voxels = prune(data.pos.numpy(), self.voxel, getattr(data, "corner", None))
        found = Data(**{k: value for k, value in data if not isinstance(value, torch.Tensor)})
        found.pos, found.owner = torch.from_numpy(voxels.pos), voxels.owner
        found.origin, found.corner = voxels.origin, voxels.anchor - voxels.origin
        z = data.pos.numpy()[:, 2]
        found.above_voxel = (z - voxels.origin[2]).clip(-1e30, 1e30).astype(
            np.float32
        ) - voxels.pos[voxels.owner, 2]
        if data.x is not None:
            found.x = torch.from_numpy(voxels.mean(data.x.numpy()))
        if data.y is not None:
            labels = data.y.numpy()
            found.y = torch.from_numpy(histograms(voxels.owner, labels, labels.max(initial=-1) + 1))
        return found


@dataclass(frozen=True)
class Heights(BaseTransform):
    """Adds `heights` [N, 3], as `pcgraph.superpoints.heights` gives them."""

    voxel: float

    def forward(self, data: Data) -> Data:
        found = heights(data.pos.numpy(), cell_size(self.voxel), getattr(data, "corner", None))
        data.heights = torch.from_numpy(np.stack(found, axis=1))
        return data


@dataclass(frozen=True)
class Crops(Cut):
    """Parts of a scene as seen from above, each around its own middle.

    With `predicts_whole`, they are `points` large only in training, and otherwise as large as fits.
    """

    points: int
    predicts_whole: bool = False

    @property
    def batch_size(self) -> int:
        return 1 if self.predicts_whole else super().batch_size

    def draw(self, data: Data, random: np.random.Generator | None) -> np.ndarray:
        centre = np.zeros(1, int) if random is None else random.integers(len(data.pos), size=1)
        return CropIndex(data.pos.numpy()).around(centre, self.points)

    @property
    def _most(self) -> int:
        return _LARGEST_PIECE if self.predicts_whole else self.points

    def cores(self, index: CropIndex, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Cut a scene's voxels, or these `rows` of them, into sets that are labelled together."""
        share = 1 if len(index.xy) <= self._most else 0.8 if self.predicts_whole else 0.5
        return index.cores(max(1, int(share * self._most)), rows)

    def around(self, index: CropIndex, core: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The voxels that the model sees to label `core`, and which of them are the core."""
        if self.predicts_whole and self.points < len(core) < len(index.xy) <= self._most:
            # A tile's wide margin is for the ground. The model has learned from small crops.
            rows = index.beside(core, _CONTEXT * self.points**0.5)
        else:
            rows = index.around(core, self._most)
        is_core = np.zeros(len(index.xy), bool)
        is_core[core] = True
        return rows, is_core[rows]

    def cover(self, data: Data) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        index = CropIndex(data.pos.numpy())
        return (self.around(index, core) for core in self.cores(index, data.get("wanted")))

    def take(self, data: Data, rows: np.ndarray) -> Data:
        piece = copy.copy(data) if len(rows) == len(data.pos) else subset(data, rows)
        pos = piece.pos.numpy()
        piece.pos = torch.from_numpy(pos - np.median(pos[:: 1 + len(pos) // 500], axis=0))
        return piece


def neighbourhoods_of(data: Data, voxel: float) -> Neighbourhoods:
    """Found once, and kept as `data.local` for the later steps."""
    if "local" not in data:
        data.local = Neighbourhoods.of(data.pos.float(), voxel)
    return data.local


@dataclass(frozen=True)
class LocalShape(BaseTransform):
    """Puts ten features before `x`: six of each neighbourhood's shape, and four of `heights`."""

    channels: ClassVar[int] = 10

    voxel: float

    def forward(self, data: Data) -> Data:
        shape, normals, deviations = neighbourhoods_of(data, self.voxel).geometry
        height = data.heights / cell_size(self.voxel)
        # A few centimetres decide between ground and grass, and metres between a car and a roof.
        fine = asinh(height * torch.tensor([10, 10, 2])).clamp(-4, 7) / 3
        coarse = height[:, :1].clamp(-2, 20) / 5
        reach = (deviations[:, ::2] / self.voxel + 0.02).log().clamp(max=4) / 2
        columns = [shape[:, :3], normals[:, 2:], reach, fine, coarse]
        data.x = torch.cat(columns if data.x is None else [*columns, data.x], dim=1)
        return data


@dataclass(frozen=True)
class Rescale(BaseTransform):
    """Measures the positions in this `unit`, and keeps them within any `limit`."""

    unit: float
    limit: float | None = None

    def forward(self, data: Data) -> Data:
        pos = data.pos / self.unit
        data.pos = pos if self.limit is None else pos.clamp(-self.limit, self.limit)
        return data
