"""Pools a large batch on the CPU a group of sets at a time.

An allocator recycles the temporaries of a group. Those of the whole batch would each come from the
system, and touching fresh pages costs more than most operators on them do.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_setpool import _compat
from pyg_setpool.ops.backend import reference_is_requested
from pyg_setpool.ops.cpu.buffers import MMAP_BYTES, empty_like
from pyg_setpool.segments import Segments, values_are_readable

_GROUP_BYTES = MMAP_BYTES // 8  # of the input, since temporaries may be several times as wide


def is_large(x: Tensor) -> bool:
    return values_are_readable(x) and x.nbytes > MMAP_BYTES


def in_groups(pool: Callable[[Tensor, Segments], Tensor], x: Tensor, sets: Segments) -> Tensor:
    """``pool(x, sets)``, whose rows must each depend on one set. ``x`` is grouped by set."""
    if not (
        is_large(x)
        and values_are_readable(sets.ptr)
        and not (reference_is_requested() or _compat.in_forward_mode())
    ):
        return pool(x, sets)
    bounds = sets.ptr.numpy()
    starts = bounds.searchsorted(np.linspace(0, len(x), x.nbytes // _GROUP_BYTES, endpoint=False))
    cuts = np.union1d(starts, [sets.num_sets]).tolist()
    if len(cuts) < 3:
        return pool(x, sets)
    sizes = np.diff(bounds[cuts]).tolist()
    weights = [None] * len(sizes) if sets.weight is None else sets.weight.split(sizes)
    outs = [
        pool(rows, Segments(sets.ptr[first : last + 1] - sets.ptr[first], None, weight))
        for rows, weight, (first, last) in zip(
            _Split.apply(x, sizes), weights, pairwise(cuts), strict=True
        )
    ]
    return torch.cat(outs)


class _Split(torch.autograd.Function):
    """``Tensor.split``, whose gradient is joined on huge pages."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
        ctx.shape = x.shape
        return x.split(sizes)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled() or not values_are_readable(grads[0]):
            return torch.cat(grads), None
        return torch.cat(grads, out=empty_like(grads[0].new_empty(()).expand(ctx.shape))), None
