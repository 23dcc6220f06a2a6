"""The PointNet set layer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import is_sparse, remove_self_loops

from pcgraph.nn.base import FusedMessagePassing, Pair, features, given_edges, pair
from pcgraph.nn.fusion.plan import output_channels
from pcgraph.nn.fusion.run import run_edges
from pcgraph.nn.fusion.split import Split, far_origin, point_terms
from pcgraph.ops import Graph
from pcgraph.ops.linear import side_by_side

Features = Tensor | None | tuple[Tensor | None, Tensor | None]


def with_self_loops(layer: FusedMessagePassing, edges: Graph | Adj, count: int) -> Adj:
    """`edges` with one loop at each of `count` points."""
    if isinstance(edges, Graph):
        edges = given_edges(edges, layer.flow)
    elif not isinstance(edges, Tensor):
        return edges.set_diag()
    elif is_sparse(edges):
        edges = edges.to_sparse_coo().coalesce().indices().flip(0)
    others = remove_self_loops(edges)[0]
    loops = torch.arange(count, device=edges.device).expand(2, -1)
    if layer.explain and others.size(1) + count == edges.size(1):
        return edges  # It has its loops, and PyG would not move a mask of unchanged length.
    # A point is its own nearest neighbour, but PyG's explainer expects loops to come last.
    return torch.cat([others, loops] if layer.explain else [loops, others], dim=1)


class PointNetConv(FusedMessagePassing):
    """`x'_i = global_nn(AGG_j local_nn([x_j, p_j - p_i]))`, from "PointNet++" (Qi et al., 2017).

    Takes the arguments and state dict of PyG's. Unlike PyG's, it adds no self-loops when `pos` is
    two different tensors: there, source `i` and target `i` are unrelated points.
    """

    def __init__(
        self,
        local_nn: Callable[[Tensor], Tensor] | None = None,
        global_nn: Callable[[Tensor], Tensor] | None = None,
        add_self_loops: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"channels": output_channels(local_nn), **kwargs})
        self.local_nn, self.global_nn, self.add_self_loops = local_nn, global_nn, add_self_loops
        self.reset_parameters()

    def forward(self, x: Features, pos: Tensor | Pair, edge_index: Graph | Adj) -> Tensor:
        """`x` is `[N, C]` or None and `pos` is `[N, D]`; either may be (sources, targets)."""
        pos = pair(pos)
        if self.add_self_loops and pos[0] is pos[1]:
            edge_index = with_self_loops(self, edge_index, pos[0].size(0))
        size = pos[0].size(0), pos[1].size(0)
        if not isinstance(x, tuple):  # The neighbours' features, on whichever side those are.
            x = features(x, pos)[:: 1 if self.flow == "source_to_target" else -1]
        out = self.pass_messages(edge_index, size, x=x, pos=pos)
        return out if self.global_nn is None else self.global_nn(out)

    def message(self, x_j: OptTensor, pos_i: Tensor, pos_j: Tensor) -> Tensor:
        message = pos_j - pos_i if x_j is None else torch.cat([x_j, pos_j - pos_i], dim=1)
        return message if self.local_nn is None else self.local_nn(message)

    def edge_network(self) -> Any:
        return self.local_nn

    def fused_propagate(self, graph: Graph, *, x: tuple[Tensor | None, ...], pos: Pair) -> Tensor:
        origin = far_origin(pos[0])
        split = Split.of(self.local_nn, 0 if x[0] is None else x[0].size(1), len(origin))
        sources = pos[0] - origin
        if x[0] is not None:
            sources = side_by_side(x[0], sources)
        (neighbour,) = point_terms(sources, torch.cat(split.weights, dim=1))
        del sources  # On a scene, this layer is the peak of memory.
        (centre,) = point_terms(origin - pos[1], split.weights[1])
        return run_edges(*split.edges(graph, neighbour, centre), self.aggr_module, pos)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(local_nn={self.local_nn}, global_nn={self.global_nn})"
