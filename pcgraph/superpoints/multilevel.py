"""Cuts a graph into connected pieces of nearly constant features.

The energy is that of cut pursuit (Landrieu and Obozinski, 2017), and the method is multilevel.
Nodes merge greedily into ever larger groups, under a regularization that starts low so that like
joins like first. Then the merges are undone one level at a time, and at each, boundary nodes move
to the side that lowers the energy, or split off.
"""

import math
from typing import Any

import numpy as np
import torch

from pcgraph.errors import InputError
from pcgraph.kernels import partition as kernels
from pcgraph.kernels.partition import Level

# For the first levels: the share of the regularization, and the most points in a group.
_SCHEDULE = (0.15, 16), (0.25, 128), (0.5, 1024), (0.7, math.inf)
_SWEEPS = 3
_LARGE_LEVEL = 100_000  # In nodes.


def _array(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def _checked(features: Any, edge_index: Any, edge_weight: Any) -> tuple[np.ndarray, ...]:
    features, edges = _array(features), _array(edge_index)
    features = features[:, None] if features.ndim == 1 else features
    if features.ndim != 2 or not np.isfinite(features).all():
        raise ValueError("features must be finite and have shape [nodes, channels]")
    if edges.ndim != 2 or len(edges) != 2 or (edges.size and edges.dtype.kind not in "iu"):
        raise ValueError(
            f"edge_index must be integers of shape [2, edges], not {list(edges.shape)}"
        )
    if edges.size and not 0 <= edges.min() <= edges.max() < len(features):
        raise IndexError(f"edge_index has nodes outside [0, {len(features)})")
    weights = np.ones(edges.shape[1]) if edge_weight is None else _array(edge_weight)
    is_valid = weights.shape == edges.shape[1:] and weights.min(initial=0) >= 0
    if not (is_valid and weights.max(initial=0) < np.inf):
        raise ValueError(f"edge_weight must be {edges.shape[1]} finite numbers, none negative")
    return (
        features,
        np.ascontiguousarray(edges, np.int32),
        np.ascontiguousarray(weights, np.float32),
    )


def _masses(node_weight: Any, count: int) -> np.ndarray:
    if node_weight is None:
        return np.ones(count)
    masses = _array(node_weight)
    if masses.shape != (count,) or not ((masses >= 1) & (masses % 1 == 0)).all():
        raise ValueError(f"node_weight must be {count} whole numbers, each 1 or more")
    return masses


def _coarsen(
    levels: list[Level], regularization: float, min_size: int, schedule: Any = ()
) -> list[np.ndarray]:
    """Merge until nothing is gained or undersized. Extends `levels`; returns their maps."""
    maps: list[np.ndarray] = []

    def merged(strength: float, largest: float = math.inf, smallest: int = 0) -> bool:
        labels, count = kernels.merge(levels[-1], strength, largest, smallest)
        if count < len(labels):
            maps.append(labels)
            levels.append(kernels.contract(levels[-1], labels, count))
            # Where little merges, large levels that are nearly alike would fill the memory.
            is_large = count > max(_LARGE_LEVEL, len(levels[0].table) / 4)
            if is_large and count > 0.9 * len(labels) and len(maps) > 1:
                maps[-2:] = [labels[maps[-2]]]
                del levels[-2]
        return count < len(labels)

    for share, largest in schedule:
        merged(share * regularization, largest)
    while merged(regularization) or merged(regularization, smallest=min_size):
        pass
    return maps


def _minimise(finest: Level, regularization: float, min_size: int) -> np.ndarray:
    levels = [finest]
    maps = _coarsen(levels, regularization, min_size, _SCHEDULE)
    top = levels.pop().table
    labels, groups = np.arange(len(top), dtype=np.int32), np.r_[top, np.zeros_like(top)]
    for parents in reversed(maps):
        labels = labels[parents]
        kernels.refine(levels.pop(), labels, groups, (regularization, float(min_size)), _SWEEPS)
    # A move may have cut a group in two, or made two worth merging.
    labels, count = kernels.connected_pieces(finest, labels)
    final = np.arange(count)
    for parents in _coarsen([kernels.contract(finest, labels, count)], regularization, min_size):
        final = parents[final]
    return final.astype(np.int64)[labels]


def _of_size(finest: Level, size: float, min_size: int) -> np.ndarray:
    """Search for the regularization whose superpoints have `size` nodes on average."""
    spread = float(finest.table[:, 1:].var(0).sum()) or 1.0
    mass = float(finest.table[:, 0].sum())
    bond = float(finest.weights.sum(dtype=np.float64)) / mass or 1.0
    guess, low, high = math.log(spread / bond * size / 50), -math.inf, math.inf
    best: tuple[float, np.ndarray] | None = None
    for _ in range(12):
        labels = _minimise(finest, math.exp(guess), min_size)
        miss = math.log(mass / (labels.max() + 1) / size)
        if best is None or abs(miss) < best[0]:
            best = abs(miss), labels
        if abs(miss) < 0.05:
            break
        low, high = (low, guess) if miss > 0 else (guess, high)
        guess -= 1.3 * miss  # Size grows a little more slowly than the regularization.
        guess = guess if low < guess < high else (low + high) / 2
    assert best is not None
    return best[1]


def first_level(features: Any, edge_index: Any, edge_weight: Any, node_weight: Any = None) -> Level:
    """`partition` is this and then `partition_level`, between which the inputs can be freed."""
    values, edges, weights = _checked(features, edge_index, edge_weight)
    table = np.empty((len(values), 1 + values.shape[1]))
    table[:, 0], table[:, 1:] = _masses(node_weight, len(values)), values
    return kernels.from_edges(edges, weights, table)


def partition_level(
    finest: Level, regularization: float | None, min_size: int, size: float | None
) -> np.ndarray:
    if (regularization is None) == (size is None):
        raise ValueError("give either a regularization or a size")
    if not (0 <= (regularization or 0) < math.inf and (size is None or 1 <= size < math.inf)):
        raise InputError("regularization must be 0 or more, and size 1 or more")
    if len(finest.table) == 0:
        return np.empty(0, np.int64)
    if size is None:
        return _minimise(finest, float(regularization or 0), min_size)
    return _of_size(finest, size, min_size)


def partition(
    features: Any,
    edge_index: Any,
    edge_weight: Any = None,
    regularization: float | None = None,
    min_size: int = 1,
    *,
    size: float | None = None,
    node_weight: Any = None,
) -> Any:
    """A label from 0 for each node, as a tensor if `features` is one and otherwise as an array.

    Lowers `Σ_i |g_i - f_i|² + regularization * Σ_(i,j) w_ij [g_i ≠ g_j]`, each listed edge counted
    once. Superpoints are connected, and have at least `min_size` nodes unless their whole component
    is smaller. Give `size`, the mean number of nodes wanted, instead of a `regularization` to have
    one found. The result is the same on any number of threads. A node with a `node_weight` counts
    as so many, in the energy and in both sizes.
    """
    finest = first_level(features, edge_index, edge_weight, node_weight)
    labels = partition_level(finest, regularization, min_size, size)
    is_tensor = isinstance(features, torch.Tensor)
    return torch.from_numpy(labels).to(features.device) if is_tensor else labels


def energy(
    features: Any, edge_index: Any, edge_weight: Any, regularization: float, labels: Any
) -> float:
    """The energy that `partition` lowers, for any labels from 0."""
    values, (sources, targets), weights = _checked(features, edge_index, edge_weight)
    labels = _array(labels).astype(np.int64)
    sums = np.stack([np.bincount(labels, column) for column in values.T], 1)
    means = sums / np.bincount(labels).clip(min=1)[:, None]
    cut = weights[labels[sources] != labels[targets]].sum(dtype=np.float64)
    return float(np.square(values - means[labels]).sum() + regularization * cut)
