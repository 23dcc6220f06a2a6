"""The superpoints of a whole point cloud, in its own coordinates."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from pcgraph.io import PointCloud
from pcgraph.io.units import finite_points
from pcgraph.superpoints.graph import SuperpointGraph
from pcgraph.superpoints.ground import cell_size, heights
from pcgraph.superpoints.local import Neighbourhoods
from pcgraph.superpoints.pruning import default_voxel, prune

DEFAULT_REGULARIZATION = 0.05


class Partitioned(NamedTuple):
    labels: np.ndarray  # int32, for each point; -1 where it is not finite
    voxel: float
    voxels: int


def partition_cloud(
    cloud: PointCloud,
    voxel: float | None = None,
    regularization: float | None = None,
    size: float | None = None,
    min_size: int = 10,
) -> Partitioned:
    """`voxel` is in metres, `size` in points of the cloud, and `min_size` in voxels."""
    rows, xyz = finite_points(cloud)
    voxel = default_voxel(xyz) if voxel is None else voxel
    voxels, cell = prune(xyz, voxel), cell_size(voxel)
    if size is not None:
        size = max(min(size, 1), size * len(voxels.pos) / max(len(xyz), 1))
    elif regularization is None:
        regularization = DEFAULT_REGULARIZATION
    height = torch.from_numpy(heights(voxels.pos, cell).above_ground / cell)
    local = Neighbourhoods.of(torch.from_numpy(voxels.pos), voxel)
    labels = np.full(len(cloud), -1, np.int32)
    labels[rows] = local.superpoints(height, regularization, min_size, size).numpy()[voxels.owner]
    return Partitioned(labels, voxel, len(voxels.pos))


def cloud_graph(cloud: PointCloud, labels: np.ndarray, voxel: float) -> SuperpointGraph:
    """The graph of the superpoints that were found at this `voxel`.

    Positions are in the file's coordinates and sizes in its points; superedges are in metres.
    """
    rows, xyz = finite_points(cloud)
    voxels, labels = prune(xyz, voxel), labels[rows].astype(np.int64)
    of_voxel, pos = np.empty(len(voxels.pos), np.int64), torch.from_numpy(voxels.pos)
    of_voxel[voxels.owner] = labels
    graph = SuperpointGraph.build(
        pos, torch.from_numpy(of_voxel), Neighbourhoods.of(pos, voxel).table, voxel
    )
    sizes = np.bincount(labels)
    centroids = np.stack([np.bincount(labels, axis) / sizes for axis in cloud.xyz[rows].T], axis=1)
    return replace(
        graph,
        **{
            k: torch.from_numpy(v)
            for k, v in {"labels": labels, "pos": centroids, "sizes": sizes}.items()
        },
    )
