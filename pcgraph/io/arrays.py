"""NumPy's NPY, and the raw sweeps of KITTI and nuScenes with their labels."""

import functools
import json
from pathlib import Path

import numpy as np

from pcgraph.io.cloud import PointCloud
from pcgraph.io.columns import NAME_THEM, Columns, cloud_from, listed
from pcgraph.io.damage import check_nothing_follows

_KITTI = "x", "y", "z", "intensity"
_NUSCENES = *_KITTI, "ring"


def _npy(path: Path, columns: Columns) -> PointCloud:
    mapped = np.load(path, mmap_mode="r")  # Mapping checks the header against the size.
    with path.open("rb") as file:
        file.seek(mapped.offset + mapped.nbytes)
        check_nothing_follows(file.read(1 << 16), len(np.atleast_1d(mapped)))
    table = np.array(mapped)
    if table.dtype.names is not None:
        return cloud_from(
            [table[name].ravel() for name in table.dtype.names],
            listed(columns) or table.dtype.names,
        )
    if table.shape[1:] == (3,) and table.dtype.kind == "f" and not columns:
        return PointCloud(np.ascontiguousarray(table))
    if table.ndim != 2 or (3 <= len(table) <= 16 and table.shape[1] > 64 and not columns):
        raise ValueError(f"it must have a row for each point, but its shape is {list(table.shape)}")
    return cloud_from(list(table.T), listed(columns))


@functools.lru_cache(maxsize=4)
def _nuscenes_labels(root: Path) -> dict[str, Path]:
    """Each sweep's label file, which the data set's tables name by a token."""
    found: dict[str, Path] = {}
    for table in root.glob("v1.0-*/lidarseg.json"):
        labels = {
            row["sample_data_token"]: root / row["filename"]
            for row in json.loads(table.read_bytes())
        }
        sweeps = json.loads(table.with_name("sample_data.json").read_bytes())
        found |= {
            Path(row["filename"]).name: labels[row["token"]]
            for row in sweeps
            if row["token"] in labels
        }
    return found


def label_file(path: Path) -> Path | None:
    """The file that holds a sweep's labels, if there is one."""
    if path.suffix.lower() != ".bin":
        return None
    folder, name = (
        path.absolute().parent,
        path.name.lower().removesuffix(".bin").removesuffix(".pcd"),
    )
    stem = path.name[: len(name)]
    places = (
        folder / f"{stem}.label",
        folder.parent / "labels" / f"{stem}.label",
        folder / f"{stem}_lidarseg.bin",
    )
    listed_place = (
        _nuscenes_labels(folder.parent.parent).get(path.name)
        if len(stem) + 4 < len(path.name)
        else None
    )
    return next((place for place in (*places, listed_place) if place and place.exists()), None)


def _sweep(path: Path, columns: Columns) -> PointCloud:
    numbers = np.fromfile(path, "<f4")
    rings = numbers[4::5]
    has_rings = len(numbers) % 5 == 0 and rings.any() and np.isin(rings, np.arange(128)).all()
    names = listed(columns) or (
        _NUSCENES if has_rings or path.name.lower().endswith(".pcd.bin") else _KITTI
    )
    if path.stat().st_size % (4 * len(names)):
        raise ValueError(
            f"it is cut short, or is not rows of {len(names)} float32 numbers. {NAME_THEM}"
        )
    cloud, labels = cloud_from(list(numbers.reshape(-1, len(names)).T), names), label_file(path)
    if labels is not None:
        codes = np.fromfile(labels, "<u4" if labels.suffix == ".label" else "u1")
        if len(codes) != len(cloud):
            raise ValueError(
                f"it has {len(cloud):,} points, but {labels} has {len(codes):,} labels"
            )
        cloud.fields["classification"] = codes.astype(np.uint16)  # The low 16 bits.
        if labels.suffix == ".label":
            cloud.fields["instance"] = (codes >> 16).astype(np.uint16)
    return cloud


def read(path: Path, columns: Columns = None) -> PointCloud:
    return (_npy if path.suffix.lower() == ".npy" else _sweep)(path, columns)
