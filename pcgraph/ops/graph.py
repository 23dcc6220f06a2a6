"""`Graph`: edges grouped by the point that receives them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from pcgraph.kernels import segments
from pcgraph.ops.clouds import sort_batch
from pcgraph.ops.library import array, operator

MAX_EDGES = 2**31 - 1


def _edge_list_in_torch(ptr: Tensor, index: Tensor, targets_first: bool) -> Tensor:
    rows = [index.long(), torch.repeat_interleave(ptr.diff(), output_size=len(index))]
    return torch.stack(rows[::-1] if targets_first else rows)


@operator(lambda ptr, index, _: ptr.new_empty(2, index.size(0)), _edge_list_in_torch)
def _edge_list(ptr: Tensor, index: Tensor, targets_first: bool) -> Tensor:
    return torch.from_numpy(segments.edge_list(array(ptr), array(index), targets_first))


def _check_range(index: Tensor, count: int, name: str) -> None:
    if len(index):
        low, high = (int(bound) for bound in index.aminmax())
        if low < 0 or high >= count:
            raise IndexError(f"{name} holds {low if low < 0 else high}, outside [0, {count})")


def _offsets(ordered: Tensor, count: int) -> Tensor:
    return torch.searchsorted(ordered, torch.arange(count + 1, device=ordered.device))


@dataclass(frozen=True)
class Graph:
    """Target `i` receives from the sources `index[ptr[i]:ptr[i + 1]]`.

    Layers take a `Graph` wherever they take an `edge_index`, and save converting it. Build one with
    `pcgraph.ops.neighbors` or the constructors here: kernels rely on its indices being valid.
    """

    ptr: Tensor  # int64 [targets + 1]
    index: Tensor | None  # int32 [edges]; None where edge e comes from source e
    num_sources: int

    def __post_init__(self) -> None:
        if self.num_edges > MAX_EDGES:
            raise ValueError(f"the graph has {self.num_edges:,} edges; the limit is {MAX_EDGES:,}")

    @classmethod
    def from_edge_index(cls, edge_index: Tensor, num_sources: int, num_targets: int) -> "Graph":
        """From PyG's `[source, target]` rows. Each target keeps the order of its edges."""
        if edge_index.dim() != 2 or len(edge_index) != 2 or edge_index.is_floating_point():
            raise ValueError(
                "edge_index must hold integers and have shape [2, edges], "
                f"not {edge_index.dtype} {list(edge_index.shape)}"
            )
        sources, targets = edge_index.long()
        _check_range(sources, num_sources, "edge_index")
        _check_range(targets, num_targets, "edge_index")
        targets, order = sort_batch(targets)
        index = sources.int() if order is None else sources.int()[order]
        return cls(_offsets(targets, num_targets), index, num_sources)

    @classmethod
    def from_batch(cls, batch: Tensor, num_clouds: int | None = None) -> "Graph":
        """The graph from each point to its cloud."""
        batch, order = sort_batch(batch.long())
        if num_clouds is None:
            num_clouds = int(batch[-1]) + 1 if len(batch) else 0
        _check_range(batch, num_clouds, "batch")
        return cls(_offsets(batch, num_clouds), None if order is None else order.int(), len(batch))

    @property
    def num_targets(self) -> int:
        return self.ptr.size(0) - 1

    @property
    def num_edges(self) -> int:
        return self.num_sources if self.index is None else self.index.size(0)

    @property
    def degree(self) -> Tensor:
        return self.ptr.diff()

    @property
    def sources(self) -> Tensor:
        if self.index is None:
            return torch.arange(self.num_sources, dtype=torch.int32, device=self.ptr.device)
        return self.index

    def edge_index(self, targets_first: bool = False) -> Tensor:
        return _edge_list(self.ptr, self.sources, targets_first)

    def over_edges(self) -> "Graph":
        """The same targets, each receiving from its own edges: for values already gathered."""
        return Graph(self.ptr, None, self.num_edges)

    def blocks(self, max_edges: int) -> Iterator[tuple[slice, slice, "Graph"]]:
        """Cut into runs of targets with about `max_edges` edges: (targets, sources, graph)."""
        marks = torch.arange(0, self.num_edges, max_edges, device=self.ptr.device)
        cuts = sorted({0, *torch.searchsorted(self.ptr, marks).tolist(), self.num_targets})
        for (first, last), (start, stop) in zip(
            pairwise(cuts), pairwise(self.ptr[cuts].tolist()), strict=True
        ):
            ptr = self.ptr[first : last + 1] - start
            if self.index is None:
                yield slice(first, last), slice(start, stop), Graph(ptr, None, stop - start)
            else:
                block = Graph(ptr, self.index[start:stop], self.num_sources)
                yield slice(first, last), slice(None), block

    def by_degree(self) -> "DegreeGroups":
        """Reorder the targets so that those with equally many edges are side by side."""
        degree, order = sort_batch(self.degree)
        sizes, counts = degree.unique_consecutive(return_counts=True)
        runs = list(zip(sizes.tolist(), counts.tolist(), strict=True))
        if order is None:
            return DegreeGroups(self, None, None, runs)
        ptr = torch.cat([degree.new_zeros(1), degree.cumsum(0)])
        moves = (self.ptr[order] - ptr[:-1]).repeat_interleave(degree, output_size=self.num_edges)
        edges = torch.arange(self.num_edges, device=ptr.device) + moves
        return DegreeGroups(Graph(ptr, self.sources[edges], self.num_sources), order, edges, runs)


class DegreeGroups(NamedTuple):
    """A reordered graph. The orders give each new place's old one, and are None if unchanged."""

    graph: Graph
    target_order: Tensor | None
    edge_order: Tensor | None
    runs: list[tuple[int, int]]  # (degree, number of targets), by rising degree

    def restore(self, rows: Tensor) -> Tensor:
        """Put one row for each target back in the first order."""
        if self.target_order is None:
            return rows
        return torch.empty_like(rows).index_copy(0, self.target_order, rows)
