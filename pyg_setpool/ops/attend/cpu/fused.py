"""Softmax attention over small sets with precomputed keys, in one Numba kernel per pass.

With the reference's many small operators, gated attention takes 1.1 times as long on proteins.
"""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.attend import reference
from pyg_setpool.ops.attend.cpu import launch
from pyg_setpool.ops.attend.sums import finite_peak
from pyg_setpool.ops.attend.tiles import has_large_sets, may_read_sizes
from pyg_setpool.ops.attend.weights import weighted_exp_backward
from pyg_setpool.ops.backend import choose_backend
from pyg_setpool.ops.gradients import needs_reference
from pyg_setpool.ops.precision import without_autocast
from pyg_setpool.segments import Segments


def can_fuse(keys: Tensor, values: Tensor, segments: Segments) -> bool:
    """Returns whether ``FusedSoftmax`` supports this input."""
    return (
        may_read_sizes(segments)
        and len(keys) > 0
        and not has_large_sets(segments, len(keys))
        and launch.supports(keys, values)
        and choose_backend(keys.device) == "numba"
    )


class FusedSoftmax(torch.autograd.Function):
    """Like ``BlockSoftmax`` with one group: ``keys`` ``[N, D]``, ``values`` ``[N, *]``, ``query``
    ``[K, D]``.

    Returns the fields of ``Sums`` as ``[sets, K, *]``.
    """

    @staticmethod
    def forward(
        ctx: Any,
        keys: Tensor,
        values: Tensor,
        query: Tensor,
        weight: Tensor | None,
        ptr: Tensor,
        divide: bool,
    ) -> Any:
        shares = torch.mm(keys, query.T)
        if weight is not None:
            shares += weight.log()[:, None]
        total, norm, peak = launch.softmax_sums(shares, values, ptr)
        divisor = norm.clamp(min=1)[..., None] if divide else None  # 0 if empty, else >= 1
        mean = None if divisor is None else total.div_(divisor)
        ctx.save_for_backward(keys, values, query, weight, ptr, shares, peak, mean, divisor)
        ctx.mark_non_differentiable(*(peak, norm) if divide else (peak,))
        return total, norm, peak

    @staticmethod
    def backward(ctx: Any, grad_total: Tensor, grad_norm: Tensor, _: Tensor) -> Any:
        keys, values, query, weight, ptr, shares, peak, mean, divisor = ctx.saved_tensors
        if needs_reference(grad_total):
            inputs = keys[:, None], values[:, None], query[None], None, weight
            settings = len(query), "softmax", mean is not None
            grads = reference.attention_sums_backward(
                (grad_total[:, None], grad_norm[:, None]), inputs, ptr, *settings
            )
            return (
                grads[0].squeeze(1),
                grads[1].squeeze(1),
                grads[2].squeeze(0),
                grads[4],
                None,
                None,
            )

        with without_autocast(keys):
            if mean is not None:
                grad_total = grad_total / divisor
                grad_norm = (grad_total * mean).sum(2).neg_()
            grad_shares, grad_values = launch.softmax_sums_backward(
                shares, values, grad_total, grad_norm, ptr
            )
            grad_weight = None
            if ctx.needs_input_grad[3]:
                tops = finite_peak(peak).repeat_interleave(ptr.diff(), 0)
                grad_weight = weighted_exp_backward(
                    weight, (keys @ query.T).sub_(tops).T, grad_shares.T
                )
            grad_logits = grad_shares.mul_(shares)
            grad_keys = grad_logits * query if len(query) == 1 else grad_logits @ query
            return grad_keys, grad_values, grad_logits.T @ keys, grad_weight, None, None
