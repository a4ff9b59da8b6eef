"""Softmax attention sums for large sets on the CPU: BLAS, one cached block of one set at a time.

Where the weights of all rows would be larger than the input, they never exist together: the
backward pass computes each block's again.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.attend import reference
from pyg_setpool.ops.attend.sums import ACTIVATIONS, finite_peak
from pyg_setpool.ops.attend.tiles import Tiles
from pyg_setpool.ops.attend.weights import as_divisor, pull_weight
from pyg_setpool.ops.gradients import pull_back
from pyg_setpool.ops.precision import without_autocast
from pyg_setpool.segments import Segments, values_are_readable

_LOGITS = 2**18  # in a block


def _exp_(x: Tensor) -> Tensor:
    """torch hands ``exp`` to MKL, which on AMD processors is several times slower than this."""
    return x.mul_(math.log2(math.e)).exp2_()


def _block_length(query: Tensor) -> int:
    return min(max(_LOGITS // query.size(1), 128), 4096)


class _Scratch:
    """Room for one block. Allocating each anew can mean faulting in fresh pages every time."""

    def __init__(self, query: Tensor) -> None:
        self.room = query.new_empty(query.size(1) * _block_length(query))

    def mm(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.mm(a, b, out=self.room[: a.size(0) * b.size(1)].view(a.size(0), b.size(1)))


def _blocks(ptr: Tensor, query: Tensor) -> Iterator[tuple[int, int, slice, bool]]:
    """Each block's set, group and rows, and whether they are the set's first."""
    length = _block_length(query)
    for s, (start, end) in enumerate(pairwise(ptr.tolist())):
        for g in range(query.size(0)):
            for first in range(start, end, length):
                yield s, g, slice(first, min(first + length, end)), first == start


class BlockSoftmax(torch.autograd.Function):
    """Takes ``keys`` ``[N, G, D]``, ``values`` ``[N, G, *]`` and ``query`` ``[G, K, D]``, and gives
    the parts of ``Sums``. ``values=None`` means that the keys are the values. ``weight`` ``[N]`` is
    the elements' own. ``keep`` says that a backward pass may follow. With ``divide`` the total is
    the mean, and the other parts have no gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        keys: Tensor,
        values: Tensor | None,
        query: Tensor,
        weight: Tensor | None,
        ptr: Tensor,
        keep: bool,
        divide: bool,
    ) -> Any:
        source, log = keys if values is None else values, None if weight is None else weight.log()
        (groups, slots, _), width = query.shape, source.size(2)
        # Slots before groups in memory, which is how they are read out.
        total = query.new_zeros(ptr.size(0) - 1, slots, groups, width).transpose(1, 2)
        norm, peak = query.new_zeros(total.shape[:3]), query.new_full(total.shape[:3], -math.inf)
        keep, kept, scratch = keep and slots <= width, [], _Scratch(query)
        for s, g, rows, first in _blocks(ptr, query):
            logits = (torch.mm if keep else scratch.mm)(query[g], keys[rows, g].T)
            logits = logits if log is None else logits.add_(log[rows])
            top = logits.amax(1).clamp_(min=torch.finfo(logits.dtype).min)  # all may be -inf
            if not first:
                top = torch.maximum(top, peak[s, g])
                scale = (peak[s, g] - top).exp_()
                total[s, g].mul_(scale[:, None])
                norm[s, g].mul_(scale)
            peak[s, g] = top
            shares = _exp_(logits.sub_(top[:, None]))
            norm[s, g].add_(shares.sum(1))
            total[s, g].addmm_(shares, source[rows, g])
            if keep:
                kept += [shares, top]
        peak.masked_fill_(norm == 0, -math.inf)
        mean = total.div_(norm.clamp(min=1)[..., None]) if divide else None  # 0 if empty, else >= 1
        ctx.save_for_backward(keys, values, query, weight, ptr, peak, norm, mean, *kept)
        ctx.mark_non_differentiable(*(peak, norm) if divide else (peak,))
        return total, norm, peak

    @staticmethod
    def backward(ctx: Any, grad_total: Tensor, grad_norm: Tensor, _: Tensor) -> Any:
        keys, values, query, weight, ptr, peak, norm, mean, *kept = ctx.saved_tensors
        with without_autocast(keys):
            if torch.is_grad_enabled() or not values_are_readable(grad_total):
                given = [grad_total, grad_norm] if mean is None else [grad_total]
                pulled = reference_backward(keys, values, query, weight, ptr, given)
                return *pulled, None, None, None

            source = keys if values is None else values
            grad_keys, grad_query = keys.new_empty(keys.shape), query.new_zeros(query.shape)
            grad_source = grad_keys if values is None else values.new_empty(values.shape)
            grad_weight = torch.zeros_like(weight) if ctx.needs_input_grad[3] else None
            log = None if weight is None else weight.log()
            peak, norm = finite_peak(peak), as_divisor(norm)
            scratch, grads = _Scratch(query), _Scratch(query)
            for i, (s, g, rows, first) in enumerate(_blocks(ptr, query)):
                if first:
                    grad, shift = grad_total[s, g], grad_norm[s, g, :, None]
                    if mean is not None:
                        grad = grad / norm[s, g, :, None]
                        shift = -(grad * mean[s, g]).sum(1, keepdim=True)
                k = keys[rows, g]
                grad_shares = grads.mm(grad, source[rows, g].T).add_(shift)
                if grad_weight is not None:
                    exponent = scratch.mm(query[g], k.T).sub_(peak[s, g, :, None])
                    grad_weight[rows].add_(pull_weight(weight[rows], exponent, grad_shares))
                if not kept:
                    logits = scratch.mm(query[g], k.T)
                    logits = logits if log is None else logits.add_(log[rows])
                    shares = _exp_(logits.sub_(peak[s, g, :, None]))
                elif rows.stop < ptr[s + 1]:  # a later block may have raised the peak
                    shares = kept[2 * i] * (kept[2 * i + 1] - peak[s, g]).exp_()[:, None]
                else:
                    shares = kept[2 * i]
                grad_logits = grad_shares.mul_(shares)
                grad_query[g].addmm_(grad_logits, k)
                grad_source[rows, g].addmm_(shares.T, grad, beta=0)
                grad_keys[rows, g].addmm_(grad_logits.T, query[g], beta=int(values is None))
        grad_values = None if values is None else grad_source
        return grad_keys, grad_values, grad_query, grad_weight, None, None, None


def reference_backward(
    keys: Tensor,
    values: Tensor | None,
    query: Tensor,
    weight: Tensor | None,
    ptr: Tensor,
    grads: list[Tensor],
) -> tuple[Any, ...]:
    """The same gradients, in a form that can be differentiated again or batched."""
    tiles = Tiles(Segments(ptr, None), keys.size(0))

    def outputs(
        keys: Tensor, values: Tensor, query: Tensor, weight: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        logits = reference.logits_of(keys, query)
        sums = reference.attention_sums(logits, values, weight, tiles, ACTIVATIONS["softmax"])
        return (sums.mean(),) if len(grads) == 1 else sums[:2]

    inputs = keys, keys if values is None else values, query, *([] if weight is None else [weight])
    grad_keys, grad_values, grad_query, *rest = pull_back(outputs, inputs, grads)
    grad_weight = rest[0] if rest else None
    if values is None:
        return grad_keys + grad_values, None, grad_query, grad_weight
    return grad_keys, grad_values, grad_query, grad_weight
