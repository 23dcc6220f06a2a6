"""PointNet++'s step back up to more points."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pcgraph.nn.aggr import Aggr
from pcgraph.nn.weighted import WeightedMessagePassing
from pcgraph.ops import neighbors
from pcgraph.ops.weighted import inverse_distance_weights


class FeaturePropagation(WeightedMessagePassing):
    """`x'_i = nn([AGG_j w_ij x_j, skip_i])` over the `k` nearest coarse points (Qi et al., 2017).

    The weights are `1 / d²`, scaled to sum to 1, so the default sum interpolates. An aggregation
    that needs the width of `x` takes it as `channels`.
    """

    def __init__(
        self,
        nn: Callable[[Tensor], Tensor] | None = None,
        k: int = 3,
        aggr: Aggr = "sum",
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr, **kwargs)
        self.nn, self.k = nn, k
        self.reset_parameters()

    def forward(
        self,
        x: Tensor,
        pos: Tensor,
        batch: Tensor | None,
        x_skip: Tensor | None,
        pos_skip: Tensor,
        batch_skip: Tensor | None,
    ) -> Tensor:
        """From the coarse points (`x`, `pos`, `batch`) to the fine ones."""
        graph = neighbors(pos, pos_skip, k=self.k, batch_x=batch, batch_y=batch_skip)
        out = self.send(x, graph, inverse_distance_weights(graph, pos, pos_skip), (pos, pos_skip))
        if x_skip is not None:
            out = torch.cat([out, x_skip], dim=1)
        return out if self.nn is None else self.nn(out)
