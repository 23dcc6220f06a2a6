"""Aggregates messages by the cheapest route that each aggregation allows."""

import pickle
import random
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import aggr as pyg
from torch_geometric.nn.aggr import Aggregation

from pcgraph.errors import InputError
from pcgraph.nn.aggr.dense import (
    BlockReducer,
    DenseAggregation,
    aggregate,
    combine,
    needs_offsets,
    parts,
)
from pcgraph.nn.aggr.dense_forms import dense_form
from pcgraph.nn.fusion.plan import runs_as
from pcgraph.ops.edge_stream import EdgeStream
from pcgraph.ops.edges import Affine, EdgeValues, Wanted, edge_reduce
from pcgraph.ops.graph import DegreeGroups, Graph, RegularGraph
from pcgraph.ops.library import on_triton
from pcgraph.ops.weighted import edge_offsets

# The positions of the sources and of the targets.
Positions = tuple[Tensor, Tensor] | None
# The messages of a run of targets, given that run and its edges.
MessageSource = Callable[[slice, slice], Tensor]

_ELEMENTARY = {
    "sum": pyg.SumAggregation,
    "mean": pyg.MeanAggregation,
    "max": pyg.MaxAggregation,
    "min": pyg.MinAggregation,
}
SIGNS = {"max": 1, "min": -1}
_BLOCK_ELEMENTS = 1 << 20  # A block and a function's few temporaries stay in the cache.
_GPU_BLOCK_ELEMENTS = 1 << 25  # A block takes longer than starting its kernels does.


def elementary_name(aggregation: Aggregation) -> str | None:
    """Which of the four reductions that have a kernel this is, if any."""
    return next((name for name, kind in _ELEMENTARY.items() if runs_as(aggregation, kind)), None)


def is_elementary(aggregation: Aggregation) -> bool:
    return all(elementary_name(part) for part in parts(aggregation))


def _block_form(part: Aggregation) -> DenseAggregation | None:
    """Grouping by degree would break a compiled graph, and PyG's aggregations do without it."""
    is_compiled = torch.compiler.is_dynamo_compiling() and not isinstance(part, DenseAggregation)
    return None if is_compiled else dense_form(part)


def route(aggregation: Aggregation) -> str:
    """How messages reach `aggregation`, in words."""
    if is_elementary(aggregation):
        return "reduced in the kernel"
    rest = [_block_form(part) for part in parts(aggregation) if not elementary_name(part)]
    if all(part is not None and not part.uses_batch_statistics for part in rest):
        return "aggregated a block at a time"
    return "stored for the aggregation"


def per_target_mean(total: Tensor, graph: Graph) -> Tensor:
    return total / graph.degree.clamp(min=1).view(-1, *[1] * (total.dim() - 1))


def offsets_for(aggregation: Aggregation, graph: Graph, pos: Positions) -> Tensor | None:
    return edge_offsets(graph, *pos) if pos is not None and needs_offsets(aggregation) else None


def reduce_stored(
    aggregation: Aggregation, messages: Tensor, graph: Graph, offsets: Tensor | None
) -> Tensor:
    if isinstance(graph, RegularGraph):
        forms = [dense_form(part) for part in parts(aggregation)]
        if None in forms:
            raise InputError(f"the aggregation {aggregation} has no dense form to export")
        return combine(
            aggregation, [f.reduce_block(messages, offsets, graph.k) for f in forms if f]
        )
    index = torch.repeat_interleave(graph.degree, output_size=graph.num_edges)
    return aggregate(aggregation, messages, offsets, index=index, dim_size=graph.num_targets)


def reduce_in_blocks(
    aggregation: DenseAggregation,
    graph: Graph,
    offsets: Tensor | None,
    width: int,
    source: Callable[[DegreeGroups], MessageSource],
    max_edges: int | None = None,
) -> Tensor:
    """Aggregate block by block, and compute each block again in the backward pass.

    `source(groups)` gives the messages of the regrouped graph, which must have an edge.
    """
    groups = graph.by_degree()
    messages = source(groups)
    if offsets is not None and groups.edge_order is not None:
        offsets = offsets[groups.edge_order]

    def reduce_block(targets: slice, edges: slice, degree: int) -> Tensor:
        near = None if offsets is None else offsets[edges]
        return aggregation.reduce_block(messages(targets, edges), near, degree)

    elements = _GPU_BLOCK_ELEMENTS if on_triton(graph.ptr) else _BLOCK_ELEMENTS
    max_edges = max_edges or max(1, elements // width)
    reducer: Callable[..., Tensor] = reduce_block
    is_large = graph.num_edges > max_edges and not aggregation.uses_batch_statistics
    if is_large and torch.is_grad_enabled() and _repeats(reduce_block, groups):
        # The checkpoint replays torch's random state too, so both passes draw the same numbers.
        reducer = partial(checkpoint, reduce_block, use_reentrant=False)
    return aggregation.over_groups(groups, reducer, max_edges)


def _repeats(reducer: BlockReducer, groups: DegreeGroups) -> bool:
    """Whether a replay gives the same result. With random numbers from elsewhere it does not."""
    (degree, count), graph, results = groups.runs[-1], groups.graph, []
    count = min(count, 8)
    block = (
        slice(graph.num_targets - count, graph.num_targets),
        slice(graph.num_edges - count * degree, graph.num_edges),
    )
    before = random.getstate(), pickle.dumps(np.random.get_state())
    for _ in range(2):
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            results.append(reducer(*block, degree).nan_to_num())
    return torch.equal(*results) and before == (
        random.getstate(),
        pickle.dumps(np.random.get_state()),
    )


def _stream(values: EdgeValues, affine: Affine, groups: DegreeGroups) -> MessageSource:
    centre = values.centre
    if centre is not None and groups.target_order is not None:
        centre = centre[groups.target_order]
    return EdgeStream(EdgeValues(groups.graph, values.neighbour, centre), affine).messages


def reduce_values(
    aggregation: Aggregation, values: EdgeValues, affine: Affine, offsets: Tensor | None
) -> Tensor:
    """Aggregate the messages that `affine` makes of `values`."""
    graph, members = values.graph, parts(aggregation)
    names = [elementary_name(member) for member in members]
    found: dict[str | None, Tensor] = {}
    # One pass gives the sum and one extreme.
    extremes = [name for name in SIGNS if name in names]
    summed = "sum" in names or "mean" in names
    for extreme in extremes or [""] * summed:
        wanted = Wanted(total=summed and "sum" not in found, sign=SIGNS.get(extreme, 0))
        _, total, found[extreme] = edge_reduce(values, affine, wanted)
        found.setdefault("sum", total)
    if "mean" in names:
        found["mean"] = per_target_mean(found["sum"], graph)

    def by_other_route(member: Aggregation) -> Tensor:
        dense, width = _block_form(member), values.neighbour.size(1)
        if dense is not None and graph.num_edges:
            return reduce_in_blocks(dense, graph, offsets, width, partial(_stream, values, affine))
        if None not in found:
            found[None] = edge_reduce(values, affine, Wanted(messages=True)).messages
        return reduce_stored(member, found[None], graph, offsets)

    results = [found[n] if n else by_other_route(m) for n, m in zip(names, members, strict=True)]
    return combine(aggregation, results)
