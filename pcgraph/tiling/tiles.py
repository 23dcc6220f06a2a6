"""A scene of any size and point order, as overlapping tiles that each fit in memory."""

import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io import PointCloud
from pcgraph.io.chunks import SAMPLE_POINTS, Reader, SceneSummary, joined
from pcgraph.io.delivery import Counted
from pcgraph.io.progress import progress
from pcgraph.io.units import metres_per_unit
from pcgraph.tiling.layout import Box, Layout
from pcgraph.tiling.spool import Parked, Spool, as_records

DEFAULT_MEMORY = "2GB"
MOST_POINTS = 4_000_000_000
MARGIN_VOXELS = 64
_SEAM = 1 / 16  # The part of the margin in which superpoints are matched across a border.
# Measured: the libraries, with torch's CUDA build, and the peak for each point of a tile. The first
# holds for every build, so that tiles are cut alike on every machine.
_FIXED_BYTES, _BYTES_PER_POINT = 1_170_000_000, 1_200
_LARGE_TILE = 700_000  # None is halved to less: a wide roof might then be taken for the ground.
_LEAST_BYTES, _LEAST_TILE_BYTES = 1_000_000_000, 200_000_000


def bytes_in(memory: str | float) -> int:
    """For a size such as "2GB" or "1500 MB". A bare number is gigabytes."""
    found = re.fullmatch(r"(\d+(?:[.,]\d+)?)\s*(?:([kmgt])(i?)b?)?", str(memory).strip().lower())
    if found is None:
        raise InputError(f"memory must be a size such as 2GB or 1500MB, not {memory!r}")
    unit = (1024 if found[3] else 1000) ** ("kmgt".index(found[2] or "g") + 1)
    size = float(found[1].replace(",", ".")) * unit
    if size < _LEAST_BYTES:
        raise InputError(
            f"memory must be 1GB or more, as the libraries take most of that, not {memory}"
        )
    return int(size)


def points_within(memory: str | float) -> int:
    """The points that a process with this much memory can work on at once."""
    return max(bytes_in(memory) - _FIXED_BYTES, _LEAST_TILE_BYTES) // _BYTES_PER_POINT


@dataclass(frozen=True)
class Tiling:
    most: int  # The points that a process can work on at once, margins included.
    margin: float  # In metres.
    fields: Sequence[str] = ()  # Those that the work needs.
    counted: Counted = field(default_factory=Counted)

    @property
    def tile_points(self) -> int:
        """Two tiles at once keep the cores busy through each other's serial steps."""
        return max(min(self.most, _LARGE_TILE), self.most // 2)


class Tile(NamedTuple):
    cloud: PointCloud
    rows: np.ndarray  # Each point's place in the file, rising; -1 for context from other files.
    is_own: np.ndarray  # Each of the file's finite points is one tile's own.
    whole: SceneSummary
    box: Box | None = None
    margin: np.ndarray | None = None  # In the file's units.

    @property
    def is_wanted(self) -> np.ndarray:
        """Its own points, and the seam around them."""
        if self.box is None or self.margin is None:
            return self.is_own
        return self.box.holds(self.cloud.xyz, _SEAM * self.margin) & (self.rows >= 0)


def fits(reader: Reader, tiling: Tiling, context: PointCloud | None = None) -> bool:
    return reader.count + len(context or ()) <= tiling.most


def single_tile(cloud: PointCloud, context: PointCloud | None) -> Tile:
    both = joined([cloud, context]) if context else cloud
    rows = np.r_[np.arange(len(cloud)), np.full(len(both) - len(cloud), -1)]
    return Tile(both, rows, rows >= 0, SceneSummary.of(cloud))


def tiles(
    reader: Reader, tiling: Tiling, spool: Spool, context: PointCloud | None = None
) -> Iterator[Tile]:
    """Read the file twice: to lay the tiles out, and to park each one's points in `spool`."""
    if reader.count > MOST_POINTS:
        raise InputError(
            f"{reader.path}: it has {reader.count:,} points; the limit is {MOST_POINTS:,}"
        )
    reader, most = reader.through(tiling.counted), tiling.tile_points
    seen = reader.overview(tiling.fields, max(SAMPLE_POINTS, 1_000 * reader.count // most))
    if seen.finite == 0:
        return
    like, random = seen.sample.take(np.arange(0)), np.random.default_rng(0)
    margin, xy = tiling.margin / metres_per_unit(seen.sample), seen.sample.xyz[:, :2]
    room = most - min(len(context or ()), most // 4)
    try:
        layout = Layout(xy, seen.finite / len(xy), margin, room)
    except InputError as error:
        raise InputError(f"{reader.path}: {error}") from error
    # For each tile, the offset and length of each of its parts. There can be millions.
    parked = [array("q") for _ in layout.leaves]

    def as_parked(cloud: PointCloud, rows: np.ndarray) -> np.ndarray:
        fields = joined([like, cloud]).fields
        columns = {
            f"field {n}": fields[name].astype(own.dtype)
            for n, (name, own) in enumerate(like.fields.items())
        }
        return as_records({"xyz": cloud.xyz, "row": rows, **columns})

    dtype = as_parked(like, np.arange(0)).dtype

    def park(cloud: PointCloud, rows: np.ndarray) -> None:
        records = as_parked(cloud, rows)[cloud.finite()]
        for leaf, near in layout.assign(records["xyz"][:, :2]):
            part = records.take(near)
            if leaf.margin_share < 1:
                is_own = leaf.box.holds(part["xyz"]) & (part["row"] >= 0)
                part = part[is_own | (random.random(len(part)) < leaf.margin_share)]
            parked[leaf.number].extend(spool.park(part)[:2])

    done = 0
    for chunk in reader.chunks(tiling.fields, "Cutting into tiles"):
        park(chunk, done + np.arange(len(chunk)))
        done += len(chunk)
    if context:
        park(context, np.full(len(context), -1))
    for leaf in progress(
        [leaf for leaf in layout.leaves if parked[leaf.number]], "Working on tiles"
    ):
        parts = zip(parked[leaf.number][::2], parked[leaf.number][1::2], strict=True)
        records = np.concatenate([spool.fetch(Parked(*part, dtype)) for part in parts])
        fields = {
            name: records[f"field {number}"].copy() for number, name in enumerate(like.fields)
        }
        cloud, rows = replace(like, xyz=records["xyz"].copy(), fields=fields), records["row"].copy()
        del records
        is_own = leaf.box.holds(cloud.xyz) & (rows >= 0)
        yield Tile(cloud, rows, is_own, SceneSummary(seen.low, seen.sample), leaf.box, margin)
