"""Registers kernels as torch custom operators, under `torch.ops.pcgraph`."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# `torch.library.custom_op` would import the compiler at the first call, which takes seconds.
_LIBRARY = torch.library.Library("pcgraph", "DEF")


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep `torch.compile` out of a kernel's body, without importing the compiler for it."""
    hidden = functools.cache(lambda: torch.compiler.disable(function))
    return lambda *arguments: (hidden() if "torch._dynamo" in sys.modules else function)(*arguments)


def first_order(backward: Function) -> Function:
    """Refuse a second derivative. torch's `once_differentiable` would often drop it in silence."""

    def checked(ctx: Any, *grads: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "the fused path has no second derivatives (create_graph=True): "
                "call pcgraph.nn.set_fused(model, False) first"
            )
        return backward(ctx, *grads)

    return cast(Function, checked)


def operator(
    fake: Callable[..., Any],
    elsewhere: Callable[..., Any] | None = None,
    mutates: tuple[str, ...] = (),
) -> Callable[[Function], Function]:
    """Register a function as the CPU kernel of an operator, and replace it with that operator.

    `fake` gives the shapes of the results; `elsewhere` serves the other devices.
    """

    def register(function: Function) -> Function:
        name = function.__name__.strip("_")
        _LIBRARY.define(name + torch.library.infer_schema(function, mutates_args=mutates))
        _LIBRARY.impl(name, _untraced(function), "CPU")
        if elsewhere is not None:
            _LIBRARY.impl(name, _untraced(elsewhere), "CompositeExplicitAutograd")
        torch.library.register_fake(f"pcgraph::{name}", fake, lib=_LIBRARY)
        return cast(Function, getattr(torch.ops.pcgraph, name).default)

    return register


def array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy(force=True)


def unknown_length(like: Tensor, dtype: torch.dtype) -> Tensor:
    """A fake result whose length depends on the data."""
    return like.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=dtype)


def has_kernels(tensor: Tensor) -> bool:
    """Whether the fused primitives have kernels for this device and type."""
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64)
