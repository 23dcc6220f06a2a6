"""What the transforms keep beside a cloud's tensors, and how all of it follows the points."""

from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data


class Traits(NamedTuple):
    """What augmentation must know of a cloud. It is kept as `data.traits`."""

    directions: tuple[str, ...] = ()  # Attributes whose first three columns turn with the points.
    feature_widths: tuple[int, ...] = ()  # Of the features in `x` that training may drop.
    is_unsigned: bool = False  # Whether each axis's sign is arbitrary.


def traits_of(data: Data) -> Traits:
    return data.traits if "traits" in data else Traits()


def directions_in(data: Data) -> list[np.ndarray]:
    """Views of the vectors that turn with the points."""
    names = [*traits_of(data).directions, *["normal"] * ("normal" in data)]
    return [data[name].numpy()[:, :3] for name in names] if data.pos.size(1) == 3 else []


def subset(data: Data, rows: np.ndarray) -> Data:
    """Copies of these rows of each tensor that has one for every point."""
    found, count = Data(), len(data.pos)
    for name, value in data:
        if isinstance(value, torch.Tensor) and value.shape[:1] == (count,):
            found[name] = torch.from_numpy(value.numpy().take(rows, axis=0))
        elif name == "rows" and len(value) == count:
            found.rows = value[rows]
        elif name not in ("rows", "owner", "above_voxel", "face"):
            found[name] = value
    return found


def owners(whole: Data, count: int) -> np.ndarray:
    """For each of the `count` points of the cloud that `whole` came from, its row or else -1."""
    found = np.full(count, -1)
    found[whole.rows] = whole.owner if "owner" in whole else np.arange(len(whole.pos))
    return found


def rows_for(whole: Data, is_wanted: np.ndarray) -> np.ndarray:
    """The rows of `whole` that stand for these points of its cloud, in order."""
    rows = owners(whole, len(is_wanted))[is_wanted]
    return np.flatnonzero(np.bincount(rows[rows >= 0]))
