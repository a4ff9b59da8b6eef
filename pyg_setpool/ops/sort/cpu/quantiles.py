"""Connects the kernel in ``bands.py`` to autograd, for eager calls.

Ranking every element instead takes about twice as long on the slide workload.
"""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.gradients import needs_reference, vjp
from pyg_setpool.ops.operators import launcher
from pyg_setpool.ops.precision import upcast
from pyg_setpool.ops.sort import reference
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted import reference as weighted_reference
from pyg_setpool.segments import Segments, values_are_readable

_MAX_BANDS = 16  # each costs a few comparisons per value
# Of a set, on average. A summary costs as much as a few dozen rows, and saves more with weights.
_MIN_SIZE, _MIN_WEIGHTED_SIZE = 128, 16
_MAX_ROWS = 2**24  # the kernel counts equal values in float32


def is_faster(x: Tensor, segments: Segments, table: Tensor, rule: Rule) -> bool:
    """Returns whether this path applies, and beats ranking every element."""
    size = _MIN_SIZE if segments.weight is None else _MIN_WEIGHTED_SIZE
    return (
        rule == Rule.EXTREMES
        and values_are_readable(x)
        and size * segments.num_sets <= x.size(0) <= _MAX_ROWS
        and table.size(-1) <= _MAX_BANDS + 2
        and table.dtype == torch.float32
        and (segments.weight is None or not segments.weight.requires_grad)
    )


class _PoolBands(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, table: Tensor, segments: Segments) -> Tensor:
        inputs = x, table, segments.weight, segments.ptr, segments.order
        out, summaries = launcher("sort", "numba").pool_bands(*inputs)
        ctx.save_for_backward(*inputs, summaries)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, table, weight, ptr, order, _ = saved = ctx.saved_tensors

        def plain(x: Tensor, table: Tensor) -> Tensor:
            x, sets = upcast(x), Segments(ptr, order, weight)
            if weight is None:
                return reference.sort_pool(x, sets, table, Rule.EXTREMES)
            rows = reference.sorted_rows(x, sets)
            return weighted_reference.sort_pool(x, rows, sets, table, Rule.EXTREMES)

        if needs_reference(grad):
            return *vjp(plain, (x, table), [grad]), None
        return *launcher("sort", "numba").pool_bands_backward(grad, *saved), None


sort_pool = _PoolBands.apply
