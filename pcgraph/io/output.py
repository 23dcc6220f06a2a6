"""Outputs appear whole or not at all, and never replace an input."""

import csv
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from pcgraph.errors import InputError


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Give a hidden path to write to, which takes the place of `path` if all goes well."""
    path = Path(path).expanduser()
    partial = path.with_name(f".{path.stem[:100]}.{secrets.token_hex(4)}.part{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error


def remove_leftovers(paths: Iterable[Path]) -> None:
    """Delete what processes that were killed had begun to write to these paths."""
    wanted = {(path.parent, path.stem[:100], path.suffix) for path in paths}
    for folder in {folder for folder, _, _ in wanted}:
        for partial in folder.glob(".*.part*"):
            parts = re.fullmatch(r"\.(.*)\.[0-9a-f]{8}\.part(.*)", partial.name)
            if parts and (folder, parts[1], parts[2]) in wanted:
                partial.unlink(missing_ok=True)


def write_text(path: str | Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def refuse_overwriting(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Raise if an output is one of the inputs, by any name or link."""
    identities = {(stat.st_dev, stat.st_ino) for stat in map(os.stat, inputs)}
    for output in outputs:
        if output.exists() and (output.stat().st_dev, output.stat().st_ino) in identities:
            raise InputError(f"{output}: it is an input, and inputs are never written over")


def spreadsheet_cell(value: object) -> object:
    """Text stays text in a spreadsheet, which would otherwise run it as a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def write_csv(path: str | Path, rows: Sequence[Mapping[str, object]]) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(
            {name: spreadsheet_cell(value) for name, value in row.items()} for row in rows
        )
