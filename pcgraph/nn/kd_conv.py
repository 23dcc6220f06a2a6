"""Kd-trees over clouds of `2^depth` points, and the layer that climbs them."""

from typing import Any

import torch
from torch import Tensor, nn

from pcgraph.nn.aggr import Aggr, output_width
from pcgraph.nn.base import Pair
from pcgraph.nn.fusion.plan import hooked
from pcgraph.nn.weighted import WeightedMessagePassing
from pcgraph.ops import Graph

_SHARPNESS = 10  # How strongly a random split prefers the widest axis.


def kd_tree(pos: Tensor, batch: Tensor, depth: int, random: bool) -> tuple[Tensor, list[Tensor]]:
    """The points that are each cloud's `2^depth` leaves, in order, and each level's split axes.

    Levels are listed from the leaves up. Clouds of other sizes are resampled evenly. A node splits
    at the median of its widest axis or, if `random`, of one drawn by `softmax(10 width / ‖width‖)`.
    """
    pos, clouds, leaves = pos.detach(), Graph.from_batch(batch), 2**depth
    # By position first, so that the order of the points does not matter.
    rows = (pos * torch.pi ** -torch.arange(pos.size(1), device=pos.device)).sum(1).argsort()
    rows, sizes = rows[batch[rows].argsort(stable=True)], clouds.degree[:, None]
    phase = torch.rand(len(sizes), leaves, device=pos.device) if random else 0.5
    places = ((torch.arange(leaves, device=pos.device) + phase).double() * sizes / leaves).long()
    rows = rows[(clouds.ptr[:-1, None] + places.minimum(sizes - 1))[sizes[:, 0] > 0]]
    axes: list[Tensor] = []
    for _ in range(depth):
        points = pos.T[:, rows]
        widths = (points.amax(2) - points.amin(2)).T
        if random:  # The largest of the logits plus Gumbel noise is a draw from their softmax.
            noise = torch.empty_like(widths).exponential_().log()
            widths = _SHARPNESS * nn.functional.normalize(widths) - noise
        axes.insert(0, widths.argmax(1))
        along = points[axes[0], torch.arange(len(rows), device=pos.device)]
        rows = rows.gather(1, along.argsort(stable=True)).view(2 * len(rows), -1)
    return rows.flatten(), axes


class KdConv(WeightedMessagePassing):
    """`x'_i = AGG_s W_(a, s) x_(2i + s) + b_a` over the two children of node `i`, whose split axis
    is `a`: from "Escape from Cells" (Klokov and Lempitsky, 2017)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        aggr: Aggr = "sum",
        *,
        dimensions: int = 3,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr, **{"channels": out_channels, **kwargs})
        self.maps: Any = nn.ModuleList(
            nn.Linear(in_channels, out_channels, bias=False) for _ in range(2 * dimensions)
        )
        received = output_width(self.aggr_module, out_channels, 2, dimensions)
        self.bias = nn.Parameter(torch.zeros(dimensions, received))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, axes: Tensor, pos: Tensor | None = None) -> Tensor:
        """From the children's `[2 N, C]` to `[N, C']`. A node lies midway between its children."""
        if len(x) != 2 * len(axes):
            raise ValueError(f"{len(axes)} nodes have {2 * len(axes)} children, not {len(x)}")
        kinds = (2 * axes[:, None] + torch.arange(2, device=x.device)).view(-1, 1)
        graph = Graph(torch.arange(0, len(x) + 1, 2, device=x.device), None, len(x))
        ends = None if pos is None else (pos, (pos[::2] + pos[1::2]) / 2)
        out = self.pass_messages(graph, graph.size, x=(x, None), pos=ends, kinds=kinds)
        return out + self.bias.index_select(0, axes)

    def message(self, x_j: Tensor, kinds: Tensor) -> Tensor:
        """`W x_j`, where `kinds` is `2 a + s` and chooses `W`."""
        mapped, places = self._by_map(x_j, kinds)
        return mapped.index_select(0, places)

    def _by_map(self, x: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor]:
        """The rows after their maps and in the order of those, and the place of each."""
        kinds, order = kinds.flatten().sort(stable=True)
        groups = x.index_select(0, order).split(kinds.bincount(minlength=len(self.maps)).tolist())
        mapped = [own(rows) for own, rows in zip(self.maps, groups, strict=True)]
        return torch.cat(mapped), order.argsort()

    def fusion_obstacle(self) -> str | None:
        return super().fusion_obstacle() or hooked(self.maps)

    def fused_propagate(self, graph: Graph, *, x: Any, pos: Pair | None, kinds: Tensor) -> Tensor:
        mapped, places = self._by_map(x[0], kinds)
        graph = Graph(graph.ptr, places.int(), len(mapped))
        return self.aggregate_weighted(mapped, graph, mapped.new_ones(len(mapped), 1))
