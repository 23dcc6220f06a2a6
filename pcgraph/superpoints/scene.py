"""The superpoints of a whole point cloud, in its own coordinates."""

from dataclasses import replace

import numpy as np
import torch

from pcgraph.io import PointCloud
from pcgraph.io.chunks import Whole
from pcgraph.io.units import finite_points
from pcgraph.superpoints.graph import SuperpointGraph
from pcgraph.superpoints.ground import cell_size
from pcgraph.superpoints.local import Neighbourhoods
from pcgraph.superpoints.pruning import default_voxel, prune

DEFAULT_REGULARIZATION = 0.05


def partition_cloud(
    cloud: PointCloud,
    voxel: float | None = None,
    regularization: float | None = None,
    size: float | None = None,
    min_size: int = 10,
    whole: Whole | None = None,
) -> np.ndarray:
    """Each point's superpoint, or -1 where it is not finite.

    `voxel` is in metres, `size` in points of the cloud, and `min_size` in voxels.
    """
    rows, xyz, corner = finite_points(cloud, None if whole is None else whole.corner)
    voxel = default_voxel(xyz) if voxel is None else voxel
    voxels = prune(xyz, voxel, corner)
    if size is not None:
        size = max(min(size, 1), size * len(voxels.pos) / max(len(xyz), 1))
    elif regularization is None:
        regularization = DEFAULT_REGULARIZATION
    height = torch.from_numpy(voxels.heights(voxel).above_ground / cell_size(voxel))
    local = Neighbourhoods.of(torch.from_numpy(voxels.pos), voxel)
    labels = np.full(len(cloud), -1, np.int32)
    labels[rows] = local.superpoints(height, regularization, min_size, size).numpy()[voxels.owner]
    return labels


def cloud_graph(
    cloud: PointCloud, labels: np.ndarray, voxel: float | None = None
) -> SuperpointGraph:
    """The graph of the superpoints `labels`, numbered from 0 with none missing; -1 is none.

    Positions are in the file's coordinates and sizes in its points. Superedges are in metres,
    and are measured on one point of each superpoint in each voxel.
    """
    kept = np.flatnonzero(cloud.finite() & (labels >= 0))
    cloud, labels = cloud.take(kept), labels[kept].astype(np.int64)
    xyz, sizes = finite_points(cloud).xyz, np.bincount(labels)
    voxel = voxel or default_voxel(xyz)
    voxels = prune(xyz, voxel)
    owners, of_point = np.divmod(np.unique(voxels.owner * len(sizes) + labels), max(len(sizes), 1))
    pos = torch.from_numpy(voxels.pos[owners])
    graph = SuperpointGraph.build(
        pos, torch.from_numpy(of_point), Neighbourhoods.of(pos, voxel).table, voxel
    )
    centroids = np.stack([np.bincount(labels, axis) / sizes for axis in cloud.xyz.T], axis=1)
    return replace(
        graph,
        labels=torch.from_numpy(labels),
        pos=torch.from_numpy(centroids),
        sizes=torch.from_numpy(sizes),
    )
