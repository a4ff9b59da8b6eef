"""Softmax attention for large sets on the CPU: BLAS on one cache-sized block of rows at a time.

If the attention weights of all rows would be larger than the input, they are not saved, and the
backward pass recomputes them block by block. Without blocks, UMBC takes 1.1 to 1.5 times as long on
large sets.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.attend import reference
from pyg_setpool.ops.attend.sums import finite_peak
from pyg_setpool.ops.attend.weights import weighted_exp_backward
from pyg_setpool.ops.gradients import needs_reference
from pyg_setpool.ops.precision import as_divisor, without_autocast

_LOGITS = 2**18  # per block


def _exp_(x: Tensor) -> Tensor:
    """Computes ``exp`` in place. On AMD, torch's makes PMA with many seeds 1.15 times as slow."""
    return x.mul_(math.log2(math.e)).exp2_()


def _block_length(query: Tensor) -> int:
    return min(max(_LOGITS // query.size(1), 128), 4096)


class _Scratch:
    """A reused block. Allocating each block makes PMA with many seeds 1.1 times as slow."""

    def __init__(self, query: Tensor) -> None:
        self.scratch = query.new_empty(query.size(1) * _block_length(query))

    def mm(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.mm(a, b, out=self.scratch[: a.size(0) * b.size(1)].view(a.size(0), b.size(1)))


def _blocks(ptr: Tensor, query: Tensor) -> Iterator[tuple[int, int, slice, bool]]:
    """Yields each block's set, group and rows, and whether it is the set's first block."""
    length = _block_length(query)
    for s, (start, end) in enumerate(pairwise(ptr.tolist())):
        for g in range(query.size(0)):
            for first in range(start, end, length):
                yield s, g, slice(first, min(first + length, end)), first == start


class BlockSoftmax(torch.autograd.Function):
    """Computes ``reference.attention_sums`` for softmax. ``keep`` says that a backward pass may
    follow."""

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
        # In memory, slots come before groups, which is the order that the pools read.
        total = query.new_zeros(ptr.size(0) - 1, slots, groups, width).transpose(1, 2)
        norm, peak = query.new_zeros(total.shape[:3]), query.new_full(total.shape[:3], -math.inf)
        keep, saved, scratch = keep and slots <= width, [], _Scratch(query)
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
                saved += [shares, top]
        peak.masked_fill_(norm == 0, -math.inf)
        mean = total.div_(norm.clamp(min=1)[..., None]) if divide else None  # 0 if empty, else >= 1
        ctx.save_for_backward(keys, values, query, weight, ptr, peak, norm, mean, *saved)
        ctx.mark_non_differentiable(*(peak, norm) if divide else (peak,))
        return total, norm, peak

    @staticmethod
    def backward(ctx: Any, grad_total: Tensor, grad_norm: Tensor, _: Tensor) -> Any:
        keys, values, query, weight, ptr, peak, norm, mean, *saved = ctx.saved_tensors
        if needs_reference(grad_total):
            inputs = keys, values, query, None, weight
            settings = query.size(1), "softmax", mean is not None
            *input_grads, _grad_offset, grad_weight = reference.attention_sums_backward(
                (grad_total, grad_norm), inputs, ptr, *settings
            )
            return *input_grads, grad_weight, None, None, None

        with without_autocast(keys):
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
                    grad_weight[rows].add_(
                        weighted_exp_backward(weight[rows], exponent, grad_shares)
                    )
                if not saved:
                    logits = scratch.mm(query[g], k.T)
                    logits = logits if log is None else logits.add_(log[rows])
                    shares = _exp_(logits.sub_(peak[s, g, :, None]))
                elif rows.stop < ptr[s + 1]:  # a later block may have raised the peak
                    shares = saved[2 * i] * (saved[2 * i + 1] - peak[s, g]).exp_()[:, None]
                else:
                    shares = saved[2 * i]
                grad_logits = grad_shares.mul_(shares)
                grad_query[g].addmm_(grad_logits, k)
                grad_source[rows, g].addmm_(shares.T, grad, beta=0)
                grad_keys[rows, g].addmm_(grad_logits.T, query[g], beta=int(values is None))
        grad_values = None if values is None else grad_source
        return grad_keys, grad_values, grad_query, grad_weight, None, None, None
