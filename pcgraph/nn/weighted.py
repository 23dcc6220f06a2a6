"""The base of layers whose message is a neighbour's features times weights of the geometry."""

from typing import Any

from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from pcgraph.nn.aggr.dense import combine, parts
from pcgraph.nn.base import FusedMessagePassing, Pair
from pcgraph.nn.fusion.reduce import elementary_name, per_target_mean
from pcgraph.ops import Graph, weighted_sum
from pcgraph.ops.clouds import sort_batch


def sums_only(aggregation: Aggregation) -> str | None:
    """The obstacle to fusing a weighted sum, unless `aggregation` is made of sums and means."""
    if any(elementary_name(part) not in ("sum", "mean") for part in parts(aggregation)):
        return "weighted messages fuse only under sum and mean"
    return None


def from_total(aggregation: Aggregation, total: Tensor, graph: Graph) -> Tensor:
    names = map(elementary_name, parts(aggregation))
    return combine(
        aggregation, [total if n == "sum" else per_target_mean(total, graph) for n in names]
    )


class WeightedMessagePassing(FusedMessagePassing):
    """Sends `weights[e, m] * x_j` for each `m`, side by side. Sums and means of these are fused."""

    def __init__(self, aggr: Any, **kwargs: Any) -> None:
        super().__init__(aggr, **kwargs)
        if self.flow != "source_to_target":
            raise ValueError(f"{type(self).__name__} takes only flow='source_to_target'")

    def message(self, x_j: Tensor, weights: Tensor) -> Tensor:
        return (weights.to(x_j.dtype).unsqueeze(2) * x_j.unsqueeze(1)).flatten(1)

    def fusion_obstacle(self) -> str | None:
        return sums_only(self.aggr_module)

    def fused_propagate(self, graph: Graph, *, x: Any, weights: Tensor, pos: Pair | None) -> Tensor:
        return from_total(self.aggr_module, weighted_sum(x[0], graph, weights).flatten(1), graph)

    def send(self, x: Tensor, graph: Graph, weights: Tensor, pos: Pair | None) -> Tensor:
        """Aggregate with `weights`, `[edges, M]` in the graph's order, into `[targets, M * C]`."""
        size = graph.num_sources, graph.num_targets
        return self.pass_messages(graph, size, x=(x, None), weights=weights, pos=pos)


def as_graph(edges: Graph | Tensor, pos: Pair) -> Graph:
    return edges if isinstance(edges, Graph) else Graph.from_edge_index(edges, *map(len, pos))


def with_graph(edges: Graph | Tensor, edge_attr: Tensor, count: int) -> tuple[Graph, Tensor]:
    """The edges among `count` nodes as a `Graph`, and their features in its order."""
    if isinstance(edges, Graph):
        return edges, edge_attr
    graph, (_, order) = Graph.from_edge_index(edges, count, count), sort_batch(edges[1])
    return graph, edge_attr if order is None else edge_attr[order]
