"""Scales the rows of a matrix to length 1, as ``F.normalize`` does, in fewer operators."""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.gradients import allows_custom_backward, vjp


def normalize_rows(matrix: Tensor) -> Tensor:
    """Returns ``matrix`` with rows of length 1. A row of zeros stays zero."""
    return _Normalize.apply(matrix) if allows_custom_backward() else _reference(matrix)


def _inverse_lengths(matrix: Tensor) -> Tensor:
    return torch.linalg.vector_norm(matrix, dim=1, keepdim=True).clamp_min(1e-12).reciprocal()


def _reference(matrix: Tensor) -> Tensor:
    return matrix * _inverse_lengths(matrix)


class _Normalize(torch.autograd.Function):
    """Its backward pass takes 4 operators instead of 14, which saves launches on a GPU."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor) -> Tensor:
        scale = _inverse_lengths(matrix)
        ctx.save_for_backward(matrix, scale, unit := matrix * scale)
        return unit

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        matrix, scale, unit = ctx.saved_tensors
        if torch.is_grad_enabled():
            return vjp(_reference, [matrix], [grad])[0]
        radial = (grad * unit).sum(1, keepdim=True)
        return grad.addcmul(unit, radial, value=-1) * scale
