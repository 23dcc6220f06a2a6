"""Arrays parked on disk."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from pcgraph.errors import InputError


class Parked(NamedTuple):
    offset: int
    length: int
    dtype: np.dtype

    def part(self, start: int, stop: int) -> "Parked":
        return Parked(self.offset + start * self.dtype.itemsize, stop - start, self.dtype)


@contextmanager
def _naming_failures(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{folder}: cannot keep working files there: {error.strerror}") from error


class Spool:
    def __init__(self, file: IO[bytes], folder: Path) -> None:
        self._file, self._folder = file, folder

    def park(self, records: np.ndarray) -> Parked:
        with _naming_failures(self._folder):  # Here, or a reader would blame its own file.
            offset = self._file.seek(0, 2)
            self._file.write(records.view(np.uint8).data)
        return Parked(offset, len(records), records.dtype)

    def fetch(self, parked: Parked) -> np.ndarray:
        self._file.seek(parked.offset)
        return np.frombuffer(self._file.read(parked.length * parked.dtype.itemsize), parked.dtype)


@contextmanager
def spool_in(folder: Path) -> Iterator[Spool]:
    """The file has no name, so nothing is left behind however the process ends."""
    with _naming_failures(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            yield Spool(file, folder)


def as_records(columns: dict[str, np.ndarray]) -> np.ndarray:
    kinds = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
    records = np.empty(len(next(iter(columns.values()))), kinds)
    for name, values in columns.items():
        records[name] = values
    return records
