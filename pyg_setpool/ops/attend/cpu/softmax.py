"""Softmax attention in one Numba kernel per pass, which never stores the attention weights."""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.attend import reference
from pyg_setpool.ops.attend.cpu import launch
from pyg_setpool.ops.gradients import needs_reference


class Softmax(torch.autograd.Function):
    """Computes ``reference.attention_sums`` for softmax."""

    @staticmethod
    def forward(
        ctx: Any,
        keys: Tensor,
        values: Tensor | None,
        query: Tensor,
        weight: Tensor | None,
        ptr: Tensor,
        divide: bool,
    ) -> Any:
        total, norm, peak = launch.softmax_sums(keys, values, query, weight, ptr, divide)
        mean = total if divide else None
        ctx.save_for_backward(keys, values, query, weight, ptr, mean, norm, peak)
        ctx.mark_non_differentiable(*(peak, norm) if divide else (peak,))
        return total, norm, peak

    @staticmethod
    def backward(ctx: Any, grad_total: Tensor, grad_norm: Tensor, _: Tensor) -> Any:
        keys, values, query, weight, ptr, mean, *_ = saved = ctx.saved_tensors
        if needs_reference(grad_total, grad_norm):
            inputs = keys, values, query, None, weight
            settings = query.size(1), "softmax", mean is not None
            *grads, _, grad_weight = reference.attention_sums_backward(
                (grad_total, grad_norm), inputs, ptr, *settings
            )
            return *grads, grad_weight, None, None
        of_weight = ctx.needs_input_grad[3]
        return *launch.softmax_sums_backward(grad_total, grad_norm, saved, of_weight), None, None
