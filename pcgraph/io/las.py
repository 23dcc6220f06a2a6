"""LAS, LAZ and COPC, through laspy."""

import copy
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import laspy
import numpy as np
import pyproj
from laspy import LazBackend

from pcgraph.io.cloud import PointCloud
from pcgraph.io.columns import Columns
from pcgraph.io.fields import plain, standard_name

_COORDINATES = "X", "Y", "Z"
_POINTWISE = b"\x01\x00"  # The oldest LASzip scheme, which lazrs cannot read.
_METRES_IN = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}  # EPSG's metre, foot and US survey foot

_lazrs = LazBackend.LazrsParallel


def _after_fork() -> None:
    global _lazrs
    _lazrs = LazBackend.Lazrs  # The parallel one waits for threads that a fork leaves behind.


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def _crs(header: laspy.LasHeader) -> str | None:
    try:
        crs = header.parse_crs()
    except pyproj.exceptions.CRSError:  # Some writers leave the record empty.
        return None
    return None if crs is None else crs.to_wkt()


def _units(header: laspy.LasHeader) -> tuple[float | None, float | None]:
    """GeoTIFF keys can give units where they give no CRS that laspy reads."""
    directories = header.vlrs.get("GeoKeyDirectoryVlr")
    keys = {key.id: key.value_offset for directory in directories for key in directory.geo_keys}
    horizontal, vertical = (_METRES_IN.get(keys.get(key, 0)) for key in (3076, 4099))
    return horizontal, vertical


def checked_header(path: Path) -> laspy.LasHeader:
    """The header, unless the file is plainly too short for it."""
    size = path.stat().st_size
    with path.open("rb") as file:
        header = laspy.LasHeader.read_from(file)
        file.seek(header.offset_to_point_data)
        table = int.from_bytes(file.read(8), "little", signed=True)
        file.seek(min(max(table, 0), size) + 4)
        blocks = int.from_bytes(file.read(4), "little")
    room: float = max(0, size - header.offset_to_point_data) // header.point_format.size
    if header.are_points_compressed:
        # LAZ starts with the place of a table at its end, which counts its blocks of points.
        (layout,) = (vlr.record_data for vlr in header.vlrs.get("LasZipVlr"))
        has_table = layout[:2] != _POINTWISE and table > header.offset_to_point_data
        room = blocks * int.from_bytes(layout[12:16], "little") if has_table else 1000 * size
    if header.point_count > room:
        raise ValueError(f"it is cut short: its header claims {header.point_count:,} points")
    return header


def _open(path: Path) -> laspy.LasReader:
    records = checked_header(path).vlrs.get("LasZipVlr")
    is_old = any(vlr.record_data[:2] == _POINTWISE for vlr in records)
    return laspy.open(path, laz_backend=LazBackend.Laszip if is_old else _lazrs)


def _cloud(
    las: laspy.LasData, path: Path, crs: str | None, only: Sequence[str] | None
) -> PointCloud:
    xyz = np.empty((len(las.points), 3))
    for axis, name in enumerate("xyz"):
        xyz[:, axis] = las[name]
    names = [name for name in las.point_format.dimension_names if name not in _COORDINATES]
    if only is not None:
        wanted = {*map(plain, only), *(plain(standard_name(name) or name) for name in only)}
        names = [name for name in names if plain(name) in wanted]
    fields = {name: np.asarray(las[name]) for name in names}
    return PointCloud(xyz, fields, crs=crs, name=str(path), records=las, units=_units(las.header))


def read(path: Path, columns: Columns = None) -> PointCloud:
    with _open(path) as reader:
        return _cloud(reader.read(), path, _crs(reader.header), None)


def read_chunks(path: Path, size: int, only: Sequence[str] | None) -> Iterator[PointCloud]:
    """The fields are as stored, as one chunk cannot tell what range the file's colour has."""
    with _open(path) as reader:
        crs = _crs(reader.header)
        for points in reader.chunk_iterator(size):
            yield _cloud(laspy.LasData(reader.header, points), path, crs, only)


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
    if cloud.crs is not None:
        header.add_crs(pyproj.CRS.from_user_input(cloud.crs))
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
    if bad.any():
        raise ValueError(
            f"{values[bad].flat[0]} does not fit {name}: LAS point format "
            f"{layout.id} stores only whole numbers from {dimension.min} to "
            f"{dimension.max} there"
        )


def _set_fields(las: laspy.LasData, cloud: PointCloud) -> None:
    fields = {k: v.astype(np.uint8) if v.dtype == bool else v for k, v in cloud.fields.items()}
    if unfit := [name for name, values in fields.items() if values.dtype.kind not in "iuf"]:
        raise ValueError(f"LAS stores only numbers, which {unfit[0]} is not")
    dropped = [name for name in las.point_format.extra_dimension_names if name not in fields]
    if dropped:
        las.remove_extra_dims(dropped)
    known = set(las.point_format.dimension_names)
    added = [
        laspy.ExtraBytesParams(name, np.dtype((values.dtype.newbyteorder("="), values.shape[1:])))
        for name, values in fields.items()
        if name not in known
    ]
    if added:
        las.add_extra_dims(added)
    for name, values in fields.items():
        if name in known and np.array_equal(las[name], values):
            continue
        dimension = las.point_format.dimension_by_name(name)
        check_field(cloud, name, values)
        las[name] = (
            values.astype(np.uint8) if dimension.kind == laspy.DimensionKind.BitField else values
        )


def _as_las(cloud: PointCloud) -> laspy.LasData:
    if not cloud.finite().all():
        raise ValueError(
            f"LAS cannot store the {(~cloud.finite()).sum()} points that are not finite"
        )
    if isinstance(cloud.records, laspy.LasData):
        las = _copy_of_source(cloud.records, len(cloud))
    else:
        header = _new_header(cloud)
        las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(cloud), header=header))
        las.return_number[:] = las.number_of_returns[:] = np.ones(len(cloud), np.uint8)
    for axis, name in enumerate("xyz"):
        if not np.array_equal(las[name], cloud.xyz[:, axis]):
            las[name] = cloud.xyz[:, axis]
    _set_fields(las, cloud)
    return las


def write_chunks(path: Path, chunks: Iterable[PointCloud]) -> None:
    """Write one cloud, or the chunks of one LAS file with the same fields changed in each."""
    parts = map(_as_las, chunks)
    first = next(parts)
    header, is_laz = first.header, path.suffix.lower() == ".laz"
    with (
        path.open("wb") as file,
        laspy.LasWriter(file, header, is_laz, _lazrs, closefd=False) as writer,
    ):
        writer.write_points(first.points)
        for part in parts:
            writer.write_points(part.points)
        if header.version.minor >= 4 and header.evlrs:
            writer.write_evlrs(header.evlrs)


def write(path: Path, cloud: PointCloud) -> None:
    """A cloud that came from LAS keeps its header, its records and its stored coordinates."""
    write_chunks(path, [cloud])
