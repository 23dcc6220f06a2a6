"""Files a chunk at a time, so that LAS and LAZ of any size take little memory."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcgraph.errors import existing
from pcgraph.io.cloud import PointCloud
from pcgraph.io.columns import Columns
from pcgraph.io.delivery import FLAG_FIELDS, Counted
from pcgraph.io.formats import READERS, format_module, read, reading
from pcgraph.io.progress import progress

CHUNK_POINTS = 500_000
SAMPLE_POINTS = 200_000


def joined(parts: Sequence[PointCloud]) -> PointCloud:
    """The clouds one after another, with the first one's fields; zero where another lacks one."""

    def column(part: PointCloud, name: str, like: np.ndarray) -> np.ndarray:
        key = part.find(name)
        return part.fields[key] if key else np.zeros((len(part), *like.shape[1:]), like.dtype)

    first = parts[0]
    fields = {
        n: np.concatenate([column(p, n, like) for p in parts]) for n, like in first.fields.items()
    }
    xyz = np.concatenate([part.xyz for part in parts])
    return replace(first, xyz=xyz, fields=fields, faces=None, records=None, stored={})


def _with_only(cloud: PointCloud, names: Iterable[str]) -> PointCloud:
    keys = filter(None, map(cloud.find, names))
    return replace(cloud, fields={key: cloud.fields[key] for key in keys})


def _bounds(xyz: np.ndarray, finite: np.ndarray) -> np.ndarray:
    axes = [xyz[:, axis] if finite.all() else xyz[finite, axis] for axis in range(3)]
    return np.array([(axis.min(initial=math.inf), axis.max(initial=-math.inf)) for axis in axes]).T


class SceneSummary(NamedTuple):
    """What work on a part of a scene must know of all of it, to give what work on all would."""

    corner: np.ndarray  # The lowest x, y and z.
    sample: PointCloud
    wanted: np.ndarray | None = None  # The part's points that need a result, if not all do.

    @classmethod
    def of(cls, cloud: PointCloud) -> "SceneSummary":
        finite = cloud.finite()
        sample = cloud if finite.all() else cloud.take(np.flatnonzero(finite))
        return cls(_bounds(cloud.xyz, finite)[0], sample)


class Overview(NamedTuple):
    finite: int
    low: np.ndarray  # The exact bounds of the finite points.
    high: np.ndarray
    sample: PointCloud  # Finite points drawn evenly, in file order.
    rows: np.ndarray  # Where they are in the file.


class Reader:
    """Reads LAS and LAZ anew, in chunks, for each pass. Any other file is read once and kept."""

    def __init__(
        self, path: str | Path, columns: Columns = None, cloud: PointCloud | None = None
    ) -> None:
        """`cloud` is the file's content, where that has been read already."""
        self.path, self._cloud = existing(path), cloud
        if cloud is None and READERS.get(self.path.suffix.lower()) == "las" and self.path.is_file():
            with reading(self.path):
                self.count = format_module("las").checked_header(self.path).point_count
            if self.count > CHUNK_POINTS:
                return
        self._cloud = read(self.path, columns) if cloud is None else cloud
        self.count = len(self._cloud)

    @property
    def is_streamed(self) -> bool:
        return self._cloud is None

    @property
    def bounds(self) -> np.ndarray:
        """Where each chunk starts, and then the number of points."""
        return np.r_[np.arange(0, self.count, CHUNK_POINTS) if self.is_streamed else 0, self.count]

    def whole(self) -> PointCloud:
        return read(self.path) if self._cloud is None else self._cloud

    def head(self) -> PointCloud:
        """The first points, for their fields and CRS."""
        if self._cloud is not None:
            return self._cloud
        with reading(self.path):
            las = format_module("las")
            return las.as_cloud(next(las.read_records(self.path, 1_000, None)), self.path, None)

    def chunks(
        self, only: Sequence[str] | None = None, description: str = ""
    ) -> Iterator[PointCloud]:
        """`only` names the fields to keep, if not all."""
        if self._cloud is not None:
            yield _with_only(self._cloud, self._cloud.fields if only is None else only)
            return
        with reading(self.path):
            parts = (format_module("las").as_cloud(r, self.path, only) for r in self.records(only))
            yield from progress(parts, description, len(self.bounds) - 1)

    def records(self, only: Sequence[str] | None) -> Iterator[Any]:
        """The chunks of a streamed file, as laspy's `LasData`."""
        return format_module("las").read_records(self.path, CHUNK_POINTS, only)

    def through(self, counted: Counted) -> "Reader":
        """The same file, as `counted` sees it."""
        if self.is_streamed:
            return _CountedChunks(self, counted)
        return Reader(self.path, cloud=counted(self.whole()))

    def overview(self, only: Sequence[str] | None = None, size: int = SAMPLE_POINTS) -> Overview:
        """One pass, which draws about `size` points."""
        random, done, finite, parts, rows, bounds = np.random.default_rng(0), 0, 0, [], [], []
        for chunk in self.chunks(only, "Reading"):
            usable = chunk.finite()
            total = self.count if self.is_streamed else usable.sum()
            drawn = np.flatnonzero(usable & (random.random(len(chunk)) * total < size))
            parts.append(chunk.take(drawn))
            rows.append(done + drawn)
            bounds.append(_bounds(chunk.xyz, usable))
            done, finite = done + len(chunk), finite + int(usable.sum())
        low, high = np.min(bounds, axis=0)[0], np.max(bounds, axis=0)[1]
        return Overview(finite, low, high, joined(parts), np.concatenate(rows))

    def patch(self, seen: Overview | None = None) -> PointCloud:
        """Points at their full density: all of a small file, or those around one place in it."""
        if self.count <= 2 * CHUNK_POINTS:
            return self.whole()
        xy = (seen or self.overview(())).sample.xyz[:, :2]
        centre = xy[np.abs(xy - np.median(xy, axis=0)).max(1).argmin()]
        reach = np.quantile(np.abs(xy - centre).max(1), CHUNK_POINTS / self.count)
        inside = (
            (chunk, np.abs(chunk.xyz[:, :2] - centre).max(1) <= reach) for chunk in self.chunks(())
        )
        return joined([chunk.take(np.flatnonzero(near)) for chunk, near in inside])


class _CountedChunks(Reader):
    def __init__(self, reader: Reader, counted: Counted) -> None:
        self.path, self.count, self._cloud = reader.path, reader.count, None
        self._reader, self._counted = reader, counted

    @property
    def bounds(self) -> np.ndarray:
        return self._reader.bounds

    def whole(self) -> PointCloud:
        return self._counted(self._reader.whole())

    def head(self) -> PointCloud:
        return self._counted(self._reader.head())

    def chunks(
        self, only: Sequence[str] | None = None, description: str = ""
    ) -> Iterator[PointCloud]:
        needed = None if only is None else [*only, *FLAG_FIELDS]
        for chunk in map(self._counted, self._reader.chunks(needed, description)):
            yield chunk if only is None else _with_only(chunk, only)
