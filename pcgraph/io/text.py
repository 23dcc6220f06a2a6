"""Reading XYZ, PTS, ASC, CSV and TXT, through pandas."""

import io
import re
import warnings
from collections.abc import Sequence
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcgraph.io.cloud import PointCloud
from pcgraph.io.columns import (
    Columns,
    axes_among,
    cloud_from,
    is_number,
    listed,
    named,
)
from pcgraph.io.text_cells import SEPARATORS, cells, plain_text
from pcgraph.io.text_header import axis_units, header, names_axes, titles

_SAMPLE = 400
_HEAD = 200_000  # The characters in which to look for that many lines.
_ERROR_CELLS = (
    "#DIV/0!",
    "#N/A",
    "#NAME?",
    "#NULL!",
    "#NUM!",
    "#REF!",
    "#VALUE!",
)  # A spreadsheet's.
_NUMBER = re.compile(r"[-+]?(\d*|\d{1,3}([.,']\d{3})+)([.,]\d*)?([eE][-+]?\d+)?")
_RASTER = re.compile(r"\s*(ncols|nrows)\s+\d", re.IGNORECASE)
_MARKS = re.compile(r"[.,'](?=\d)")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}


class Dialect(NamedTuple):
    separator: str = " "
    decimal: str = "."
    thousands: str | None = None


class Table(NamedTuple):
    """A file as it was written, so that its copy can keep each cell that has not changed."""

    dialect: Dialect
    names: list[str]
    header: list[str]
    rows: str  # A line for each point.
    values: list[np.ndarray]


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//")) and not line.lstrip().startswith(_ERROR_CELLS)


def _is_numeric(cell: str) -> bool:
    """Whichever mark is the decimal one."""
    return is_number(_MARKS.sub("", cell)) and not cell.endswith(",")


def _is_gap(cell: str) -> bool:
    return cell.upper() in ("", "NA", "N/A", "NULL", *_ERROR_CELLS)


def _count(line: str) -> int | None:
    """The whole number that a line holds, if it holds nothing else."""
    return int(bare[:40]) if (bare := line.rstrip(" \t,;|").lstrip()).isdecimal() else None


def _is_data(line: str, separator: str) -> bool:
    found = cells(plain_text(line), separator)
    if len(found) >= 3 and all(map(is_number, found[:3])):
        return True
    numbers = sum(map(_is_numeric, found))
    # A row that lacks a value is still a row; taking it for a title would lose a point.
    gaps = sum(map(_is_gap, found))
    return numbers >= 3 or (
        numbers == 2 and len(found) >= 3 and gaps == len(found) - 2 > 0 and separator != " "
    )


def _is_damaged_row(line: str, separator: str, width: int, has_header: bool) -> bool:
    """Whether a line just above the first whole row is a row too, and not a title or a count."""
    found = cells(plain_text(line), separator)
    filled = [cell for cell in found if not _is_gap(cell)]
    numbers = sum(map(_is_numeric, filled))
    if has_header and len(found) == width and (numbers or not filled):
        return not names_axes(line)
    if not filled:
        return True
    return _count(line) is None and _is_numeric(filled[0]) and 2 * numbers > len(filled)


def _start(lines: list[str], first: str, separator: str) -> int:
    start, width = lines.index(first), len(cells(first, separator))
    named_at = next((n for n in range(start) if names_axes(lines[n])), start)
    for number in reversed(range(start)):
        if not _is_comment(lines[number]):
            if not _is_damaged_row(lines[number], separator, width, named_at < number):
                break
            start = number
    return start


def _counted(rows: list[str], claimed: int) -> list[str]:
    """The rows behind a count line, without those that count further scans, as PTS has them."""
    kept, at = [], 0
    while True:
        scan = rows[at : at + claimed]
        if len(scan) < claimed:
            raise ValueError(f"it is cut short: it claims {claimed:,} points and has {len(scan):,}")
        kept += scan
        at += claimed
        if at == len(rows):
            return kept
        following = _count(rows[at])
        if following is None:
            raise ValueError(f"a line counts {claimed:,} points, but more rows follow it")
        claimed, at = following, at + 1


def _separator(sample: Sequence[str]) -> str | None:
    rows = dict.fromkeys(SEPARATORS, 0)
    for mark in rows:
        rows[mark] = sum(_is_data(line, mark) for line in sample if mark == " " or mark in line)
        if rows[mark] == len(sample):
            break
    best = max(rows, key=lambda mark: rows[mark])
    is_padded = best == "\t" and any("\t\t" in line or " " in line.strip() for line in sample[-3:])
    if is_padded and len({len(cells(line, " ")) for line in sample if _is_data(line, " ")}) == 1:
        return " "
    return best if rows[best] else None


def _dialect(separator: str, rows: Sequence[str]) -> Dialect:
    found = (cell for row in rows for cell in cells(plain_text(row), separator))
    numbers = [cell for cell in found if _NUMBER.fullmatch(cell)]
    # A mark is the decimal one unless, everywhere, it could be grouping thousands.
    marked = {mark: [cell for cell in numbers if mark in cell] for mark in ".,"}
    certain = [
        mark
        for mark, other in (".,", ",.")
        if any(not _GROUPED[mark].fullmatch(cell.split(other)[0]) for cell in marked[mark])
    ]
    if len(certain) == 2 or (not certain and marked["."] and marked[","]):
        raise ValueError(
            f"it mixes decimal points and commas, as in {marked['.'][0]} and {marked[','][0]}"
        )
    decimal = certain[0] if certain else "," if marked[","] else "."
    grouping = [mark for mark in ".,'" if mark != decimal and any(mark in cell for cell in numbers)]
    return Dialect(separator, decimal, grouping[0] if grouping else None)


