"""Labelled scenes, prepared into cached tiles that are read as they are needed."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch_geometric.data import Data
from torch_geometric.transforms import Compose

from pcgraph.classes import MOST_CODES
from pcgraph.data.cache import cached
from pcgraph.data.scene_sources import Source
from pcgraph.data.strips import Strips
from pcgraph.errors import InputError
from pcgraph.fingerprint import fingerprint
from pcgraph.io import PointCloud
from pcgraph.io.delivery import has_las_codes
from pcgraph.io.digest import content_key
from pcgraph.io.output import atomic
from pcgraph.io.survey import Measures, measure
from pcgraph.io.units import finite_points
from pcgraph.superpoints import default_voxel
from pcgraph.tiling import adjoining
from pcgraph.tiling.adjoining import Footprint
from pcgraph.tiling.spool import spool_in
from pcgraph.tiling.tiles import DEFAULT_MEMORY, Tile, Tiling, fits, single_tile, tiles
from pcgraph.transforms import Classes, Pipeline, attributes
from pcgraph.transforms.augment import resurveyed
from pcgraph.transforms.crops import CropIndex
from pcgraph.transforms.points import rows_for, subset

_SPARSEST = 12  # In voxels: a thinned copy with a wider spacing has no shapes left to learn.
_OPEN_VOXELS = 20_000_000  # About a gigabyte.


Around = tuple[Footprint, list[Path]]  # A scene's place, and the rims of those that adjoin it.


class Variant(NamedTuple):
    """A copy of a scene made by `resurveyed`."""

    number: int
    share: float
    relief: float


@dataclass
class OpenTile:
    scene: Data
    counts: np.ndarray  # [V, K]: each voxel's points under each code; none in the tile's margin
    wanted: np.ndarray | None = None  # The voxels that `predict` would label, if not all.

    @cached_property
    def index(self) -> CropIndex:
        return CropIndex(self.scene.pos.numpy())


_open: OrderedDict[Any, OpenTile] = OrderedDict()
_opening = threading.Lock()


@dataclass(frozen=True)
class CachedTile:
    path: Path
    codes: tuple[int, ...]  # The label codes that occur.
    totals: tuple[int, ...]  # The points under each.
    voxels: int
    are_las_codes: bool
    measures: Measures | None
    classes: Classes | None = None  # As in its `Source`.
    strip: tuple[Strips, str, bool] | None = None

    def part(self, strips: Strips, split: str, is_cut: bool) -> "CachedTile":
        """Only the labels in `split`, and if it `is_cut`, only those voxels."""
        part = replace(self, strip=(strips, split, is_cut))
        counts = part.open().counts
        return replace(part, totals=tuple(counts.sum(0, np.int64).tolist()), voxels=len(counts))

    def allowed(self, classes: Classes) -> np.ndarray:
        """`[K, class]`: the classes that each code may stand for."""
        own = (self.classes or classes).as_dict()
        return np.stack([np.isin(self.codes, own.get(name, [])) for name in classes.names], axis=1)

    def _load(self) -> OpenTile:
        try:
            stored = load_file(self.path)
        except SafetensorError as error:
            self.path.unlink()
            raise InputError(
                f"{self.path}: this cached tile was damaged; run again to remake it"
            ) from error
        wanted = stored.pop("wanted").numpy() if "wanted" in stored else None
        counts, scene = stored.pop("y").numpy(), Data(**stored)
        if self.strip is None:
            return OpenTile(scene, counts, wanted)
        strips, split, is_cut = self.strip
        inside = strips.holds(split, scene.pos.numpy()[:, :2], counts)
        if not is_cut:
            return OpenTile(scene, counts * inside[:, None], wanted)
        rows = np.flatnonzero(inside)
        return OpenTile(subset(scene, rows), counts[rows])

    def open(self) -> OpenTile:
        """Its arrays. Those of the tiles opened last stay in memory."""
        key = self.path, self.strip
        with _opening:
            tile = _open[key] = _open.pop(key) if key in _open else self._load()
            while (
                len(_open) > 1 and sum(len(each.counts) for each in _open.values()) > _OPEN_VOXELS
            ):
                _open.popitem(last=False)
        return tile


def survey(source: Source, cache: Path) -> dict[str, Any]:
    """What the defaults are chosen from: its `voxel`, its `features` and its number of `points`."""

    def make(_: Path) -> dict[str, Any]:
        reader = source.open().through(source.counted)
        seen = reader.overview()
        return {
            "voxel": default_voxel(finite_points(reader.patch(seen)).xyz),
            "features": attributes.available(seen.sample),
            "points": reader.count,
        }

    return cached(cache, source.files, ["survey", attributes.USUAL, _how_read(source)], make)


def _how_read(source: Source) -> list[Any]:
    return [source.columns, repr(source.counted)]


def footprint(source: Source, tiling: Tiling, cache: Path) -> Footprint | None:
    def make(_: Path) -> dict[str, Any]:
        return {"place": adjoining.footprint(source.open(), tiling)}

    place = cached(cache, source.files, ["place", tiling.margin, _how_read(source)], make)["place"]
    return place and Footprint(*place)


def rim(source: Source, tiling: Tiling, cache: Path, place: Footprint) -> Path:
    def make(stem: Path) -> dict[str, Any]:
        adjoining.save_rim(source.open(), place, tiling, stem.with_suffix(".rim"))
        return {"files": [f"{stem.name}.rim"]}

    return cache / cached(cache, source.files, [repr(tiling), source.columns], make)["files"][0]


def _tiles(
    source: Source, pipeline: Pipeline, label_field: str | None, cache: Path, around: Around | None
) -> Iterator[tuple[Tile, bool]]:
    """Each with whether its labels are LAS codes."""
    reader, tiling = source.open(), pipeline.tiling(DEFAULT_MEMORY, source.counted)
    head = reader.head()
    attributes.check(head, pipeline.fields)
    head.labels(label_field)
    field = head.label_field(label_field) or ""
    are_las_codes = field == "classification" and has_las_codes(head)
    context = around and adjoining.context(*around, tiling.most // 4)
    if fits(reader, tiling, context):
        yield single_tile(source.counted(reader.whole()), context), are_las_codes
        return
    with spool_in(cache) as spool:
        for tile in tiles(reader, replace(tiling, fields=[*tiling.fields, field]), spool, context):
            yield tile, are_las_codes


def _voxels(
    tile: Tile, pipeline: Pipeline, label_field: str | None, variant: Variant | None, seed: Any
) -> tuple[np.ndarray, Measures | None, Data]:
    """The codes that occur, the measures, and the voxels with their counts of each as `y`."""
    cloud, (read, *steps) = tile.cloud, pipeline.whole_steps
    data = read(Data(cloud=cloud, scene=tile.whole))
    labels = np.where(tile.is_own, cloud.labels(label_field), -1)[data.rows]
    if variant is not None:
        random = np.random.default_rng(seed)
        kept, xyz = resurveyed(data.pos.numpy(), *variant[1:], pipeline.ask("voxel"), random)
        data, labels = Data(pos=torch.from_numpy(xyz), x=data.x[kept]), labels[kept]
        cloud = PointCloud(xyz, name=cloud.name, units=(1, 1))
    codes = np.unique(labels[labels >= 0])
    if len(codes) > MOST_CODES:
        raise InputError(
            f"{cloud.name}: {tile.cloud.label_field(label_field)} has {len(codes):,} different "
            f"values, so it is not classes; the limit is {MOST_CODES}"
        )
    data.y = torch.from_numpy(np.where(labels < 0, -1, codes.searchsorted(labels)))
    data = Compose(steps)(data)
    if variant is None and not tile.is_own.all():
        data.wanted = torch.from_numpy(rows_for(data, tile.is_wanted))
    return codes, measure(cloud), data


def prepare(
    source: Source,
    pipeline: Pipeline,
    label_field: str | None,
    cache: Path,
    variant: Variant | None = None,
    around: Around | None = None,
) -> list[CachedTile]:
    """The scene's tiles that have labels. A scene that fits in memory is one tile."""

    def make(stem: Path) -> dict[str, Any]:
        entry: dict[str, list[Any]] = {"files": [], "tiles": []}
        for number, (tile, is_las) in enumerate(
            _tiles(source, pipeline, label_field, cache, around)
        ):
            seed = [variant.number if variant else 0, int(content_key(source.files), 16), number]
            codes, measures, data = _voxels(tile, pipeline, label_field, variant, seed)
            is_too_thin = not measures or measures.spacing > _SPARSEST * pipeline.ask("voxel")
            if len(codes) == 0 or (variant and is_too_thin):
                continue
            entry["files"].append(f"{stem.name}-{number}.safetensors")
            entry["tiles"].append(
                [codes.tolist(), data.y.sum(0).tolist(), len(data.pos), is_las, measures]
            )
            data.y = data.y.to(torch.uint8 if data.y.max() < 256 else torch.int32)
            with atomic(cache / entry["files"][-1]) as partial:
                partial.write_bytes(
                    save({k: v.contiguous() for k, v in data if isinstance(v, torch.Tensor)})
                )
        return entry

    steps = [
        [type(step).__name__, fingerprint(step), fingerprint(vars(step))]
        for step in pipeline.whole_steps
    ]
    rims = around and [path.name for path in around[1]]
    entry = cached(
        cache, source.files, [steps, label_field, variant, _how_read(source), rims], make
    )
    return [
        CachedTile(
            cache / name,
            tuple(codes),
            tuple(totals),
            voxels,
            is_las,
            found and Measures(*found),
            source.classes,
        )
        for name, (codes, totals, voxels, is_las, found) in zip(
            entry["files"], entry["tiles"], strict=True
        )
    ]
