"""A graph's messages a block at a time, for reductions that have no kernel.

If each block returned its own gradient, every one would be as large as the whole input. So blocks
add theirs to shared buffers, and hang in the autograd graph from one token whose backward pass,
which runs after them all, hands the buffers over.
"""

from typing import Any

import torch
from torch import Tensor

from pcgraph.ops.edges import Affine, EdgeGradients, EdgeValues, Wanted, edge_reduce
from pcgraph.ops.graph import Graph
from pcgraph.ops.library import first_order


class _Backward:
    """What one backward pass has collected so far."""

    def __init__(self, values: EdgeValues, affine: Affine) -> None:
        self.gradients = EdgeGradients(values, affine)
        self.of_centre = None if values.centre is None else torch.zeros_like(values.centre)
        self.sums = affine.scale.new_zeros(2, len(affine.scale), dtype=torch.float64)

    def add(self, graph: Graph, targets: slice, of_messages: Tensor, last: bool = False) -> None:
        nothing = of_messages[:0]
        piece = graph, targets, [of_messages, nothing, nothing, nothing.int()]
        if not last:
            self.sums += self.gradients.sums(*piece)
        of_centre = self.gradients.spread(*piece, self.sums if last else None)
        if self.of_centre is not None:
            self.of_centre[targets] += of_centre


class _Shared:
    """The inputs, cut off from autograd so that no cycle keeps them alive."""

    def __init__(self, values: EdgeValues, affine: Affine) -> None:
        graph = Graph(values.graph.ptr, values.graph.sources, values.graph.num_sources)
        centre = None if values.centre is None else values.centre.detach()
        self.values = EdgeValues(graph, values.neighbour.detach().contiguous(), centre)
        self.affine = affine._replace(scale=affine.scale.detach(), shift=affine.shift.detach())
        self.running: _Backward | None = None

    def backward(self) -> _Backward:
        self.running = self.running or _Backward(self.values, self.affine)
        return self.running


class _Token(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shared: _Shared, *inputs: Tensor | None) -> Tensor:
        ctx.shared = shared
        ctx.save_for_backward(*inputs)  # Only so that autograd notices a change in place.
        return shared.affine.scale.new_zeros(())

    @staticmethod
    @first_order
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        shared, dtype = ctx.shared, ctx.saved_tensors[0].dtype
        collected, shared.running = shared.backward(), None
        if shared.affine.statistics is not None:
            collected.add(shared.values.graph, slice(None), shared.values.neighbour[:0], last=True)
        of_shift, of_scale = collected.sums.to(dtype)
        return None, collected.gradients.of_neighbour, collected.of_centre, of_scale, of_shift


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, token: Tensor, shared: _Shared, graph: Graph, targets: slice) -> Tensor:
        ctx.shared, ctx.graph, ctx.targets = shared, graph, targets
        _, neighbour, centre = shared.values
        values = EdgeValues(graph, neighbour, None if centre is None else centre[targets])
        return edge_reduce(values, shared.affine, Wanted(messages=True)).messages

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ctx.shared.backward().add(ctx.graph, ctx.targets, grad.contiguous())
        return grad.new_zeros(()), None, None, None


class EdgeStream:
    """Gives the messages of any run of targets, with gradients, and stores none of them."""

    def __init__(self, values: EdgeValues, affine: Affine) -> None:
        self._shared = _Shared(values, affine)
        inputs = values.neighbour, values.centre, affine.scale, affine.shift
        self.token = _Token.apply(self._shared, *inputs)

    def messages(self, targets: slice, edges: slice) -> Tensor:
        whole = self._shared.values.graph
        ptr = whole.ptr[targets.start : targets.stop + 1] - edges.start
        graph = Graph(ptr, whole.sources[edges], whole.num_sources)
        return _Block.apply(self.token, self._shared, graph, targets)