def _lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.strip(' \t,;|"`\x1a\u00a0')]


def holds_points(path: Path) -> bool:
    """Whether a file starts like a table of points, and not like a README or a list of names."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        sample = _lines(file.read(20_000).replace("\0", ""))[:_SAMPLE]
    separator = _separator(sample)
    return (
        separator is not None
        and not _RASTER.match(sample[0])
        and 2 * sum(_is_data(line, separator) for line in sample) >= len(sample) - 8
    )


def _by_pandas(source: Path | io.BytesIO, dialect: Dialect, **options: Any) -> Any:
    import pandas  # Slow to import.

    # From 3.1 on, pandas always reads numbers exactly, and no longer takes this.
    is_old = pandas.__version__[:3] in ("2.2", "2.3", "3.0")
    return pandas.read_csv(
        source,
        sep=r"\s+" if dialect.separator == " " else dialect.separator,
        header=None,
        decimal=dialect.decimal,
        thousands=dialect.thousands,
        skipinitialspace=True,
        na_values=_ERROR_CELLS,
        **options,
        **{"float_precision": "round_trip"} if is_old else {},
    )


def _parse(rows: list[str], text: str, dialect: Dialect) -> list[np.ndarray]:
    from pandas.errors import ParserError

    separator, width = dialect.separator, len(cells(rows[0], dialect.separator))
    try:
        table = _by_pandas(io.BytesIO(plain_text(text).encode()), dialect, low_memory=False)
        suspects = [rows[number] for number in np.flatnonzero(table.iloc[:, -1].isna())]
    except ParserError:
        table, suspects = None, rows
    for row in (row for row in suspects if len(cells(row, separator)) != width):
        raise ValueError(
            f"the row {row!r} does not have {width} columns like the first; is it cut short?"
        )
    if table is None:
        raise ValueError("a quotation mark is never closed")
    columns = (table[name] for name in table)
    return [c.to_numpy() if c.dtype.kind in "iuf" else c.fillna("").to_numpy(str) for c in columns]


_Body = tuple[Dialect, str, list[np.ndarray]]


def _plain_body(path: Path, text: str, first: str, separator: str) -> _Body | None:
    """If all lines from `first` on are numbers, which pandas reads from the file on every core."""
    at = f"\n{text[:_HEAD]}".index(f"\n{first}\n")
    tail, dialect = text[-_HEAD:], Dialect(separator)
    rows = text[at : len(text) - len(tail) + len(tail.rstrip("\n"))]
    try:
        with warnings.catch_warnings(action="ignore"):  # Of columns that also hold words.
            table = _by_pandas(path, dialect, skiprows=text.count("\n", 0, at))
    except ValueError:
        return None
    values = [table[name].to_numpy() for name in table]
    # Whole numbers beyond 2**53 may have been rounded, where pandas joined chunks of two types.
    is_plain = all(
        v.dtype.kind in "iu" or (v.dtype.kind == "f" and -(2**53) < v.min() <= v.max() < 2**53)
        for v in values
    )
    return (dialect, rows, values) if is_plain and len(table) == rows.count("\n") + 1 else None


def _any_body(text: str, preamble: list[str], separator: str, claimed: int | None) -> _Body:
    rows = _lines(text)[len(preamble) :]
    repeated = {line for line in preamble if _count(line) is None}  # As where files were joined.
    rows = list(filterfalse(repeated.__contains__, rows)) if repeated else rows
    rows = list(filterfalse(_is_comment, rows)) if "#" in text or "//" in text else rows
    rows = rows if claimed is None else _counted(rows, claimed)
    dialect, text = _dialect(separator, rows[:: 1 + len(rows) // _SAMPLE]), "\n".join(rows)
    return dialect, text, _parse(rows, text, dialect)


def read(path: Path, columns: Columns = None) -> PointCloud:
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    lines = _lines(text[:_HEAD])
    is_long = len(text) > _HEAD and len(lines) > _SAMPLE
    lines = lines if is_long else _lines(text)
    if lines and "\0" in lines[0]:
        raise ValueError("it is not UTF-8 text; save it as UTF-8")
    if lines and _RASTER.match(lines[0]):
        raise ValueError("it is an Esri grid of cells, and not a table of points")
    sample = [line for line in lines[:_SAMPLE] if not _is_comment(line)]
    separator = _separator(sample)
    if separator is None:
        for names in (titles(line, mark) for line in lines[-1:] for mark in SEPARATORS):
            if axes_among(names):  # A header alone: no points.
                return cloud_from([np.empty(0)] * len(names), names)
        raise ValueError("no row has three numbers")
    start = _start(lines, next(line for line in sample if _is_data(line, separator)), separator)
    preamble = lines[:start]
    claimed = next((n for n in map(_count, preamble[:-4:-1]) if n is not None), None)
    body = _plain_body(path, text, lines[start], separator) if is_long and path.is_file() else None
    if body is None or claimed not in (None, len(body[2][0])):
        body = _any_body(text, preamble, separator, claimed)
    dialect, rows, values = body
    names, written = (listed(columns), []) if columns else header(preamble, separator, len(values))
    # A separator at the end of each row makes a last column that is empty and unnamed.
    while (
        len(values) > 3
        and values[-1].dtype.kind == "f"
        and np.isnan(values[-1]).all()
        and not any(names[len(values) - 1 :])
    ):
        values, names = values[:-1], names[: len(values) - 1]
    names = named(values, names, path.suffix.lower() == ".pts")
    table = Table(dialect, names, written[: len(names)] or names, rows, values)
    return cloud_from(values, names, table, axis_units(preamble, separator, names))
