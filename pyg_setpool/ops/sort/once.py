"""Sorts large sets once a training step, not in both passes.

The result is linear in the sorted values, so the forward pass can find its derivatives, and the
backward pass only scales them. Those by ``x`` are kept in the memory that its gradient takes later.
On small sets, storing them would cost as much as the second sort does.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pyg_setpool import _compat
from pyg_setpool.ops.gradients import pull_back
from pyg_setpool.ops.operators import launcher, quick_apply
from pyg_setpool.ops.sort import reference
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.segments import Segments, values_are_readable

_LEAST_SIZE, _LEAST_VALUES = 128, 2**14  # of the mean set
_ROWS_A_KNOT = 4  # so that the derivatives by the weights stay small, if sets are several


def pays(x: Tensor, segments: Segments, weight: Tensor) -> bool:
    if not (torch.is_grad_enabled() and x.requires_grad and values_are_readable(x)):
        return False
    size = x.size(0) // max(segments.num_sets, 1)
    return (
        size >= _LEAST_SIZE
        and (size >= _ROWS_A_KNOT * weight.size(-1) or segments.num_sets == 1)
        and size * x.size(1) >= _LEAST_VALUES
        and segments.order is None
        and x.dtype == weight.dtype
        and not _compat.in_forward_mode()
    )


class _SortOnce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, ptr: Tensor, rule: Rule) -> Tensor:
        out, *derivatives = launcher("sort", "numba").both(x, weight, ptr, int(rule))
        ctx.save_for_backward(x, weight, ptr, *derivatives)
        ctx.rule = rule
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, ptr, by_x, by_weight = ctx.saved_tensors

        def plain(x: Tensor, weight: Tensor) -> Tensor:
            return reference.sort_pool(x, Segments(ptr, None), weight, ctx.rule)

        if torch.is_grad_enabled() or not values_are_readable(grad):
            return *pull_back(plain, (x, weight), [grad]), None, None
        if _compat.keeps_graph():
            by_x, by_weight = by_x.clone(), by_weight.clone()
        for row, (start, end) in zip(grad, pairwise(ptr.tolist()), strict=True):
            by_x[start:end].mul_(row)
        # An empty set has no part in it, even if its gradient is not finite.
        by_weight.mul_(grad.masked_fill(ptr.diff()[:, None] == 0, 0)[..., None])
        return by_x, by_weight[0] if len(grad) == 1 else by_weight.sum(0), None, None


sort_pool = quick_apply(_SortOnce)
