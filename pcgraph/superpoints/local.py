"""Each point's neighbours and local shape, and the partition that follows from them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from pcgraph.kernels import pruning as kernels
from pcgraph.kernels.memory import empty
from pcgraph.ops import Graph, geometry, neighbors
from pcgraph.ops.features import Geometry
from pcgraph.superpoints.multilevel import first_level, partition_level

NEIGHBOURS = 10
_SHAPE_NEIGHBOURS = 16
# In voxels. A neighbour beyond this is an outlier's, and its offset would swamp a network.
_FARTHEST = 64
# Each island is a superpoint at least, which takes several times the memory of a point.
_MOST_ISLANDS = 20_000


def table_graph(table: Tensor) -> Graph:
    """The graph in which point `i` receives from the points `table[i]`."""
    count, k = table.shape
    return Graph(torch.arange(count + 1, device=table.device) * k, table.flatten().int(), count)


def asinh(values: Tensor) -> Tensor:
    """Torch's own takes one number at a time, and six times as long."""
    size = values.abs().clamp_(max=1e18)
    return size.square().add_(1).sqrt_().add_(size).log_().copysign_(values)


def _near_others(pos: Tensor, graph: Graph, farthest: float) -> tuple[Tensor, Tensor]:
    table = np.empty((len(pos), NEIGHBOURS), np.int32)
    lengths = np.empty(table.shape, np.float32)
    nearest = graph.sources.numpy().reshape(len(pos), min(len(pos), _SHAPE_NEIGHBOURS))
    kernels.near_others(pos.contiguous().numpy(), nearest, farthest, table, lengths)
    return torch.from_numpy(table), torch.from_numpy(lengths)


def _is_scattered(table: Tensor) -> bool:
    """Whether the points fall into a great many islands, with no neighbours between them."""
    if (table[:, -1] == torch.arange(len(table))).sum() <= _MOST_ISLANDS:
        return False
    graph = table_graph(table)
    links = np.ones(graph.num_edges, bool), graph.sources.numpy(), graph.ptr.numpy()
    return connected_components(csr_array(links, (len(table),) * 2))[0] > _MOST_ISLANDS


class Neighbourhoods(NamedTuple):
    table: Tensor  # int32 [N, 10], nearest first. A point stands in for neighbours that it lacks.
    lengths: Tensor  # [N, 10]
    geometry: Geometry
    # For scattered points, the same two at any distance, so that superpoints can span the gaps.
    bridging: tuple[Tensor, Tensor] | None = None

    @classmethod
    def of(cls, pos: Tensor, voxel: float) -> "Neighbourhoods":
        graph = neighbors(pos, k=_SHAPE_NEIGHBOURS)
        table, lengths = _near_others(pos, graph, _FARTHEST * voxel)
        bridging = _near_others(pos, graph, np.inf) if _is_scattered(table) else None
        return cls(table, lengths, geometry(pos, graph), bridging)

    def weighted_edges(self) -> tuple[Tensor, Tensor]:
        """The 10-NN graph with the weights `1 / (1 + length / mean length)`."""
        edges, weights = self._narrow_edges()
        return edges.long(), weights

    def _narrow_edges(self) -> tuple[Tensor, Tensor]:
        """The same in int32, which is what the partition reads."""
        mean = self.lengths.numpy().mean(dtype=np.float64) if len(self.table) else 0
        table, lengths = self.bridging or (self.table, self.lengths)
        weights = (lengths.flatten() / (float(mean) or 1)).add_(1).reciprocal_()
        edges = empty((2, *table.shape), np.int32)
        edges[0], edges[1] = table.numpy(), np.arange(len(table), dtype=np.int32)[:, None]
        return torch.from_numpy(edges).flatten(1), weights

    def features(self, height: Tensor) -> Tensor:
        """What `superpoints` keeps nearly constant."""
        return torch.cat([self.geometry.features, asinh(4 * height)[:, None] / 4], dim=1)

    def superpoints(
        self,
        height: Tensor,
        regularization: float | None = None,
        min_size: int = 10,
        size: float | None = None,
    ) -> Tensor:
        """Partition by local shape and by `height` above the ground, measured in `cell_size`."""
        finest = first_level(self.features(height), *self._narrow_edges())
        return torch.from_numpy(partition_level(finest, regularization, min_size, size))
