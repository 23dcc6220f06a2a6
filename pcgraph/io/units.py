"""Coordinates in metres, whatever the file's reference system measures in."""

import math
from typing import NamedTuple

import numpy as np

from pcgraph.errors import InputError
from pcgraph.io.cloud import PointCloud


def _from_angles(angles: np.ndarray, radius: float, flattening: float) -> np.ndarray:
    """Longitude and latitude in radians, on a plane that touches the ellipsoid among the points."""
    longitude, latitude = np.quantile(angles, 0.5, axis=0, method="lower")
    squared = flattening * (2 - flattening)
    across = radius / math.sqrt(1 - squared * math.sin(latitude) ** 2)
    along = across * (1 - squared) / (1 - squared * math.sin(latitude) ** 2)
    east = (angles[:, 0] - longitude + math.pi) % (2 * math.pi) - math.pi
    return np.stack([east * across * np.cos(angles[:, 1]), (angles[:, 1] - latitude) * along], 1)


def in_metres(cloud: PointCloud, xyz: np.ndarray) -> np.ndarray:
    """Finite points of `cloud`, scaled by its CRS. With no CRS and no units, they are metres."""
    horizontal, vertical = cloud.units
    if cloud.crs is not None and len(xyz):
        import pyproj

        try:
            crs = pyproj.CRS.from_user_input(cloud.crs)
        except pyproj.exceptions.CRSError as error:
            raise InputError(f"{cloud.name}: its CRS cannot be read: {error}") from error
        if crs.is_geocentric:
            raise InputError(f"{cloud.name}: it is geocentric, so z is not up. Project it first")
        for axis in crs.axis_info:
            if axis.direction in ("up", "down"):
                vertical = axis.unit_conversion_factor * (1 if axis.direction == "up" else -1)
            elif not crs.is_geographic:
                horizontal = axis.unit_conversion_factor
        if crs.is_geographic and crs.ellipsoid is not None:
            angles = xyz[:, :2] * crs.axis_info[0].unit_conversion_factor
            if np.median(np.abs(angles[:, 1])) > math.pi / 2:
                raise InputError(f"{cloud.name}: its CRS is in degrees, but y is not a latitude")
            inverse = crs.ellipsoid.inverse_flattening
            flat = _from_angles(angles, crs.ellipsoid.semi_major_metre, inverse and 1 / inverse)
            return np.column_stack([flat, xyz[:, 2] * (vertical or 1)])
    horizontal = horizontal or 1
    scale = horizontal, horizontal, vertical or horizontal
    return xyz if scale == (1, 1, 1) else xyz * scale


class Finite(NamedTuple):
    rows: np.ndarray | slice
    xyz: np.ndarray  # In metres.
    corner: np.ndarray | None


def finite_points(cloud: PointCloud, corner: np.ndarray | None = None) -> Finite:
    """The finite points in metres; and `corner`, a place in the file's coordinates, with them."""
    finite = cloud.finite()
    rows = slice(None) if finite.all() else np.flatnonzero(finite)
    if corner is None or not np.abs(corner).max() < 1e12:  # Nothing can be measured from out there.
        return Finite(rows, in_metres(cloud, cloud.xyz[rows]), None)
    xyz = in_metres(cloud, np.concatenate([cloud.xyz[rows], corner[None]]))
    return Finite(rows, xyz[:-1], xyz[-1])


def metres_per_unit(sample: PointCloud) -> np.ndarray:
    """Along x and y, among these finite points."""
    steps = np.median(sample.xyz, axis=0) + np.array([[0, 0, 0], [1e-3, 1e-3, 0]])
    return np.abs(np.diff(in_metres(sample, steps), axis=0))[0, :2].round(7) * 1e3
