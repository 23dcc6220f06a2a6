"""Writing XYZ, PTS, ASC, CSV and TXT."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pcgraph.io.cloud import PointCloud
from pcgraph.io.columns import axes_among, cloud_from
from pcgraph.io.fields import COLOUR, flat_columns, unused, with_byte_colours
from pcgraph.io.output import spreadsheet_cell
from pcgraph.io.text import Dialect, Table
from pcgraph.io.text_cells import cells
from pcgraph.io.text_header import title_unit
from pcgraph.io.units import DEGREES, stored_units, unit_text

_BLOCK = 10_000

# A column's title, and either its number in the file that was read or its values.
Column = tuple[str, int | np.ndarray]


def _axis_titles(cloud: PointCloud, written: list[str] | None) -> list[str]:
    """The titles as they were `written`, if they still tell the cloud's units."""
    units = stored_units(cloud)
    if (
        written
        and stored_units(
            cloud_from([np.empty(0)] * 3, written, units=list(map(title_unit, written)))
        )
        == units
    ):
        return written
    return [
        angle if unit == DEGREES else f"{axis}({unit_text(unit)})" if unit else axis
        for axis, angle, unit in zip("xyz", ("longitude", "latitude", "z"), units, strict=True)
    ]


def _columns(cloud: PointCloud, source: Table | None) -> list[Column]:
    fields = flat_columns(with_byte_colours(cloud.fields))
    titles = dict(zip(source.names, source.header, strict=True)) if source else {}
    axes = axes_among(list(titles))
    own = _axis_titles(cloud, axes and [titles[axis] for axis in axes])
    titles |= zip(axes or own, own, strict=True)
    table = dict(zip(axes or own, cloud.xyz.T, strict=True))
    table |= {unused(name, table): values for name, values in fields.items()}
    columns: list[Column] = []
    for number, name in enumerate(source.names if source else ()):
        assert source is not None
        if name == "_" or name in table:
            old = source.values[number]
            new = table.pop(name, old)
            is_same = np.array_equal(
                old, new, equal_nan="U" not in (old.dtype.kind, new.dtype.kind)
            )
            columns.append((titles[name], number if is_same else new))
    return columns + [(str(spreadsheet_cell(name)), values) for name, values in table.items()]


def _texts(values: np.ndarray, dialect: Dialect) -> Iterable[object]:
    if values.dtype.kind == "O":
        raise ValueError("text cannot store a field whose points hold lists")
    if values.dtype.kind == "U":
        return map(spreadsheet_cell, values.tolist())
    # The shortest text that reads back as the same number in the field's own type.
    texts = (
        map(repr, values.tolist()) if values.dtype != np.float32 else values.astype(str).tolist()
    )
    return texts if dialect.decimal == "." else (text.replace(".", ",") for text in texts)


def _by_column(rows: list[str], separator: str) -> Sequence[Sequence[str]]:
    width, text = len(cells(rows[0], separator)), separator.join(rows)
    if '"' not in text and len(flat := cells(text, separator)) == width * len(rows):
        return [flat[column::width] for column in range(width)]  # Far faster than a list a row.
    return list(zip(*(cells(row, separator) for row in rows), strict=False))


def write(path: Path, cloud: PointCloud) -> None:
    """A header names the columns, except in PTS with no more fields than that format has."""
    ending, source = path.suffix.lower(), cloud.records
    rows = source.rows.split("\n") if isinstance(source, Table) else []
    source = source if rows and len(rows) == len(cloud) else None  # A cell may hold a line break.
    dialect = Dialect("," if ending == ".csv" else " ")
    if source is not None and Path(cloud.name).suffix.lower() == ending:
        dialect = source.dialect
    elif source is not None and source.dialect[1:] != dialect[1:]:
        source = None  # Its cells have another decimal mark.
    columns = _columns(cloud, source)
    header = [title for title, _ in columns]
    is_standard = ending == ".pts" and header in (
        [*"xyz", *more] for more in ([], ["intensity"], ["intensity", *COLOUR])
    )
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.writer(file, delimiter=dialect.separator, lineterminator="\n")
        file.write(f"{len(cloud)}\n" if ending == ".pts" else "")
        writer.writerows([] if is_standard and len(cloud) else [header])
        for block in (slice(start, start + _BLOCK) for start in range(0, len(cloud), _BLOCK)):
            old = _by_column(rows[block], source.dialect.separator) if source else []
            parts = [
                old[own] if isinstance(own, int) else _texts(own[block], dialect)
                for _, own in columns
            ]
            writer.writerows(zip(*parts, strict=True))
