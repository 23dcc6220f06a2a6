"""`check_aggregation`"""

import copy
from collections.abc import Collection, Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor, nn

from pcgraph.nn.aggr import Aggr, resolve
from pcgraph.nn.aggr.dense import aggregate
from pcgraph.testing.checks import (
    differs,
    differs_beyond_chance,
    gap,
    gradients,
    half_precision,
    run_checks,
    seeded,
)

_DEGREE = 8
_POINTS = 6


class _Trial:
    """Neighbourhoods of equal size, each with its own centre in it, as in a kNN graph."""

    def __init__(self, aggr: Aggr, channels: int) -> None:
        self.module = resolve(copy.deepcopy(aggr), channels, _DEGREE).double().eval()
        self.messages = seeded(lambda: torch.randn(_POINTS * _DEGREE, channels).double(), 1)
        self.offsets = seeded(lambda: torch.randn(_POINTS * _DEGREE, 3).double(), 2)
        self.offsets[::_DEGREE] = 0
        self.index = torch.arange(_POINTS).repeat_interleave(_DEGREE)

    def run(
        self, module: nn.Module, messages: Tensor, rows: Tensor | slice = slice(None), seed: int = 0
    ) -> Tensor:
        offsets = self.offsets[rows].to(torch.promote_types(messages.dtype, torch.float32))
        where = {"index": self.index[rows], "dim_size": _POINTS}
        return seeded(lambda: aggregate(module, messages[rows], offsets, **where), seed)

    def on(self, rows: Tensor | slice = slice(None), seed: int = 0) -> Tensor:
        return self.run(self.module, self.messages, rows, seed)

    def runs(self) -> Iterator[str]:
        if not self.on().isfinite().all():
            yield "it gives NaN or infinity on ordinary messages (a centre's own offset is zero)"

    def order(self) -> Iterator[str]:
        shuffled = seeded(lambda: (self.index + torch.rand(len(self.index))).argsort())
        if differs_beyond_chance(self.on(shuffled), self.on(), self.on(seed=1)):
            change = gap(self.on(shuffled), self.on())
            yield f"listing the neighbours in another order changes the result {change}"

    def independence(self) -> Iterator[str]:
        training = copy.deepcopy(self.module).train()
        is_exempt = any(
            getattr(part, "uses_batch_statistics", False) for part in training.modules()
        )
        for module, point in product(
            [self.module] if is_exempt else [self.module, training], (0, _POINTS - 1)
        ):
            other, kept = copy.copy(self), (self.index == point)[:, None]
            other.offsets = torch.where(kept, self.offsets, 3 * self.offsets)
            found = other.run(module, torch.where(kept, self.messages, 3 - 2 * self.messages))[
                point
            ]
            expected = self.run(module, self.messages)[point]
            if differs(found, expected):
                yield (
                    f"a point's result changes {gap(found, expected)} with the messages of other "
                    "points, and so with other clouds in the batch: reduce over dimension 1 only"
                )

    def empty(self) -> Iterator[str]:
        for rows in (self.index > 0, self.index < 0):
            if differs(self.on(rows)[0], torch.zeros(())):
                yield "a point with no neighbours does not get zeros"

    def single(self) -> Iterator[str]:
        for first, case in ((1, "one neighbour"), (0, "only itself as a neighbour")):
            messages = self.messages.clone().requires_grad_()
            try:
                out = self.run(self.module, messages, slice(first, None, _DEGREE))
            except Exception as error:
                yield f"it fails for a point with {case}: {type(error).__name__}: {error}"
            grads = (
                torch.autograd.grad(out.sum(), messages, allow_unused=True)
                if out.requires_grad
                else ()
            )
            if not all(tensor.isfinite().all() for tensor in (out, *grads) if tensor is not None):
                yield f"its result or gradient is NaN or infinite for a point with {case}"
            if out.shape != self.on().shape:
                yield "the width of its result depends on the number of neighbours"


def check_aggregation(aggr: Aggr, channels: int = 8, skip: Collection[str] = ()) -> None:
    """Raise `CheckFailed` unless `aggr`, anything that `aggr=` takes, behaves as an aggregation.

    The checks are "runs", "order", "independence", "empty", "single", "gradients" and "half
    precision", on a copy in eval mode. `skip` names any that it breaks on purpose.
    """
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(0)
        trial = _Trial(aggr, channels)
        common = trial.module, trial.run, trial.messages
        checks = {
            name: getattr(trial, name)
            for name in ("runs", "order", "independence", "empty", "single")
        }
        checks |= {
            "gradients": partial(gradients, *common),
            "half precision": partial(half_precision, *common),
        }
        run_checks(repr(trial.module), checks, skip)
