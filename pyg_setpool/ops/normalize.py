"""Scales the rows of a matrix to length 1, as ``F.normalize`` does, in fewer operators."""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.gradients import allows_custom_backward, vjp
from pyg_setpool.ops.operators import quick_apply


def row_lengths(matrix: Tensor) -> Tensor:
    """At least 1e-12, so that a row of zeros stays one."""
    return torch.linalg.vector_norm(matrix, dim=1).clamp_min(1e-12)


def normalize_rows(matrix: Tensor) -> Tensor:
    return _normalize(matrix) if allows_custom_backward() else _plain(matrix)


def _plain(matrix: Tensor) -> Tensor:
    return matrix * row_lengths(matrix).reciprocal()[:, None]


class _Normalize(torch.autograd.Function):
    """Autograd's backward pass of ``_plain`` takes 14 operators, and this one 4."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor) -> Tensor:
        scale = row_lengths(matrix).reciprocal()[:, None]
        ctx.save_for_backward(matrix, scale, unit := matrix * scale)
        return unit

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        matrix, scale, unit = ctx.saved_tensors
        if torch.is_grad_enabled():
            return vjp(_plain, [matrix], [grad])[0]
        along = (grad * unit).sum(1, keepdim=True)
        return grad.addcmul(unit, along, value=-1) * scale


_normalize = quick_apply(_Normalize)
