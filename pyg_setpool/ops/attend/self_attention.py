"""Self-attention within each set.

Sets whose sizes are within a factor of sqrt(2) are padded into one batch. So there are few batches
however many sets there are, and padding at most doubles the work. The batches' shapes depend on the
set sizes, so this synchronises with the device once, and compilers see it as one operator.

cuDNN's attention builds a plan for each new shape, and never frees it. Where torch may choose
cuDNN, the batches are rounded up to a few lengths and numbers of sets.
`torch.backends.cuda.enable_cudnn_sdp(False)` turns that off.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool import _compat, _onnx
from pyg_setpool.ops.gradients import save_inputs, vjp
from pyg_setpool.ops.operators import CUDAGRAPH_UNSAFE
from pyg_setpool.ops.precision import upcast, without_autocast
from pyg_setpool.segments import Segments, to_device_async

_MAX_SETS = 2**16 - 1  # per batch, since CUDA's attention makes this a dimension of its grid
_SHORTEST, _LONG = 8, 128  # rounded lengths are powers of two between these, and finer beyond
_MAX_PADDING_PAIRS = 2**22  # query-key pairs in the sets that pad a batch


def attend_within(qkv: Tensor, segments: Segments) -> Tensor:
    """Maps ``qkv`` ``[N, 3, heads, D]``, grouped by set, to its attention ``[N, heads, D]``."""
    _onnx.refuse("SAB, whose batches follow the set sizes,", "Use ISAB")
    if torch.compiler.is_compiling() or _compat.is_fake(qkv) or qkv.is_meta:
        return torch.ops.pyg_setpool.attend_within(qkv, segments.ptr)
    return _in_batches(qkv, segments.ptr)


def _in_batches(qkv: Tensor, ptr: Tensor) -> Tensor:
    if qkv.size(0) == 0:
        return qkv[:, 2].clone()
    ptr = ptr.cpu()
    sizes = ptr.diff()

    # Padding repeats the last row of its own set, so that another set's NaN cannot leak in.
    grids, masks, valid_masks = [], [], []
    for members, count, length in (_rounded_batches if _may_use_cudnn(qkv) else _tight_batches)(
        sizes
    ):
        position, padding = torch.arange(length, device="cpu"), count - members.size(0)
        valid = mask = position < sizes[members, None]
        if padding:  # copies of the last set, whose results are dropped
            members = torch.cat([members, members[-1:].expand(padding)])
            mask, valid = position < sizes[members, None], F.pad(valid, (0, 0, 0, padding))
        grids.append(torch.minimum(ptr[members, None] + position, ptr[members + 1, None] - 1))
        masks.append(mask)
        valid_masks.append(valid)
    rows, valid = (torch.cat([t.flatten() for t in parts]) for parts in (grids, valid_masks))
    back = valid.nonzero()[:, 0][rows[valid].argsort()]

    outs = []
    batches = qkv.index_select(0, to_device_async(rows, qkv)).split(
        [mask.numel() for mask in masks]
    )
    for batch, mask in zip(batches, masks, strict=True):
        q, k, v = batch.unflatten(0, mask.shape).permute(2, 0, 3, 1, 4)  # [sets, heads, length, D]
        keep = None if mask.all() else to_device_async(mask[:, None, None], qkv)
        out = F.scaled_dot_product_attention(q, k, v, keep)
        if out.requires_grad and not _compat.transforms_active():
            out = _SecondDerivatives.apply(out, q, k, v, keep)
        outs.append(out.transpose(1, 2).flatten(0, 1))
    return torch.cat(outs).index_select(0, to_device_async(back, qkv))


def _may_use_cudnn(qkv: Tensor) -> bool:
    """Returns whether torch may choose cuDNN, which it tries first on Hopper and Blackwell."""
    return (
        qkv.is_cuda
        and qkv.dtype in (torch.float16, torch.bfloat16)
        and qkv.size(-1) % 8 == 0
        and torch.backends.cuda.cudnn_sdp_enabled()
        and torch.cuda.get_device_capability(qkv.device) >= (9, 0)
    )


def _tight_batches(sizes: Tensor) -> Iterator[tuple[Tensor, int, int]]:
    """Yields each batch's sets, and the number of sets and length that it is padded to."""
    sets = sizes.nonzero()[:, 0]
    bucket = (2 * sizes[sets].double().log2()).ceil()
    for members in (part for b in bucket.unique() for part in sets[bucket == b].split(_MAX_SETS)):
        yield members, members.size(0), int(sizes[members].max())


def _rounded_batches(sizes: Tensor) -> Iterator[tuple[Tensor, int, int]]:
    """Like ``_tight_batches``, with 1, 2, 4 ... sets of length 8, 16 ... 128, 192, 256, 384 ..."""
    sets = sizes.nonzero()[:, 0]
    lengths = 2 ** sizes[sets].clamp(min=_SHORTEST).double().log2().ceil().long()
    between = lengths // 4 * 3
    lengths = between.where((between > _LONG) & (between >= sizes[sets]), lengths)
    for length in lengths.unique().tolist():
        members = sets[lengths == length]
        while (left := members.size(0)) > 0:
            count = 1 << (left - 1).bit_length()
            while count > _MAX_SETS or (count - left) * length**2 > _MAX_PADDING_PAIRS:
                count //= 2
            yield members[:count], count, length
            members = members[count:]


@torch.library.custom_op("pyg_setpool::attend_within", mutates_args=(), tags=CUDAGRAPH_UNSAFE)
def _operator(qkv: Tensor, ptr: Tensor) -> Tensor:
    with without_autocast(qkv):
        return _in_batches(qkv.detach(), ptr)


@torch.library.custom_op(
    "pyg_setpool::attend_within_backward", mutates_args=(), tags=CUDAGRAPH_UNSAFE
)
def _operator_backward(grad: Tensor, qkv: Tensor, ptr: Tensor) -> Tensor:
    with without_autocast(qkv), torch.no_grad():
        return vjp(lambda qkv: _in_batches(qkv, ptr), [qkv.detach()], [grad])[0].contiguous()


_operator.register_fake(lambda qkv, ptr: qkv.new_empty(qkv[:, 0].shape))
_operator_backward.register_fake(lambda grad, qkv, ptr: qkv.new_empty(qkv.shape))
_operator.register_autograd(
    lambda ctx, grad: (_operator_backward(grad, *ctx.saved_tensors), None),
    setup_context=save_inputs,
)


class _SecondDerivatives(torch.autograd.Function):
    """Makes the fused kernel's result twice differentiable.

    The fused backward pass has no derivative, so ``create_graph=True`` uses plain torch instead.
    """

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
            logits = upcast(q) @ upcast(k).mT / math.sqrt(q.size(-1))
            logits = logits if keep is None else logits.masked_fill(~keep, -math.inf)
            return logits.softmax(-1).to(v.dtype) @ v

        return None, *vjp(plain, inputs, [grad]), None
