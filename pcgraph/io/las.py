"""Reading LAS, LAZ and COPC, through laspy."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import laspy
import numpy as np
import pyproj
from laspy import LazBackend

from pcgraph.io.cloud import PointCloud
from pcgraph.io.columns import Columns
from pcgraph.io.fields import plain, standard_name
from pcgraph.io.las_records import Original, extended_records_end

_COORDINATES = "X", "Y", "Z"
_POINTWISE = b"\x01\x00"  # The oldest LASzip scheme, which lazrs cannot read.
_METRES_IN = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}  # EPSG's metre, foot and US survey foot
# GeoTIFF's keys, and its value for what a file defines itself.
_PROJECTION, _UNIT, _VERTICAL_CRS, _VERTICAL_UNIT, _CUSTOM = 3072, 3076, 4096, 4099, 32767

_lazrs = LazBackend.LazrsParallel


def _after_fork() -> None:
    global _lazrs
    _lazrs = LazBackend.Lazrs  # The parallel one waits for threads that a fork leaves behind.


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def lazrs() -> LazBackend:
    return _lazrs


def _geo_keys(header: laspy.LasHeader) -> dict[int, int]:
    directories = header.vlrs.get("GeoKeyDirectoryVlr")
    return {key.id: key.value_offset for directory in directories for key in directory.geo_keys}


def _crs(header: laspy.LasHeader) -> str | None:
    try:
        crs = header.parse_crs()
    except pyproj.exceptions.CRSError:  # Some writers leave the record empty.
        return None
    # Of a custom projection, laspy finds only the datum, in whose degrees the points are not.
    is_datum = (
        crs is not None and crs.is_geographic and _geo_keys(header).get(_PROJECTION) == _CUSTOM
    )
    return None if crs is None or is_datum else crs.to_wkt()


def _units(header: laspy.LasHeader) -> tuple[float | None, float | None]:
    """GeoTIFF keys can give units that the CRS which laspy reads does not have."""
    keys = _geo_keys(header)
    horizontal, vertical = (_METRES_IN.get(keys.get(key, 0)) for key in (_UNIT, _VERTICAL_UNIT))
    if vertical is None and 1024 <= keys.get(_VERTICAL_CRS, 0) < _CUSTOM:
        with contextlib.suppress(pyproj.exceptions.CRSError):  # Old files give a datum's code here.
            system = pyproj.CRS.from_epsg(keys[_VERTICAL_CRS])
            vertical = system.axis_info[0].unit_conversion_factor if system.is_vertical else None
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
        if extended_records_end(file, header) > size:
            raise ValueError("it is cut short within the records behind its points")
    room: float = max(0, size - header.offset_to_point_data) // header.point_format.size
    if header.are_points_compressed:
        # LAZ starts with the place of a table at its end, which counts its blocks of points.
        (layout,) = (vlr.record_data for vlr in header.vlrs.get("LasZipVlr"))
        has_table = layout[:2] != _POINTWISE and table > header.offset_to_point_data
        room = blocks * int.from_bytes(layout[12:16], "little") if has_table else 1000 * size
    if header.point_count > room:
        raise ValueError(f"it is cut short: its header claims {header.point_count:,} points")
    is_last = not (header.number_of_evlrs or header.start_of_waveform_data_packet_record)
    if header.point_count == 0 and room > 0 and is_last and not header.are_points_compressed:
        raise ValueError(f"its header claims no points, but {room:,} follow: it was never finished")
    return header


def _open(path: Path) -> laspy.LasReader:
    records = checked_header(path).vlrs.get("LasZipVlr")
    is_old = any(vlr.record_data[:2] == _POINTWISE for vlr in records)
    reader = laspy.open(path, laz_backend=LazBackend.Laszip if is_old else _lazrs)
    with path.open("rb") as file:
        head = file.read(reader.header.offset_to_point_data)
    reader.header.original = Original(path.absolute(), head, reader.header.point_count)
    return reader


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
