"""Labelled scenes: random crops for training, and pieces that count each point once for scoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

from pcgraph.data.cache import cached, content_key
from pcgraph.data.scene_sources import Source
from pcgraph.errors import InputError
from pcgraph.io.units import finite_points
from pcgraph.metrics import histograms
from pcgraph.superpoints import default_voxel
from pcgraph.transforms import Augmentation, Classes, ScenePreprocessing, attributes
from pcgraph.transforms.augment import resurveyed
from pcgraph.transforms.crops import CropIndex
from pcgraph.transforms.scenes import Scene

MOST_CODES = 256
# Where the held-out strips start, as shares of a scene's points along its longer side.
_STRIPS = {"val": 0.25, "test": 0.75}


class Survey(NamedTuple):
    """What the defaults are chosen from."""

    voxel: float
    features: list[str]
    points: int


@dataclass
class LabelledScene:
    scene: Scene
    codes: np.ndarray  # [K]: the label codes that occur
    counts: np.ndarray  # [V, K]: each voxel's points under each
    classes: Classes | None = None  # As in its `Source`.

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def index(self) -> CropIndex:
        return CropIndex(self.scene.pos)

    def part(self, split: str, share: float) -> "LabelledScene":
        """The strip across the scene for "val" or "test", or for "train" all but those two."""
        along = max(self.scene.pos[:, :2].T, key=lambda v: np.ptp(np.quantile(v, [0.02, 0.98])))
        place = (along.argsort(kind="stable").argsort() + 0.5) / len(along)
        strips = {name: abs(place - middle) < share / 2 for name, middle in _STRIPS.items()}
        rows = np.flatnonzero(strips.get(split, ~(strips["val"] | strips["test"])))
        return LabelledScene(self.scene.take(rows), self.codes, self.counts[rows], self.classes)

    def allowed(self, classes: Classes) -> np.ndarray:
        """`[K, class]`: the classes that each code may stand for."""
        own = (self.classes or classes).as_dict()
        return np.stack([np.isin(self.codes, own.get(name, [])) for name in classes.names], axis=1)


def survey(source: Source, cache: Path) -> Survey:
    def measure() -> dict[str, np.ndarray]:
        cloud = source.read()
        found = np.isin(list(attributes.SOURCES), attributes.available(cloud))
        return {
            "sizes": np.array([default_voxel(finite_points(cloud)[1]), len(cloud)]),
            "found": found,
        }

    stored = cached(cache, source.files, "survey", measure)
    features = [
        name for name, found in zip(attributes.SOURCES, stored["found"], strict=True) if found
    ]
    return Survey(float(stored["sizes"][0]), features, int(stored["sizes"][1]))


def load_scene(
    source: Source,
    preprocessing: ScenePreprocessing,
    label_field: str | None,
    cache: Path,
    variant: tuple[int, float, float] | None = None,
) -> LabelledScene:
    """`variant` is the number, share and relief of a copy made by `resurveyed`."""

    def prepare() -> dict[str, np.ndarray]:
        cloud = source.read()
        attributes.check(cloud, preprocessing.fields)
        rows, xyz = finite_points(cloud)
        labels = cloud.labels(label_field)[rows]
        values = attributes.read(cloud, preprocessing.features, preprocessing.optional)[rows]
        if variant is not None:
            random = np.random.default_rng([variant[0], int(content_key(source.files), 16)])
            kept, xyz = resurveyed(xyz, *variant[1:], preprocessing.voxel, random)
            labels, values = labels[kept], values[kept]
        codes, numbers = np.unique(labels, return_inverse=True)
        if len(codes) > MOST_CODES:
            raise InputError(
                f"{cloud.name}: {cloud.label_field(label_field)} has {len(codes):,} different "
                f"values, so it is not classes; the limit is {MOST_CODES}"
            )
        scene, voxels = preprocessing.from_arrays(xyz, values)
        counts = histograms(voxels.owner, numbers, len(codes))
        narrow = counts.astype(np.min_scalar_type(counts.max(initial=0)))
        return {**scene._asdict(), "codes": codes, "counts": narrow}

    settings = (
        preprocessing.voxel,
        preprocessing.features,
        preprocessing.optional,
        label_field,
        variant,
    )
    stored = cached(cache, source.files, settings, prepare)
    scene = Scene(*(stored[name] for name in Scene._fields))
    return LabelledScene(scene, stored["codes"], stored["counts"], source.classes)


def label_sets(scenes: Sequence[LabelledScene], classes: Classes) -> np.ndarray:
    """`[set, class]`: each class alone, then each set of several that some code stands for."""
    rows = np.concatenate([scene.allowed(classes) for scene in scenes])
    return np.concatenate(
        [np.eye(len(classes), dtype=bool), np.unique(rows[rows.sum(1) > 1], axis=0)]
    )


class _SceneItems:
    def __init__(
        self,
        scenes: Sequence[LabelledScene],
        preprocessing: ScenePreprocessing,
        classes: Classes,
        sets: np.ndarray | None = None,
    ) -> None:
        self.preprocessing, self.scenes = preprocessing, [scene for scene in scenes if len(scene)]
        sets = np.eye(len(classes), dtype=bool) if sets is None else sets
        self._set_of_code = [(s.allowed(classes)[:, None] == sets).all(2) for s in self.scenes]

    def labels(self, number: int, rows: np.ndarray | slice) -> torch.Tensor:
        """`[voxels, set]` counts."""
        counts, sets = self.scenes[number].counts[rows], self._set_of_code[number]
        return torch.from_numpy(
            np.stack([counts[:, codes].sum(1, np.int32) for codes in sets.T], 1)
        )

    def totals(self) -> np.ndarray:
        """The number of points under each set."""
        per_scene = zip(self.scenes, self._set_of_code, strict=True)
        return np.sum([scene.counts.sum(0, np.int64) @ sets for scene, sets in per_scene], axis=0)


class Crops(_SceneItems):
    """An epoch's crops hold about as many voxels as the scenes do."""

    augmentation: Augmentation | None = None

    @cached_property
    def _centres(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.labels(n, slice(None)).any(1)) for n in range(len(self.scenes))]

    def __len__(self) -> int:
        # A small data set still needs some steps in each epoch.
        return max(32, sum(map(len, self._centres)) // self.preprocessing.points)

    def get(self, index: int, random: np.random.Generator | None) -> Data:
        random = random or np.random.default_rng(index)
        # By the root of their size, so that one large site does not drown the small ones.
        shares = np.sqrt([len(centres) for centres in self._centres])
        number = random.choice(len(shares), p=shares / shares.sum())
        labelled = self.scenes[number]
        rows = labelled.index.around(
            random.choice(self._centres[number], 1), self.preprocessing.points
        )
        data = self.preprocessing.to_data(labelled.scene.take(rows), random, self.augmentation)
        data.y = self.labels(number, rows)
        return data


class Pieces(_SceneItems):
    """The pieces that prediction cuts the scenes into. Only a piece's core has labels."""

    @property
    def batch_size(self) -> int:
        return 16 if self.preprocessing.regularization is None else 1

    @cached_property
    def _pieces(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        cut = self.preprocessing.pieces
        return [(n, *piece) for n, scene in enumerate(self.scenes) for piece in cut(scene.index)]

    def __len__(self) -> int:
        return len(self._pieces)

    def get(self, index: int, random: np.random.Generator | None) -> Data:
        number, rows, core = self._pieces[index]
        data, labels = (
            self.preprocessing.to_data(self.scenes[number].scene.take(rows)),
            self.labels(number, rows),
        )
        data.y = torch.zeros_like(labels)
        data.y[core] = labels[core]
        return data
