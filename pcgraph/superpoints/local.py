"""Each point's neighbours and local shape, and the partition that follows from them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcgraph.kernels import pruning as kernels
from pcgraph.ops import Graph, geometry, neighbors
from pcgraph.ops.features import Geometry
from pcgraph.superpoints.multilevel import partition

NEIGHBOURS = 10
_SHAPE_NEIGHBOURS = 16
# In voxels. A neighbour beyond this is an outlier's, and its offset would swamp a network.
_FARTHEST = 64


def table_graph(table: Tensor) -> Graph:
    """The graph in which point `i` receives from the points `table[i]`."""
    count, k = table.shape
    return Graph(torch.arange(count + 1, device=table.device) * k, table.flatten().int(), count)


class Neighbourhoods(NamedTuple):
    table: Tensor  # int32 [N, 10], nearest first. A point stands in for neighbours that it lacks.
    lengths: Tensor  # [N, 10]
    geometry: Geometry

    @classmethod
    def of(cls, pos: Tensor, voxel: float) -> "Neighbourhoods":
        graph = neighbors(pos, k=_SHAPE_NEIGHBOURS)
        table = np.empty((len(pos), NEIGHBOURS), np.int32)
        lengths = np.empty(table.shape, np.float32)
        nearest = graph.sources.numpy().reshape(len(pos), min(len(pos), _SHAPE_NEIGHBOURS))
        kernels.near_others(pos.contiguous().numpy(), nearest, _FARTHEST * voxel, table, lengths)
        return cls(torch.from_numpy(table), torch.from_numpy(lengths), geometry(pos, graph))

    def weighted_edges(self) -> tuple[Tensor, Tensor]:
        """The 10-NN graph with the weights `1 / (1 + length / mean length)`."""
        mean = self.lengths.numpy().mean(dtype=np.float64) if len(self.table) else 0
        weights = (self.lengths.flatten() / (float(mean) or 1)).add_(1).reciprocal_()
        return table_graph(self.table).edge_index(), weights

    def superpoints(
        self,
        height: Tensor,
        regularization: float | None = None,
        min_size: int = 10,
        size: float | None = None,
    ) -> Tensor:
        """Partition by local shape and by `height` above the ground, measured in `cell_size`."""
        features = torch.cat([self.geometry.features, (4 * height).asinh()[:, None] / 4], dim=1)
        return partition(features, *self.weighted_edges(), regularization, min_size, size=size)
