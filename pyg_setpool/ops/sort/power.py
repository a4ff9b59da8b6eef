"""Scales each set's row by a power of its size, with one exponent for each channel."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_setpool import _compat
from pyg_setpool.ops.backend import choose_backend
from pyg_setpool.ops.cpu.buffers import as_numpy
from pyg_setpool.ops.gradients import needs_reference, vjp
from pyg_setpool.ops.precision import magnitude, total_weight
from pyg_setpool.segments import Segments, per_row, values_are_readable

_LOG2_E = math.log2(math.e)


def scale_by_power(x: Tensor, segments: Segments, exponent: Tensor) -> Tensor:
    """Returns ``x * max(size, 1)**power``, where ``size`` is a set's size or total weight.

    ``power`` is the distance from ``exponent`` to the nearest even number: a triangle wave between
    0 and 1, whose slope is never 0. ``x`` is ``[sets, *, C]`` and ``exponent`` ``[C]``.
    """
    exponent = exponent.to(x.dtype)
    if x.dim() > 2 or not values_are_readable(x) or choose_backend(x.device) != "numba":
        return _reference(x, total_weight(segments), exponent)
    return _Power.apply(x, total_weight(segments), exponent)


def _reference(x: Tensor, size: Tensor, exponent: Tensor) -> Tensor:
    # Unlike clamp, this has the gradient of `_Power` at a total weight of exactly 1.
    logarithm = per_row(size.masked_fill(size < 1, 1).to(x.dtype), x).log2()
    power = magnitude(exponent - 2 * (exponent.detach() / 2).round())
    return x * (logarithm * power).exp2()


class _Power(torch.autograd.Function):
    """Computes ``_reference`` on the CPU in half as many passes, with the small vectors in NumPy.

    Without it, learned quantiles take 1.15 times as long on proteins.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, size: Tensor, exponent: Tensor) -> Tensor:
        raw = as_numpy(exponent)
        signed = raw - 2 * np.round(raw / 2)
        ctx.power, ctx.slope = np.abs(signed), np.where(signed < 0, -1, 1).astype(raw.dtype)
        ctx.logarithm = np.log(np.maximum(size.numpy(), 1), dtype=ctx.power.dtype)
        scale = torch.from_numpy(ctx.logarithm[:, None] * (ctx.power * _LOG2_E)).exp2_()
        ctx.save_for_backward(x, size, exponent, scale)
        return x * scale

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, size, exponent, scale = ctx.saved_tensors
        if needs_reference(grad):
            mass = size if size.is_floating_point() else size.to(x.dtype)
            grads = vjp(_reference, (x, mass, exponent), [grad])
            return grads[0], grads[1] if mass is size else None, grads[2]
        grad_x, grad_size = grad * scale, None
        operands = _compat.in_memory(grad_x).numpy(force=True), x.numpy()
        grad_exponent = np.einsum("sc,sc,s->c", *operands, ctx.logarithm) * ctx.slope
        if ctx.needs_input_grad[1]:
            grad_logarithm = torch.from_numpy(np.einsum("sc,sc,c->s", *operands, ctx.power))
            grad_size = (grad_logarithm / size).masked_fill_(size < 1, 0)
        return grad_x, grad_size, torch.from_numpy(grad_exponent)
