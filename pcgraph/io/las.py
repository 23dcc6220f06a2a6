"""Reading LAS, LAZ and COPC, through laspy."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import laspy
import numpy as np
from laspy import DecompressionSelection, LazBackend

from pcgraph.io.cloud import PointCloud
from pcgraph.io.columns import Columns
from pcgraph.io.fields import plain, standard_name
from pcgraph.io.las_counts import POINTWISE, check_count
from pcgraph.io.las_crs import frame_of
from pcgraph.io.las_extras import describe_all, values_of
from pcgraph.io.las_records import Original, extended_records_end

_COORDINATES = "X", "Y", "Z"
# From point format 6 on, LAZ has layers, and these fields come without decompressing the others.
_BASIC_FIELDS = {"return_number", "number_of_returns", "classification", "withheld"}
_BASIC = DecompressionSelection.base().decompress_z().decompress_classification().decompress_flags()

_lazrs = LazBackend.LazrsParallel


def _after_fork() -> None:
    global _lazrs
    _lazrs = LazBackend.Lazrs  # The parallel one waits for threads that a fork leaves behind.


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def lazrs() -> LazBackend:
    return _lazrs


def checked_header(path: Path) -> laspy.LasHeader:
    """The header, unless the file holds fewer or more points than it claims."""
    size = path.stat().st_size
    with path.open("rb") as file:
        header = laspy.LasHeader.read_from(file)
        if extended_records_end(file, header) > size:
            raise ValueError("it is cut short within the records behind its points")
        check_count(file, header, size)
    return header


def _open(path: Path, only: Sequence[str] | None = None) -> laspy.LasReader:
    records = checked_header(path).vlrs.get("LasZipVlr")
    is_old = any(vlr.record_data[:2] == POINTWISE for vlr in records)
    layers = (
        _BASIC if only is not None and {*only} <= _BASIC_FIELDS else DecompressionSelection.all()
    )
    backend = LazBackend.Laszip if is_old else _lazrs
    reader = laspy.open(path, laz_backend=backend, decompression_selection=layers)
    header = reader.header
    with path.open("rb") as file:
        head = file.read(header.offset_to_point_data)
    header.original = Original(path.absolute(), head, header.point_count)
    header.frame, header.foreign = frame_of(header), describe_all(header)
    return reader


def as_cloud(las: laspy.LasData, path: Path, only: Sequence[str] | None) -> PointCloud:
    """The fields are as stored, as one chunk cannot tell what range the file's colour has."""
    xyz = np.empty((len(las.points), 3))
    for axis, name in enumerate("xyz"):
        xyz[:, axis] = las[name]
    kept = [field for field in las.point_format.dimensions if field.name not in _COORDINATES]
    if only is not None:
        wanted = {*map(plain, only), *(plain(standard_name(name) or name) for name in only)}
        kept = [field for field in kept if plain(field.name) in wanted]
    fields, header = {field.name: values_of(las, field) for field in kept}, las.header
    return PointCloud(
        xyz, fields, name=str(path), records=las, foreign=header.foreign, **header.frame
    )


def read(path: Path, columns: Columns = None) -> PointCloud:
    with _open(path) as reader:
        return as_cloud(reader.read(), path, None)


def read_records(path: Path, size: int, only: Sequence[str] | None) -> Iterator[laspy.LasData]:
    """`size` points at a time. Fields other than those of `only` may be wrong."""
    with _open(path, only) as reader:
        for points in reader.chunk_iterator(size):
            yield laspy.LasData(reader.header, points)
