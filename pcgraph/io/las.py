"""LAS, LAZ and COPC, through laspy."""

import copy
import os
import sys
from pathlib import Path

import laspy
import numpy as np
import pyproj
from laspy import LazBackend

from pcgraph.errors import InputError
from pcgraph.io.cloud import PointCloud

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


def _check_size(header: laspy.LasHeader, path: Path) -> None:
    stored = max(0, path.stat().st_size - header.offset_to_point_data)
    # LAZ spends more than a thousandth of a byte even on a point that repeats the last.
    room = stored * 1000 if header.are_points_compressed else stored // header.point_format.size
    if header.point_count > room:
        raise ValueError(f"it is cut short: its header claims {header.point_count:,} points")


def read(path: Path) -> PointCloud:
    with path.open("rb") as file:
        header = laspy.LasHeader.read_from(file)
    _check_size(header, path)
    is_old = any(vlr.record_data[:2] == _POINTWISE for vlr in header.vlrs.get("LasZipVlr"))
    las = laspy.read(path, laz_backend=LazBackend.Laszip if is_old else _lazrs)
    xyz = np.empty((len(las.points), 3))
    for axis, name in enumerate("xyz"):
        xyz[:, axis] = las[name]
    names = [name for name in las.point_format.dimension_names if name not in _COORDINATES]
    fields = {name: np.asarray(las[name]) for name in names}
    return PointCloud(
        xyz, fields, crs=_crs(las.header), name=str(path), records=las, units=_units(las.header)
    )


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
        raise InputError(
            f"{values[bad].flat[0]} does not fit {name}: LAS point format "
            f"{layout.id} stores only whole numbers from {dimension.min} to "
            f"{dimension.max} there"
        )


def _set_fields(las: laspy.LasData, cloud: PointCloud) -> None:
    fields = {k: v.astype(np.uint8) if v.dtype == bool else v for k, v in cloud.fields.items()}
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


def write(path: Path, cloud: PointCloud) -> None:
    """A cloud that came from LAS keeps its header, its records and its stored coordinates."""
    if not cloud.finite().all():
        raise InputError(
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
    with path.open("wb") as file:
        las.write(file, do_compress=path.suffix.lower() == ".laz", laz_backend=_lazrs)
