"""PLY, through plyfile."""

import io
import re
from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyElement

from pcgraph.io.cloud import PointCloud
from pcgraph.io.columns import Columns
from pcgraph.io.fields import flat_columns, with_byte_colours, words
from pcgraph.io.mesh import triangulate

_CRS_COMMENT, _UNITS_COMMENT = "crs ", "metres_per_unit "


def _element(ply: PlyData, name: str) -> PlyElement | None:
    return next((element for element in ply.elements if element.name.lower() == name), None)


def _axes(vertices: PlyElement) -> list[str]:
    stored = {name.lower(): name for name in vertices.data.dtype.names}
    if not set("xyz") <= stored.keys():
        raise ValueError(f"its vertices have no x, y and z, only: {', '.join(stored.values())}")
    return [stored[axis] for axis in "xyz"]


def _load(path: Path) -> PlyData:
    with path.open("rb") as file:
        header = file.read(1 << 16).partition(b"end_header")[0]
    # plyfile makes room for all that the header claims before it reads any.
    claimed = sum(map(int, re.findall(rb"(?m)^element\s+\S+\s+(\d+)", header)))
    if claimed > path.stat().st_size:
        raise ValueError(f"it is cut short: its header claims {claimed:,} elements")
    if not re.search(rb"format\s+ascii", header):
        if header.isascii():
            return PlyData.read(path)
        plain = header.decode(errors="replace").encode("ascii", "replace")  # As plyfile insists.
        return PlyData.read(io.BytesIO(plain + path.read_bytes()[len(header) :]))
    # It also insists on one kind of line end, and on no blank line or trailing space.
    lines = map(str.strip, path.read_text(encoding="utf-8-sig", errors="replace").splitlines())
    return PlyData.read(
        io.BytesIO("\n".join([*filter(None, lines), ""]).encode("ascii", "replace"))
    )


def read(path: Path, columns: Columns = None) -> PointCloud:
    ply = _load(path)
    vertices, faces = _element(ply, "vertex"), _element(ply, "face")
    if vertices is None:
        raise ValueError("it has no vertex element")
    # plyfile maps the file; a copy stays right when the file is replaced.
    for element in ply.elements:
        element.data = np.array(element.data, element.data.dtype.newbyteorder("="))
    rows, axes = vertices.data, _axes(vertices)
    triangles = None
    if faces is not None and faces.count:
        lists = [name for name in faces.data.dtype.names if name.lower().startswith("vertex_ind")]
        triangles = triangulate(faces.data[lists[0]], len(rows)) if lists else None
    systems = [text for text in ply.comments if text.startswith(_CRS_COMMENT)]
    units = [text.split() for text in ply.comments if text.startswith(_UNITS_COMMENT)]
    return PointCloud(
        np.stack([rows[axis] for axis in axes], axis=1),
        {name: rows[name] for name in rows.dtype.names if name not in axes},
        triangles,
        systems[0].removeprefix(_CRS_COMMENT) if systems else None,
        str(path),
        ply,
        (float(units[0][1]) or None, float(units[0][2]) or None) if units else (None, None),
    )


def _storable(name: str, values: np.ndarray) -> np.ndarray:
    """PLY has no half floats or 64-bit integers."""
    if values.dtype.kind == "U":
        raise ValueError(f"PLY stores only numbers, which {name} is not")
    if values.dtype == np.float16:
        return values.astype(np.float32)
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return values
    low, high = int(values.min(initial=0)), int(values.max(initial=0))
    if max(-low, high) > 2**53:
        raise ValueError(f"PLY cannot store {name} exactly: it reaches {max(-low, high)}")
    return values.astype(np.int32 if max(-low, high) < 2**31 else np.float64)


def _columns(cloud: PointCloud, source: PlyElement | None) -> dict[str, np.ndarray]:
    columns = {}
    for name, values in zip("xyz" if source is None else _axes(source), cloud.xyz.T, strict=True):
        narrow = values if source is None else values.astype(source.data.dtype[name])
        columns[name] = narrow if np.array_equal(narrow, values, equal_nan=True) else values
    fields = flat_columns(cloud.fields if source is not None else with_byte_colours(cloud.fields))
    stored = [*columns.values(), *(_storable(name, values) for name, values in fields.items())]
    names = [*columns, *fields]  # Those that PLY had need no mending.
    kept = set() if source is None else set(source.data.dtype.names)
    return {
        old if old in kept else new: v
        for old, new, v in zip(names, words(names), stored, strict=True)
    }


def write(path: Path, cloud: PointCloud) -> None:
    """A cloud that came from PLY keeps its comments and its other elements, faces among them."""
    source = cloud.records if isinstance(cloud.records, PlyData) else PlyData()
    old = _element(source, "vertex")
    columns = _columns(cloud, old)
    rows = np.empty(len(cloud), [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        rows[name] = values
    lists = [] if old is None else [p for p in old.properties if hasattr(p, "len_dtype")]
    lengths, values_of = {p.name: p.len_dtype for p in lists}, {p.name: p.val_dtype for p in lists}
    elements = [PlyElement.describe(rows, "vertex", len_types=lengths, val_types=values_of)]
    if old is not None and old.count == len(cloud):
        elements += [element for element in source.elements if element is not old]
    elif cloud.faces is not None:
        faces = np.empty(len(cloud.faces), [("vertex_indices", np.int32, (3,))])
        faces["vertex_indices"] = cloud.faces
        elements.append(PlyElement.describe(faces, "face"))
    comments = [
        text for text in source.comments if not text.startswith((_CRS_COMMENT, _UNITS_COMMENT))
    ]
    if any(cloud.units):
        comments.append(_UNITS_COMMENT + " ".join(str(unit or 0) for unit in cloud.units))
    if cloud.crs is not None:  # A header is lines of ASCII.
        comments.append(
            _CRS_COMMENT + " ".join(cloud.crs.split()).encode("ascii", "replace").decode()
        )
    PlyData(elements, comments=comments, obj_info=source.obj_info).write(path)
