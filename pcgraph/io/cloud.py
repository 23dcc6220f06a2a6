"""A point file's contents."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pcgraph.errors import InputError

LABEL_FIELDS = "classification", "label", "class", "labels", "semantic"


def _plain(name: str) -> str:
    return name.lower().removeprefix("scalar_")  # CloudCompare's prefix.


@dataclass
class PointCloud:
    """Every stored point, in the file's order and units."""

    xyz: np.ndarray  # float64 [N, 3]
    fields: dict[str, np.ndarray] = field(default_factory=dict)
    faces: np.ndarray | None = None  # Triangles [F, 3], for a mesh.
    crs: str | None = None  # Anything that pyproj reads; from a file, WKT.
    name: str = "the cloud"  # What messages call it.
    # What its format stores besides points. Writing that format again keeps it.
    records: Any = field(default=None, repr=False)
    # Metres in a horizontal and a vertical unit, where the file states them apart from its CRS.
    units: tuple[float | None, float | None] = None, None

    def __post_init__(self) -> None:
        self.xyz = np.asarray(self.xyz, dtype=np.float64)
        if self.xyz.ndim != 2 or self.xyz.shape[1] != 3:
            raise InputError(f"{self.name}: xyz must have shape [N, 3], not {list(self.xyz.shape)}")
        self.fields = {name: np.asarray(values) for name, values in self.fields.items()}
        for name, values in self.fields.items():
            if values.shape[:1] != self.xyz.shape[:1]:
                raise InputError(
                    f"{self.name}: {name} has shape {list(values.shape)} for {len(self)} points"
                )

    def __len__(self) -> int:
        return len(self.xyz)

    def find(self, *names: str) -> str | None:
        """The stored name of the first of these fields that exists, in any letter case."""
        by_plain_name = {_plain(stored): stored for stored in self.fields}
        matches = (
            name if name in self.fields else by_plain_name.get(_plain(name)) for name in names
        )
        return next(filter(None, matches), None)

    def field(self, name: str) -> np.ndarray:
        stored = self.find(name)
        if stored is None:
            has = ", ".join(self.fields) or "none"
            raise InputError(f"{self.name}: it has no field {name!r}; its fields are: {has}")
        return self.fields[stored]

    def with_fields(self, **fields: np.ndarray) -> "PointCloud":
        """A copy, sharing its arrays, with these fields added or replaced."""
        return replace(self, fields=self.fields | {self.find(k) or k: v for k, v in fields.items()})

    def finite(self) -> np.ndarray:
        """Which points have three finite coordinates."""
        usable = np.isfinite(self.xyz)
        return usable[:, 0] & usable[:, 1] & usable[:, 2]

    def label_field(self, name: str | None = None) -> str | None:
        """The stored name of the field `name` or, by default, of the usual one for labels."""
        return self.find(*(LABEL_FIELDS if name is None else [name]))

    def labels(self, name: str | None = None) -> np.ndarray:
        """The class codes as integers, with -1 for NaN."""
        if name is None and self.label_field() is None:
            has = ", ".join(self.fields) or "none"
            raise InputError(
                f"{self.name}: name its labels with --label_field; its fields are: {has}"
            )
        values = self.field(name or self.label_field() or "")
        codes = np.where(np.isnan(values), -1, values) if values.dtype.kind == "f" else values
        if codes.ndim != 1 or codes.dtype.kind == "O" or (codes % 1 != 0).any():
            raise InputError(f"{self.name}: {self.label_field(name)} does not hold whole numbers")
        return codes.astype(np.int64)
