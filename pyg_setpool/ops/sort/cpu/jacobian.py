"""Sorts large sets once per training step instead of once per pass.

The result is linear in the sorted values, so the forward pass can compute its Jacobians, and the
backward pass only scales them. The Jacobian for ``x`` is scaled in place and becomes its gradient.
Sorting twice takes 1.2 to 1.4 times as long on large sets. On small ones, storing the Jacobians
would cost as much as the second sort.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pyg_setpool import _compat
from pyg_setpool.ops.gradients import needs_reference, vjp
from pyg_setpool.ops.operators import launcher
from pyg_setpool.ops.sort import reference
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.segments import Segments, values_are_readable

_MIN_SIZE, _MIN_VALUES = 128, 2**14  # of a set, on average
_MIN_ROWS_PER_KNOT = 4  # keeps the weight's Jacobians small if there are several sets


def is_faster(x: Tensor, segments: Segments, weight: Tensor) -> bool:
    """Returns whether this path applies, and beats sorting twice."""
    if not (torch.is_grad_enabled() and x.requires_grad and values_are_readable(x)):
        return False
    size = x.size(0) // max(segments.num_sets, 1)
    return (
        size >= _MIN_SIZE
        and (size >= _MIN_ROWS_PER_KNOT * weight.size(-1) or segments.num_sets == 1)
        and size * x.size(1) >= _MIN_VALUES
        and segments.order is None
        and x.dtype == weight.dtype
    )


class _SortWithJacobian(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, ptr: Tensor, rule: Rule) -> Tensor:
        out, *derivatives = launcher("sort", "numba").forward_with_jacobian(
            x, weight, ptr, int(rule)
        )
        ctx.save_for_backward(x, weight, ptr, *derivatives)
        ctx.rule = rule
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, ptr, jacobian_x, jacobian_weight = ctx.saved_tensors

        def plain(x: Tensor, weight: Tensor) -> Tensor:
            return reference.sort_pool(x, Segments(ptr, None), weight, ctx.rule)

        if needs_reference(grad):
            return *vjp(plain, (x, weight), [grad]), None, None
        if _compat.keeps_graph():
            jacobian_x, jacobian_weight = jacobian_x.clone(), jacobian_weight.clone()
        for row, (start, end) in zip(grad, pairwise(ptr.tolist()), strict=True):
            jacobian_x[start:end].mul_(row)
        # An empty set contributes nothing, even if its gradient is not finite.
        jacobian_weight.mul_(grad.masked_fill(ptr.diff()[:, None] == 0, 0)[..., None])
        return (
            jacobian_x,
            jacobian_weight[0] if len(grad) == 1 else jacobian_weight.sum(0),
            None,
            None,
        )


sort_pool = _SortWithJacobian.apply
