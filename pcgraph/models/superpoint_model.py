"""What the models of superpoints share: layers on the points before and after their context."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn.aggr import Aggregation

from pcgraph.models.blueprint import Blueprint
from pcgraph.nn import GlobalContext, GlobalPool, PointNetConv, mlp
from pcgraph.nn.aggr import Aggr
from pcgraph.nn.model import Model
from pcgraph.ops import Graph
from pcgraph.ops.linear import side_by_side
from pcgraph.superpoints import SuperpointGraph, default_voxel
from pcgraph.superpoints.local import NEIGHBOURS, table_graph

_BLOCK_POINTS, _BLOCK_SUPERPOINTS = 32_768, 8_192
_USUAL_DEGREE = 16


def dense(*widths: int) -> nn.Sequential:
    """Layer norm and not batch norm: a batch may hold a single superpoint."""
    pairs = pairwise(widths)
    return nn.Sequential(
        *(m for a, b in pairs for m in (nn.Linear(a, b), nn.LayerNorm(b), nn.ReLU()))
    )


def context_aggregation(
    blueprint: Blueprint, chosen: Aggr | None, channels: int, default: Aggr
) -> tuple[Aggregation, int]:
    """Unless one is `chosen`, the layer takes `aggr` as the others do."""
    if chosen is None:
        return blueprint.local(channels, _USUAL_DEGREE, default)
    return blueprint.aggregation(chosen, channels, _USUAL_DEGREE)


def partitioned(pos: Tensor, batch: Tensor, prepare: Callable[[Data, float], Data]) -> Batch:
    """`prepare` each cloud of a plain batch, with its own spacing as the voxel."""
    points, clouds, found = pos.detach().float().cpu(), Graph.from_batch(batch.cpu()), []
    rows = clouds.sources.long()
    for own in filter(len, points[rows].split(clouds.degree.tolist())):
        found.append(prepare(Data(pos=own), default_voxel(own.double().numpy())))
    data, back = Batch.from_data_list(found), rows.argsort()
    data.neighbors, data.superpoint = rows[data.neighbors][back], data.superpoint[back]
    return data.to(pos.device)


def _evenly(members: Graph, most: int, block: slice) -> Tensor:
    """Up to `most` points of each superpoint in `block`, evenly spaced along its list."""
    starts, sizes = members.ptr[:-1][block], members.degree[block]
    taken = sizes.clamp(max=most)
    owner = torch.repeat_interleave(taken)
    place = torch.arange(len(owner), device=owner.device) - (taken.cumsum(0) - taken)[owner]
    return members.sources[starts[owner] + place * sizes[owner] // taken[owner]].long()


class SuperpointModel(Model):
    """Describes the points, embeds each superpoint in `state` channels, and labels the points."""

    refine: GlobalContext | None
    outline_channels: ClassVar[int] = 4

    def __init__(
        self,
        blueprint: Blueprint,
        local: Sequence[int],
        embedding: Sequence[int],
        sample: int,
        state: int,
    ) -> None:
        super().__init__()
        self.sample, self.convs = sample, nn.ModuleList()
        width = self.point_width = blueprint.in_channels
        for wide in local:
            network = mlp([width + 3, wide])
            aggr, width = blueprint.local(wide, NEIGHBOURS)
            self.convs.append(PointNetConv(network, add_self_loops=False, aggr=aggr))
            self.point_width += width
        aggr, pooled = blueprint.aggregation(blueprint.pool or "max", embedding[-1], sample)
        self.pool = GlobalPool(mlp([self.point_width + 3, *embedding]), aggr)
        self.embed = nn.Sequential(
            dense(pooled + self.outline_channels, 2 * state), nn.Linear(2 * state, state)
        )

    def refiner(self, state: int, widths: Sequence[int], classes: int) -> GlobalContext | None:
        if not widths:
            return None
        return GlobalContext(mlp([self.point_width + state, *widths], out_channels=classes))

    def outline(self, graph: SuperpointGraph, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Each superpoint's diameter, and what the network is told of it as a whole."""
        deviations = graph.deviations.to(dtype)
        diameter = 4 * deviations[:, :1] + 1
        sizes = torch.cat([diameter, deviations[:, 1:] + 0.25, graph.sizes[:, None]], dim=1)
        return diameter, (sizes.log() / 2).clamp(max=4)

    def described(self, x: Tensor, pos: Tensor, data: Any) -> list[Tensor]:
        """The points' features as they came, and after each local layer."""
        features, near = [x[:, 3:]], table_graph(data.neighbors)
        for conv in self.convs:
            features.append(conv(features[-1], pos, near))
        return features

    def embedded(self, features: list[Tensor], pos: Tensor, graph: SuperpointGraph) -> Tensor:
        members, centres = Graph.from_batch(graph.labels, len(graph)), graph.pos.to(pos.dtype)
        diameter, outline = self.outline(graph, pos.dtype)

        def pool(start: int, stop: int) -> Tensor:
            rows = _evenly(members, self.sample, slice(start, stop))
            owner = graph.labels[rows]
            unit = (pos[rows] - centres[owner]) / diameter[owner]
            own = torch.cat([*(x.index_select(0, rows) for x in features), unit], dim=1)
            return self.pool(own, owner - start, stop - start, unit)

        # Outside training, in blocks: where superpoints are small, the sample is every point.
        starts = [0] if self.training else range(0, max(1, len(graph)), _BLOCK_SUPERPOINTS)
        pooled = torch.cat([pool(*block) for block in pairwise([*starts, len(graph)])])
        return self.embed(torch.cat([pooled, outline], dim=1))

    def refined(self, features: list[Tensor], states: Tensor, labels: Tensor) -> Tensor:
        assert self.refine is not None
        # Outside training, in blocks: these are the widest rows that each point has.
        step = max(1, len(labels)) if self.training else _BLOCK_POINTS
        blocks = zip(*(rows.split(step) for rows in (labels, *features)), strict=True)
        return torch.cat([self.refine(side_by_side(*own), states, owner) for owner, *own in blocks])
