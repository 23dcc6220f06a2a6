"""PCD, through pypcd4."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pypcd4

from pcgraph.io.cloud import PointCloud
from pcgraph.io.columns import Columns, cloud_from
from pcgraph.io.damage import check_nothing_follows, is_coarse
from pcgraph.io.fields import COLOUR, NORMAL, flat_columns, with_byte_colours, words
from pcgraph.io.units import as_comments, from_comments, is_frame_comment

_PADDING = "#$%&~~"  # How pypcd4 names the fields called `_`.
_SHIFTS = 16, 8, 0
_AXES = "x", "y", "z"


def _parsed(header: bytes, body: Any) -> pypcd4.PointCloud:
    return pypcd4.PointCloud.from_fileobj(io.BytesIO(header + body))  # type: ignore[arg-type]


def _text(header: bytes, body: bytes, claimed: int) -> pypcd4.PointCloud:
    lines = [line for line in (b" ".join(line.split()) for line in body.splitlines()) if line]
    if len(lines) > claimed:
        raise ValueError(f"it has {len(lines):,} points, but its header claims {claimed:,}")
    source = _parsed(header, b"\n".join(lines))
    rows, metadata = np.atleast_1d(source.pc_data), source.metadata
    if not any(is_coarse(rows[name]) for name in metadata.fields if name.lower() in _AXES):
        return source
    sizes = (
        8 if n.lower() in _AXES else s for n, s in zip(metadata.fields, metadata.size, strict=True)
    )
    header = re.sub(rb"(?m)^SIZE.*", f"SIZE {' '.join(map(str, sizes))}".encode(), header)
    return _parsed(header, b"\n".join(lines))


def _load(path: Path) -> tuple[pypcd4.PointCloud, list[str]]:
    """The file and its comments.

    pypcd4 takes only version 0.7 and single spaces, which is all that the others differ in.
    """
    content = path.read_bytes()
    end = re.search(rb"^DATA[ \t]+(\w+)[ \t]*\r?\n?", content, re.MULTILINE)
    if end is None:
        raise ValueError("its header has no DATA line")
    header = content[: end.end()].removeprefix(b"\xef\xbb\xbf")
    comments = re.findall(r"(?m)^# (.*?)\r?$", header.decode(errors="replace"))
    header = re.sub(rb"(?m)^VERSION.*", b"VERSION 0.7", re.sub(rb"(?m)^#.*\n", b"", header))
    body = memoryview(content)[end.end() :]
    count = re.search(rb"^POINTS\s+(\d+)", header, re.MULTILINE)
    claimed = int(count[1]) if count else 0
    if claimed > 100 * len(body):  # Past what LZF can pack.
        raise ValueError(f"it is cut short: its header claims {claimed:,} points")
    if end[1] == b"ascii" and count:
        return _text(header, bytes(body), claimed), comments
    metadata = pypcd4.MetaData.parse_header(
        [*filter(None, map(str.strip, header.decode().split("\n")))]
    )
    dtype = metadata.build_dtype()
    size = claimed * dtype.itemsize
    if end[1] == b"binary":  # pypcd4 would need two copies of the file.
        check_nothing_follows(body[size : size + (1 << 16)], claimed)
        rows = np.frombuffer(body, dtype, min(claimed, len(body) // dtype.itemsize))
        return pypcd4.PointCloud(metadata, rows), comments
    source = _parsed(header, body)
    if int.from_bytes(body[4:8], "little") > size:  # Its size when unpacked.
        raise ValueError(f"its header claims {claimed:,} points, but more data follows")
    return source, comments


def read(path: Path, columns: Columns = None) -> PointCloud:
    source, comments = _load(path)
    rows = np.atleast_1d(source.pc_data)
    if len(rows) != source.metadata.points:
        raise ValueError(
            f"it has {len(rows):,} points, but its header claims {source.metadata.points:,}"
        )
    table: dict[str, np.ndarray] = {}
    for name in (name for name in rows.dtype.names or () if not name.startswith(_PADDING)):
        values = rows[name] if name in _AXES else rows[name].copy()  # Those are stacked.
        if name in ("rgb", "rgba") and values.itemsize == 4:
            # PCL prints a packed float as the whole number that its bits make.
            is_printed = (
                values.dtype.kind == "f"
                and source.metadata.data.value == "ascii"
                and (values >= 1).any()
                and (values % 1 == 0).all()
                and (values >= 0).all()
            )
            packed = values.astype(np.uint32) if is_printed else values.view(np.uint32)
            channels = [*COLOUR, "alpha"][: len(name)]
            table |= {
                c: (packed >> shift).astype(np.uint8)
                for c, shift in zip(channels, (*_SHIFTS, 24), strict=False)
            }
        elif part := re.fullmatch(r"(.+)__\d{4}", name):  # One of a field's several numbers.
            table[part[1]] = np.column_stack(
                [table.get(part[1], np.empty((len(rows), 0), values.dtype)), values]
            )
        else:
            table[name] = values
    cloud = cloud_from(list(table.values()), list(table), source.metadata)
    return (
        replace(cloud, **from_comments(comments)) if any(map(is_frame_comment, comments)) else cloud
    )


def _with_packed_colour(fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """PCL reads colour only as bytes in one field. Finer colour stays in three."""
    fields = with_byte_colours(fields)
    if not all(name in fields and fields[name].dtype == np.uint8 for name in COLOUR):
        return fields
    has_alpha = "alpha" in fields and fields["alpha"].dtype == np.uint8
    shifts = dict(zip([*COLOUR, "alpha"][: 3 + has_alpha], (*_SHIFTS, 24), strict=False))
    packed = np.bitwise_or.reduce(
        [fields[name].astype(np.uint32) << shift for name, shift in shifts.items()]
    )
    rest = {name: values for name, values in fields.items() if name not in shifts}
    return {"rgba" if has_alpha else "rgb": packed if has_alpha else packed.view(np.float32)} | rest


def write(path: Path, cloud: PointCloud) -> None:
    """A cloud that came from PCD keeps its viewpoint, and its rows and columns if it has them."""
    narrow = cloud.xyz.astype(np.float32)
    xyz = narrow if np.array_equal(narrow, cloud.xyz, equal_nan=True) else cloud.xyz
    spelled = {name: f"normal_{name[1]}" for name in NORMAL}
    fields = dict(zip("xyz", xyz.T, strict=True)) | _with_packed_colour(cloud.fields)
    columns = flat_columns(fields)
    names = words(spelled.get(name, name) for name in fields)
    kinds = [
        np.dtype(np.uint8) if values.dtype == bool else values.dtype for values in fields.values()
    ]
    layout: dict[str, Any] = {"width": len(cloud), "height": 1}
    if isinstance(cloud.records, pypcd4.MetaData) and cloud.records.points == len(cloud):
        layout = {name: getattr(cloud.records, name) for name in ("width", "height", "viewpoint")}
    layout |= {
        "fields": names,
        "size": [kind.itemsize for kind in kinds],
        "type": [kind.kind.upper() for kind in kinds],
        "count": [int(np.prod(values.shape[1:])) for values in fields.values()],
    }
    metadata = pypcd4.MetaData(points=len(cloud), **layout)
    rows = np.rec.fromarrays(list(columns.values()), dtype=metadata.build_dtype())
    with path.open("wb") as file:
        file.write("".join(f"# {line}\n" for line in as_comments(cloud)).encode())
        pypcd4.PointCloud(metadata, rows).save(file)
