"""Self-attention inside each set.

Sets are batched with those of a like size: within a factor of the square root of two. So there are
few batches however many sets there are, and padding at most doubles the work. Their shapes follow
the set sizes, so this synchronises with the device once, and is one operator to a compiler.

cuDNN's attention builds a plan for each shape that it meets, and never frees one. Where torch may
choose it, the batches are rounded up to a few lengths and counts of sets.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool import _compat, _onnx
from pyg_setpool.ops.backend import READS_SIZES
from pyg_setpool.ops.gradients import pull_back, save_inputs
from pyg_setpool.ops.precision import widen, without_autocast
from pyg_setpool.segments import Segments, send

_MOST_SETS = 2**16 - 1  # in a batch, since CUDA's attention makes them a side of its grid
_SHORTEST, _LONG = 8, 128  # rounded lengths are powers of two between these, and finer beyond
_MOST_SPARE_PAIRS = 2**22  # of a query and a key, in the sets that round up a batch


def attend_within(qkv: Tensor, segments: Segments) -> Tensor:
    """``qkv`` ``[N, 3, heads, D]``, grouped by set, gives ``[N, heads, D]``."""
    _onnx.refuse("SAB, whose batches follow the set sizes,", "Use ISAB")
    if torch.compiler.is_compiling() or _compat.is_fake(qkv) or qkv.is_meta:
        return torch.ops.pyg_setpool.attend_within(qkv, segments.ptr)
    return _in_batches(qkv, segments.ptr)


def _in_batches(qkv: Tensor, ptr: Tensor) -> Tensor:
    if qkv.size(0) == 0:
        return qkv[:, 2].clone()
    ptr = ptr.cpu()
    sizes = ptr.diff()

    # Spare rows repeat the last row of their set, so that no other set's NaN comes near.
    grids, masks, reals = [], [], []
    for members, count, length in (_rounded if _builds_plans(qkv) else _tight)(sizes):
        place, spare = torch.arange(length, device="cpu"), count - members.size(0)
        real = mask = place < sizes[members, None]
        if spare:  # copies of the last set, whose results are dropped
            members = torch.cat([members, members[-1:].expand(spare)])
            mask, real = place < sizes[members, None], F.pad(real, (0, 0, 0, spare))
        grids.append(torch.minimum(ptr[members, None] + place, ptr[members + 1, None] - 1))
        masks.append(mask)
        reals.append(real)
    rows, real = (torch.cat([t.flatten() for t in parts]) for parts in (grids, reals))
    back = real.nonzero()[:, 0][rows[real].argsort()]

    outs = []
    batches = qkv.index_select(0, send(rows, qkv)).split([mask.numel() for mask in masks])
    for batch, mask in zip(batches, masks, strict=True):
        q, k, v = batch.unflatten(0, mask.shape).permute(2, 0, 3, 1, 4)  # [sets, heads, length, D]
        keep = None if mask.all() else send(mask[:, None, None], qkv)
        out = F.scaled_dot_product_attention(q, k, v, keep)
        if out.requires_grad and not _compat.transforms_active():
            out = _SecondDerivatives.apply(out, q, k, v, keep)
        outs.append(out.transpose(1, 2).flatten(0, 1))
    return torch.cat(outs).index_select(0, send(back, qkv))


def _builds_plans(qkv: Tensor) -> bool:
    """torch tries cuDNN first on Hopper and Blackwell, with a mask or without."""
    return (
        qkv.is_cuda
        and qkv.dtype in (torch.float16, torch.bfloat16)
        and qkv.size(-1) % 8 == 0
        and torch.backends.cuda.cudnn_sdp_enabled()
        and torch.cuda.get_device_capability(qkv.device) >= (9, 0)
    )


def _tight(sizes: Tensor) -> Iterator[tuple[Tensor, int, int]]:
    """For each batch, its sets, and the count and length that they are padded to."""
    sets = sizes.nonzero()[:, 0]
    bucket = (2 * sizes[sets].double().log2()).ceil()
    for members in (part for b in bucket.unique() for part in sets[bucket == b].split(_MOST_SETS)):
        yield members, members.size(0), int(sizes[members].max())


def _rounded(sizes: Tensor) -> Iterator[tuple[Tensor, int, int]]:
    """The same, with powers of two for counts, and lengths of 8, 16 ... 128, 192, 256, 384 ..."""
    sets = sizes.nonzero()[:, 0]
    lengths = 2 ** sizes[sets].clamp(min=_SHORTEST).double().log2().ceil().long()
    between = lengths // 4 * 3
    lengths = between.where((between > _LONG) & (between >= sizes[sets]), lengths)
    for length in lengths.unique().tolist():
        members = sets[lengths == length]
        while (left := members.size(0)) > 0:
            count = 1 << (left - 1).bit_length()
            while count > _MOST_SETS or (count - left) * length**2 > _MOST_SPARE_PAIRS:
                count //= 2
            yield members[:count], count, length
            members = members[count:]


@torch.library.custom_op("pyg_setpool::attend_within", mutates_args=(), tags=READS_SIZES)
def _operator(qkv: Tensor, ptr: Tensor) -> Tensor:
    with without_autocast(qkv):
        return _in_batches(qkv.detach(), ptr)


@torch.library.custom_op("pyg_setpool::attend_within_backward", mutates_args=(), tags=READS_SIZES)
def _operator_backward(grad: Tensor, qkv: Tensor, ptr: Tensor) -> Tensor:
    with without_autocast(qkv), torch.no_grad():
        return pull_back(lambda qkv: _in_batches(qkv, ptr), [qkv.detach()], [grad])[0].contiguous()


_operator.register_fake(lambda qkv, ptr: qkv.new_empty(qkv[:, 0].shape))
_operator_backward.register_fake(lambda grad, qkv, ptr: qkv.new_empty(qkv.shape))
_operator.register_autograd(
    lambda ctx, grad: (_operator_backward(grad, *ctx.saved_tensors), None),
    setup_context=save_inputs,
)


class _SecondDerivatives(torch.autograd.Function):
    """Passes on the fused kernel's result, but goes round its backward pass when that must itself
    be differentiated, which it cannot be."""

    @staticmethod
    def forward(
        ctx: Any, out: Tensor, q: Tensor, k: Tensor, v: Tensor, keep: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(q, k, v, keep)
        return out.view_as(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return grad, None, None, None, None
        *inputs, keep = ctx.saved_tensors

        def plain(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            logits = widen(q) @ widen(k).mT / math.sqrt(q.size(-1))
            logits = logits if keep is None else logits.masked_fill(~keep, -math.inf)
            return logits.softmax(-1).to(v.dtype) @ v

        return None, *pull_back(plain, inputs, [grad]), None
