"""The base of layers whose message is a neighbour's features times weights of the geometry."""

from typing import Any

import torch
from torch import Tensor

from pcgraph.nn.aggr.dense import combine, parts
from pcgraph.nn.base import FusedMessagePassing, Pair
from pcgraph.nn.fusion.reduce import elementary_name, per_target_mean
from pcgraph.ops import Graph, weighted_sum


class WeightedMessagePassing(FusedMessagePassing):
    """Sends `weights[e, m] * x_j` for each `m`, side by side. Sums and means of these are fused."""

    def message(self, x_j: Tensor, weights: Tensor) -> Tensor:
        return (weights.to(x_j.dtype).unsqueeze(2) * x_j.unsqueeze(1)).flatten(1)

    def fusion_obstacle(self) -> str | None:
        if any(elementary_name(part) not in ("sum", "mean") for part in parts(self.aggr_module)):
            return "weighted messages fuse only under sum and mean"
        return None

    def fused_propagate(self, graph: Graph, *, x: Any, weights: Tensor, pos: Pair | None) -> Tensor:
        total = weighted_sum(x[0], graph, weights).flatten(1)
        names = map(elementary_name, parts(self.aggr_module))
        results = [total if name == "sum" else per_target_mean(total, graph) for name in names]
        return combine(self.aggr_module, results)

    def send(self, x: Tensor, graph: Graph, weights: Tensor, pos: Pair | None) -> Tensor:
        """Aggregate with `weights`, `[edges, M]` in the graph's order, into `[targets, M * C]`."""
        size = graph.num_sources, graph.num_targets
        return self.pass_messages(graph, size, x=(x, None), weights=weights, pos=pos)


def as_graph(edges: Graph | torch.Tensor, pos: Pair) -> Graph:
    return edges if isinstance(edges, Graph) else Graph.from_edge_index(edges, *map(len, pos))
