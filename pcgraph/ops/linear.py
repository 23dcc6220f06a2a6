"""Linear maps on the kernels, alone or fused with a maximum over runs of rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcgraph.kernels import linear_max as max_kernels
from pcgraph.kernels import matmul as matmul_kernels
from pcgraph.kernels.memory import empty
from pcgraph.ops.edges import EdgeValues, edge_moments
from pcgraph.ops.graph import PaddedGraph
from pcgraph.ops.library import array, first_order, has_kernels, on_triton, operator


def _matmul_in_torch(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    with torch.autocast("cuda", enabled=False):  # A backward pass may be started under it.
        return left @ right if bias is None else torch.addmm(bias, left, right)


def _sum_outer_products_in_torch(left: Tensor, right: Tensor, origin: Tensor | None) -> Tensor:
    if origin is not None:
        left, right = left - origin, right - origin
    return _matmul_in_torch(left.T, right, None)


@operator(lambda left, right, bias: left.new_empty(left.size(0), right.size(1)), _matmul_in_torch)
def matmul(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    rows = array(left)
    added = np.empty(0, rows.dtype) if bias is None else array(bias)
    return torch.from_numpy(matmul_kernels.matmul(rows, right.numpy(force=True), added))


@operator(
    lambda left, right, origin: left.new_empty(left.size(1), right.size(1)),
    _sum_outer_products_in_torch,
)
def sum_outer_products(left: Tensor, right: Tensor, origin: Tensor | None) -> Tensor:
    origins = [side.new_zeros(side.size(1)) if origin is None else origin for side in (left, right)]
    return torch.from_numpy(matmul_kernels.sum_outer_products(*map(array, (left, right, *origins))))


def _fake_linear_max(rows: Tensor, weight: Tensor, ptr: Tensor) -> tuple[Tensor, Tensor]:
    shape = ptr.size(0) - 1, weight.size(0)
    return rows.new_empty(shape), rows.new_empty(shape, dtype=torch.int32)


@operator(_fake_linear_max, cuda="linear_max.linear_max")
def _linear_max(rows: Tensor, weight: Tensor, ptr: Tensor) -> tuple[Tensor, Tensor]:
    out, winners = max_kernels.linear_max(array(rows), array(weight), array(ptr))
    return torch.from_numpy(out), torch.from_numpy(winners)


@operator(
    lambda rows, weight, *_: weight.new_empty(weight.shape),
    mutates=("of_rows",),
    cuda="linear_max.gradients",
)
def _linear_max_grad(
    rows: Tensor, weight: Tensor, winners: Tensor, grad: Tensor, of_rows: Tensor
) -> Tensor:
    arrays = map(array, (rows, weight, winners, grad, of_rows))
    return torch.from_numpy(max_kernels.gradients(*arrays))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, saved: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows if saved is None else saved, weight)
        return matmul(rows, weight.T, None)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        grad = grad.contiguous()
        return (
            matmul(grad, weight, None) if ctx.needs_input_grad[0] else None,
            sum_outer_products(grad, rows, None) if ctx.needs_input_grad[1] else None,
            None,
        )


def _or_height(count: Tensor | None, rows: Tensor) -> Tensor | int:
    return rows.size(0) if count is None else count


class _LinearMax(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor, ptr: Tensor, with_moments: bool, padded: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        out, winners = _linear_max(rows, weight, ptr)
        mean, covariance = rows.new_empty(0), rows.new_empty(0)
        count = ptr[-1].clamp(min=1) if padded else None
        if with_moments:
            graph = PaddedGraph(ptr, None, rows.size(0)) if padded else None
            values = EdgeValues.of_rows(rows) if graph is None else EdgeValues(graph, rows)
            mean = edge_moments(values)[0].to(rows.dtype, copy=True)
            real = rows if graph is None else torch.where(graph.spare(), mean, rows)
            covariance = sum_outer_products(real, real, mean) / _or_height(count, rows)
        ctx.save_for_backward(rows, weight, winners, mean, count)
        return out, mean, covariance

    @staticmethod
    @first_order
    def backward(
        ctx: Any, grad: Tensor, of_mean: Tensor, of_covariance: Tensor
    ) -> tuple[Tensor | None, ...]:
        rows, weight, winners, mean, count = ctx.saved_tensors
        if mean.numel():
            count = _or_height(count, rows)
            factor = (of_covariance + of_covariance.T) / count
            of_rows = matmul(rows, factor, of_mean / count - (factor * mean).sum(1))
        else:
            of_rows = rows.new_zeros(rows.shape)
        return of_rows, _linear_max_grad(rows, weight, winners, grad, of_rows), None, None, None


def side_by_side(*parts: Tensor) -> Tensor:
    """`torch.cat(parts, 1)`, which spends most of its time on first touching a large result."""
    is_plain = all(part.is_cpu and part.dtype == torch.float32 for part in parts)
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or not is_plain:
        return torch.cat(parts, 1)
    out = empty((len(parts[0]), sum(part.size(1) for part in parts)), np.float32)
    return torch.cat(parts, 1, out=torch.from_numpy(out))


def _check(rows: Tensor, weight: Tensor) -> None:
    if rows.dim() != 2 or rows.size(1) != weight.size(1) or rows.dtype != weight.dtype:
        raise ValueError(
            f"a linear layer that takes {weight.size(1)} channels of {weight.dtype} "
            f"got {list(rows.shape)} of {rows.dtype}"
        )


def linear(rows: Tensor, weight: Tensor, saved: Tensor | None = None) -> Tensor:
    """`rows @ weight.T`. On the CPU, a row's result is the same whatever rows come with it.

    The gradient of `weight` reads `saved`, if it is given, in place of `rows`.
    """
    if saved is None and (not has_kernels(weight) or on_triton(weight)):
        return torch.nn.functional.linear(rows, weight)
    _check(rows, weight)
    return _Linear.apply(rows.contiguous(), weight, saved)


def linear_max(
    rows: Tensor, weight: Tensor, ptr: Tensor, with_moments: bool, padded: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """The maximum of `rows @ weight.T` over each run of rows, and the rows' mean and covariance.

    The statistics of the product follow from those two, so batch norm needs no stored product, and
    its backward pass costs what a layer as wide as the input would. If `padded`, the runs are
    those of a `PaddedGraph`, and the gradient of its spare rows means nothing.
    """
    _check(rows, weight)
    return _LinearMax.apply(rows.contiguous(), weight, ptr, with_moments, padded)
