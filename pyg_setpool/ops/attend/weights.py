"""Multiplies ``exp(log weight - peak)`` by the elements' weights without overflow.

The peak is the maximum of the weighted terms, so an element of weight 0 does not affect it, and its
exponential can be arbitrarily large. Each row's largest exponent is therefore factored out and
applied to the row's weight.
"""

import math
from typing import Any

import torch
from torch import Tensor


def weighted_exp(exponent: Tensor, weight: Tensor) -> Tensor:
    """Returns ``weight * exp(exponent)``, for shapes ``[N]`` and ``[N, heads, slots]``."""
    top = exponent.detach().amax((1, 2), keepdim=True).clamp(min=torch.finfo(weight.dtype).min)
    return (exponent - top).exp_() * times_exp(with_finite_gradient(weight)[:, None, None], top)


def times_exp(x: Tensor, exponent: Tensor) -> Tensor:
    """Returns ``x * exp(exponent)``, and overflows only if the product does."""
    root = (exponent / 2).clamp(max=math.floor(math.log(torch.finfo(x.dtype).max))).exp()
    return x * root * root


def saturate(grad: Tensor, weight: Tensor) -> Tensor:
    """Where ``weight`` is 0, replaces an infinite gradient by a large one whose square is finite.

    Elsewhere an overflow must show, or a ``GradScaler`` would not lower its scale.
    """
    large = grad.sign() * (math.sqrt(torch.finfo(grad.dtype).max) / 2)
    return torch.where(grad.isinf() & (weight == 0), large, grad)


def with_finite_gradient(weight: Tensor) -> Tensor:
    """Returns ``weight``, and passes its gradient through ``saturate``."""
    if not torch.is_grad_enabled() or torch.compiler.is_exporting():
        return weight
    return (_SaturateGradient if torch.compiler.is_compiling() else _SaturateGradientEager).apply(
        weight
    )


class _SaturateGradient(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(weight: Tensor) -> Tensor:
        return weight.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return saturate(grad, *ctx.saved_tensors)


class _SaturateGradientEager(_SaturateGradient):
    """Adds the forward-mode derivative, which ``torch.compile`` does not support."""

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor) -> Tensor:
        return tangent
