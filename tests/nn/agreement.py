"""Compares two layers on outputs, gradients and running statistics."""

import copy

import torch
from torch import nn

from pcgraph.nn import set_fused


def shake_norms(layer):
    """Give the norms scales of both signs, and statistics that are not the identity."""
    for module in layer.modules():
        if isinstance(module, nn.BatchNorm1d):
            for tensor in (module.weight, module.bias, module.running_mean):
                if tensor is not None:
                    nn.init.normal_(tensor)
    return layer


def trace(layer, *arguments):
    """The output, the gradients of inputs and parameters, and the buffers after one step."""
    leaves = []

    def fresh(value):
        if isinstance(value, tuple):
            return tuple(map(fresh, value))
        if not (
            isinstance(value, torch.Tensor) and value.is_floating_point() and not value.is_sparse
        ):
            return value
        leaves.append(value.detach().clone().requires_grad_())
        return leaves[-1]

    torch.manual_seed(1)
    out = layer(*map(fresh, arguments))
    out = out[0] if isinstance(out, tuple) else out
    weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(2)).to(out.dtype)
    grads = torch.autograd.grad(
        out, [*leaves, *layer.parameters()], weights, materialize_grads=True
    )
    return [out, *grads, *layer.buffers()]


def assert_agree(found, expected, tolerance=1e-8):
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        scale = 1 + float(theirs.detach().abs().max()) if theirs.numel() else 1
        torch.testing.assert_close(
            ours.double(),
            theirs.double(),
            rtol=0,
            atol=tolerance * scale,
            msg=lambda m, n=number: f"{n}: {m}",
        )


def assert_fused_is_plain(layer, *arguments, tolerance=1e-8):
    plain = set_fused(copy.deepcopy(layer), False)
    assert_agree(trace(layer, *arguments), trace(plain, *arguments), tolerance)
    assert layer.last_path.fused and not plain.last_path.fused
