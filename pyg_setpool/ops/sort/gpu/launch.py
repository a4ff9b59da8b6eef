"""Buckets the sets by size and starts the kernels. Larger sets take the reference.

Each pass copies ``ptr`` to the host, which is its one synchronisation.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from triton import cdiv

from pyg_setpool.ops.gradients import pull_back
from pyg_setpool.ops.sort import reference
from pyg_setpool.ops.sort.gpu import kernels
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.segments import Segments, send

# Few, since each is compiled when first used. WIDTH is the number of channels a program.
BUCKETS = (
    {"LENGTH": 16, "WIDTH": 32, "num_warps": 2},
    {"LENGTH": 64, "WIDTH": 16, "num_warps": 4},
    {"LENGTH": 256, "WIDTH": 8, "num_warps": 8},
    {"LENGTH": 1024, "WIDTH": 4, "num_warps": 16},
)
WEIGHT_LAUNCH = {"WIDTH": 128, "num_warps": 1}
_PARTIAL_SUMS = 2**22  # values kept for the weights' gradient, unless one set needs more


class _Plan(NamedTuple):
    rows: Tensor  # [N]: Segments.order, spelt out
    small: Tensor  # the sets that the kernels serve, bucket after bucket
    buckets: list[tuple[Tensor, dict[str, int]]]  # those that are not empty
    large: Tensor  # the other sets that are not empty
    large_rows: Tensor
    large_segments: Segments  # of large_rows


def forward(x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int) -> Tensor:
    plan, (channels, knots) = _plan(x, weight, ptr, order, rule), weight.shape
    inputs = x.contiguous(), weight.T.contiguous(), ptr.contiguous(), plan.rows
    out = x.new_zeros(ptr.size(0) - 1, channels)
    with _current_device(x):
        for sets, shape in plan.buckets:
            grid = (len(sets) * cdiv(channels, shape["WIDTH"]),)
            kernels.forward[grid](*inputs, sets, out, channels, knots, rule, **shape)
    if len(plan.large):
        rest = reference.sort_pool(x[plan.large_rows], plan.large_segments, weight, Rule(rule))
        out.index_copy_(0, plan.large, rest)
    return out


def backward(
    grad: Tensor, x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int
) -> tuple[Tensor, Tensor]:
    plan, (channels, knots) = _plan(x, weight, ptr, order, rule), weight.shape
    if (grad.shape, grad.dtype) != ((ptr.size(0) - 1, channels), x.dtype):
        raise ValueError(f"Expected a gradient like the output, got {grad.dtype} {grad.shape}")
    ptr, grad, sizes = ptr.contiguous(), grad.contiguous(), (channels, knots, rule)
    inputs = x.contiguous(), weight.T.contiguous(), ptr, plan.rows
    grad_x, ranked = x.new_empty(x.shape), x.new_empty(x.shape)
    num_parts = min(len(plan.small), _PARTIAL_SUMS // (weight.numel() + 1) + 1)
    parts = x.new_empty(num_parts, knots, channels)
    with _current_device(x):
        for sets, shape in plan.buckets:
            grid = (len(sets) * cdiv(channels, shape["WIDTH"]),)
            kernels.backward[grid](*inputs, sets, grad, grad_x, ranked, *sizes, **shape)
        if plan.buckets:
            grid = (num_parts * knots * cdiv(channels, WEIGHT_LAUNCH["WIDTH"]),)
            kernels.backward_weight[grid](
                ranked, ptr, plan.small, parts, len(plan.small), num_parts, *sizes, **WEIGHT_LAUNCH
            )
    grad_weight = parts.sum(0).T.contiguous()
    if len(plan.large):
        for_rows, for_weight = pull_back(
            lambda rows, w: reference.sort_pool(rows, plan.large_segments, w, Rule(rule)),
            (x[plan.large_rows], weight.detach()),
            [grad[plan.large]],
        )
        grad_x.index_copy_(0, plan.large_rows, for_rows)
        grad_weight += for_weight
    return grad_x, grad_weight


def _plan(x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int) -> _Plan:
    ends = ptr.cpu().numpy()
    sizes = np.diff(ends)
    if not (
        x.dtype == weight.dtype
        and x.dtype in (torch.float32, torch.float64)
        and x.dim() == weight.dim() == 2
        and x.size(1) == len(weight)
        and weight.size(1) >= (2 if rule == Rule.FSPOOL else 1)
        and (order is None or len(order) == len(x))
        and (ends[0], ends[-1]) == (0, len(x))
        and (sizes >= 0).all()
    ):
        raise ValueError(
            f"Expected x [N, C] and weights [C, knots] of one dtype, and sets that cover x; got "
            f"{x.dtype} {list(x.shape)}, {weight.dtype} {list(weight.shape)} and bounds {ends}. "
            f"Check 'ptr' and the shapes of the parameters"
        )
    # The kernels compare ranks with knots in 32 bits.
    lengths = [b["LENGTH"] for b in BUCKETS if (b["LENGTH"] + 3) * (weight.size(1) + 3) < 2**30]
    bucket = np.searchsorted([0, *lengths], sizes)  # 0 for the empty, and last for the large
    by_bucket = np.argsort(bucket, kind="stable")
    counts = np.bincount(bucket, minlength=len(lengths) + 2).tolist()
    large_ptr = np.cumsum([0, *sizes[bucket > len(lengths)]])

    table = send(torch.from_numpy(np.concatenate([by_bucket, large_ptr])), x)
    _, small, large, bounds = table.split(
        [counts[0], sum(counts[1:-1]), counts[-1], len(large_ptr)]
    )
    buckets = [
        pair for pair in zip(small.split(counts[1:-1]), BUCKETS, strict=False) if len(pair[0])
    ]
    rows = torch.arange(len(x), device=x.device) if order is None else order.contiguous()
    segments, large_rows = Segments(bounds, None), large
    if len(large):
        index, place = segments.locate(int(large_ptr[-1]))
        large_rows = rows[ptr[large[index]] + place]
    return _Plan(rows, small, buckets if x.size(1) else [], large, large_rows, segments)


def _current_device(x: Tensor) -> AbstractContextManager:
    """Triton launches on the current device, wherever the tensors are."""
    return torch.cuda.device(x.device) if x.is_cuda else nullcontext()
