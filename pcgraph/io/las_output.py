"""Writing LAS and LAZ, through laspy."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import laspy
import numpy as np
from laspy import LazBackend
from laspy.header import Version

from pcgraph.io.cloud import PointCloud
from pcgraph.io.fields import unused
from pcgraph.io.las import lazrs
from pcgraph.io.las_crs import keep_frame, set_frame
from pcgraph.io.las_extras import is_missing, store, values_of
from pcgraph.io.las_records import restore_header, restore_records


def _point_format(cloud: PointCloud) -> laspy.PointFormat:
    has_colour = all(name in cloud.fields for name in ("red", "green", "blue"))
    return laspy.PointFormat(8 if "nir" in cloud.fields else 6 + has_colour)


def _new_header(cloud: PointCloud) -> laspy.LasHeader:
    header = laspy.LasHeader(version="1.4", point_format=_point_format(cloud))
    if len(cloud):
        low, high = cloud.xyz.min(0), cloud.xyz.max(0)
        header.offsets = np.round((low + high) / 2)
        # The finest power of ten at which the points fit 32 bits.
        reach = np.maximum(np.maximum(high - header.offsets, header.offsets - low), 1e-3)
        header.scales = 10 ** np.ceil(np.log10(reach / 2e9))
    set_frame(header, cloud)
    return header


def _copy_of_source(source: laspy.LasData, count: int) -> laspy.LasData:
    header = copy.deepcopy(source.header)
    # COPC's index would not describe the new file, which is plain LAZ.
    for records in (header.vlrs, header.evlrs or []):
        records[:] = [record for record in records if record.user_id != "copc"]
    if count != len(source.points):
        return laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(count, header=header))
    return laspy.LasData(
        header, laspy.PackedPointRecord(source.points.array.copy(), header.point_format)
    )


def check_field(cloud: PointCloud, name: str, values: np.ndarray) -> None:
    """Raise if writing `cloud` with these values in the field `name` would wrap or round any."""
    is_las = isinstance(cloud.records, laspy.LasData)
    layout = cloud.records.point_format if is_las else _point_format(cloud)
    if name not in layout.dimension_names:
        return
    dimension = layout.dimension_by_name(name)
    is_whole = dimension.kind != laspy.DimensionKind.FloatingPoint and dimension.scales is None
    if not is_whole or len(values) == 0:
        return
    bad = (values < dimension.min) | (values > dimension.max)
    if values.dtype.kind == "f":
        bad |= values != np.round(values)
    if dimension.no_data is not None:
        bad &= ~is_missing(values, dimension)
    if bad.any():
        raise ValueError(
            f"{values[bad].flat[0]} does not fit {name}: LAS point format "
            f"{layout.id} stores only whole numbers from {dimension.min} to "
            f"{dimension.max} there"
        )


def _add_fields(las: laspy.LasData, added: list[laspy.ExtraBytesParams]) -> None:
    """The old fields keep their bytes; laspy's own copy passes scaled ones through floats."""
    old = las.points.array
    las.header.add_extra_dims(added)
    las.points = laspy.ScaleAwarePointRecord.zeros(len(old), header=las.header)
    las.points.array[list(old.dtype.names)] = old


def _set_fields(las: laspy.LasData, cloud: PointCloud, is_partial: bool) -> None:
    fields = {k: v.astype(np.uint8) if v.dtype == bool else v for k, v in cloud.fields.items()}
    extras = () if is_partial else las.point_format.extra_dimension_names
    dropped = [name for name in extras if name not in fields]
    if dropped:
        las.remove_extra_dims(dropped)
    known = set(las.point_format.dimension_names)
    added = [
        laspy.ExtraBytesParams(name, np.dtype((values.dtype.newbyteorder("="), values.shape[1:])))
        for name, values in fields.items()
        if name not in known
    ]
    if added:
        _add_fields(las, added)
    if (added or dropped) and las.header.evlrs:  # One record now describes all of them.
        las.header.evlrs.extract("ExtraBytesVlr")
    for name, values in fields.items():
        dimension = las.point_format.dimension_by_name(name)
        if dimension.no_data is not None:
            if not np.array_equal(values_of(las, dimension), values, equal_nan=True):
                check_field(cloud, name, values)
                store(las, dimension, values)
            continue
        if name in known and np.array_equal(las[name], values):
            continue
        check_field(cloud, name, values)
        las[name] = (
            values.astype(np.uint8) if dimension.kind == laspy.DimensionKind.BitField else values
        )


def _as_las(cloud: PointCloud, is_partial: bool) -> laspy.LasData:
    if isinstance(cloud.records, laspy.LasData):
        las = _copy_of_source(cloud.records, len(cloud))
        keep_frame(las.header, cloud)
    else:
        header = _new_header(cloud)
        las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(cloud), header=header))
        las.return_number[:] = las.number_of_returns[:] = np.ones(len(cloud), np.uint8)
    for axis, name in enumerate("xyz"):
        if not np.array_equal(las[name], cloud.xyz[:, axis]):
            las[name] = cloud.xyz[:, axis]
    _set_fields(las, cloud, is_partial)
    return las


def _without_clashes(cloud: PointCloud) -> PointCloud:
    """Another format's field may have a LAS field's name and other units, such as degrees."""
    fields = {}
    for name, values in cloud.fields.items():
        try:
            if name != "classification" and values.dtype.kind in "iuf":
                check_field(cloud, name, values)
        except ValueError:
            name = unused(f"{name}_original", cloud.fields)
        fields[name] = values
    return replace(cloud, fields=fields)


def _write(path: Path, parts: Iterator[laspy.LasData]) -> None:
    first = next(parts)
    header, is_laz = copy.deepcopy(first.header), path.suffix.lower() == ".laz"
    original = getattr(header, "original", None)
    restore_records(header, original)
    if header.version.minor == 0:  # laspy does not write 1.0, whose layout is that of 1.1.
        header.version = Version(1, 1)
    # lazrs garbles the waveform fields of a scanner with several channels.
    backend = LazBackend.Laszip if header.point_format.has_waveform_packet else lazrs()
    with path.open("w+b") as file:
        with laspy.LasWriter(file, header, is_laz, backend, False, "ignore") as writer:
            writer.write_points(first.points)
            for part in parts:
                writer.write_points(part.points)
            if header.version.minor >= 4 and header.evlrs:
                writer.write_evlrs(header.evlrs)
        if original is not None:
            is_same = writer.header.point_count == original.points
            restore_header(file, original, is_same)


def write_chunks(path: Path, chunks: Iterable[PointCloud]) -> None:
    """Chunks of one LAS file, each with the same fields. Those that they lack stay as stored."""
    _write(path, (_as_las(chunk, is_partial=True) for chunk in chunks))


def write(path: Path, cloud: PointCloud) -> None:
    """A cloud that came from LAS keeps its header, its records and its stored coordinates."""
    is_las = isinstance(cloud.records, laspy.LasData)
    las = _as_las(cloud if is_las else _without_clashes(cloud), is_partial=False)
    _write(path, iter([las]))
