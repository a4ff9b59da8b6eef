"""Linear layers on our own product kernel, where that is faster than torch's BLAS."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool.ops.attend.cpu.launch import beats_blas, blocks, matmul, supports
from pyg_setpool.ops.cpu.buffers import empty_like
from pyg_setpool.ops.gradients import needs_reference
from pyg_setpool.ops.precision import autocast_is_on, without_autocast

_CELLS = 2**18  # entries of the gradient per block and thread


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """Returns ``F.linear(x, weight, bias)``, optionally followed by ReLU."""
    if autocast_is_on(x) or not beats_blas(x, weight, bias) or weight.numel() == 0:
        return _reference(x, weight, bias, relu)
    layer = _Linear.apply if torch.is_grad_enabled() else _forward
    out = layer(x.reshape(-1, x.size(-1)), weight, bias, relu)
    return out.view(*x.shape[:-1], len(weight))


def _reference(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    out = F.linear(x, weight, bias)
    # With more axes it is a view, and changing that in place makes the backward pass copy.
    return (out.relu_() if x.dim() == 2 else out.relu()) if relu else out


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    out = matmul(x, weight.T) if bias is None else matmul(x, weight.T).add_(bias)
    return out.relu_() if relu else out


def _before_relu(grad: Tensor, out: Tensor | None) -> Tensor:
    return grad if out is None else torch.ops.aten.threshold_backward(grad, out, 0)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        out = _forward(x, weight, bias, relu)
        # As in torch, a frozen layer does not hold on to its input, which may then be changed.
        kept = x if ctx.needs_input_grad[1] else x.new_zeros(()).expand_as(x)
        ctx.save_for_backward(kept, weight, out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, out), needed = ctx.saved_tensors, ctx.needs_input_grad
        if needs_reference(grad) or not supports(grad, x, weight):
            with without_autocast(x):
                g = _before_relu(grad, out)
                grad_weight = g.T @ x if needed[1] else None
                return g @ weight, grad_weight, g.sum(0) if needed[2] else None, None

        grad_x = empty_like(x if needed[0] else x[:, :0])
        grad_weight, grad_bias = weight.new_zeros(weight.shape), weight.new_zeros(len(weight))
        for g, y, rows, grad_rows in blocks(_CELLS, grad, grad if out is None else out, x, grad_x):
            g = _before_relu(g, None if out is None else y)
            if needed[0]:
                matmul(g, weight, grad_rows)
            if needed[1]:
                matmul(g.T, rows, grad_weight, add=True)
            if needed[2]:
                grad_bias += g.sum(0)
        grads = grad_x, grad_weight, grad_bias, None
        return tuple(grad if need else None for grad, need in zip(grads, needed, strict=True))
