"""Keeps sums accurate."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from pyg_setpool import _onnx
from pyg_setpool.segments import Segments, is_plain

_TILE_BITS = 8
# The inputs that the CPU's sort kernels read as they are.
COMPUTED_IN = {
    torch.bfloat16: torch.float32,
    torch.float32: torch.float32,
    torch.float64: torch.float64,
}


def widen(x: Tensor) -> Tensor:
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def computing_with(parameter: Tensor, x: Tensor) -> Tensor:
    """``parameter`` in the dtype of ``widen(x)``."""
    dtype = COMPUTED_IN.get(x.dtype, torch.float32)
    return parameter if parameter.dtype == dtype else parameter.to(dtype)


def magnitude(x: Tensor) -> Tensor:
    """``abs``, but with a slope of 1 at 0, so that a parameter can leave it."""
    return torch.where(x < 0, -x, x)


def nan_where(condition: Tensor, x: Tensor) -> Tensor:
    """Without a literal NaN, which torch 2.8 cannot save in an exported program."""
    return torch.where(condition, x.new_zeros(()) / 0, x)


def autocast_is_on(x: Tensor) -> bool:
    if x.is_cpu:  # a short cut, for the sake of small calls
        return torch.is_autocast_enabled("cpu")
    device = x.device.type
    return _has_autocast(device) and torch.is_autocast_enabled(device)


@torch.compiler.assume_constant_result  # torch 2.10 cannot compile the call
def _has_autocast(device: str) -> bool:
    return torch.amp.is_autocast_available(device)


def without_autocast(x: Tensor) -> AbstractContextManager:
    return torch.autocast(x.device.type, enabled=False) if autocast_is_on(x) else nullcontext()


def takes_tf32(dtype: torch.dtype) -> bool:
    """Whether torch's matrix products on CUDA do. Its older switches also set this one."""
    matmul = torch.backends.cuda.matmul
    if not hasattr(matmul, "fp32_precision"):  # torch 2.8
        return dtype == torch.float32 and matmul.allow_tf32
    return dtype == torch.float32 and matmul.fp32_precision == "tf32"


def sum_sets(x: Tensor, index: Tensor, num_sets: int) -> Tensor:
    """Adds up rows that are grouped by set.

    It takes two stages, since a running float32 sum drifts by 1e-4 over a million terms.
    """
    if num_sets == 0:  # and so there are no rows
        return x.clone()
    # No two sets share a tile. Given a division for the shift, torch 2.14's compiler splits the
    # loop over the rows and loses those after the last whole tile.
    row = torch.arange(x.size(0), device=x.device)
    tile = index + (row // 2**_TILE_BITS if _onnx.exporting() else row >> _TILE_BITS)
    num_tiles = num_sets + x.size(0) // 2**_TILE_BITS + 1  # a size of 1 is special to compilers
    parts = _onnx.add_rows(x.new_zeros(num_tiles, *x.shape[1:]), tile, x)
    owner = index.new_zeros(num_tiles).scatter(0, tile, index)
    return _onnx.add_rows(x.new_zeros(num_sets, *x.shape[1:]), owner, parts)


def mass_of(segments: Segments) -> Tensor:
    """Each set's total weight, or without weights its size as an integer: ``[sets]``."""
    if segments.weight is None:
        return segments.sizes
    weight = segments.group(segments.weight)
    if is_plain(weight) and (weight.is_cpu or weight.is_cuda) and segments.num_sets > 0:
        return _Mass.apply(weight, segments.ptr)
    return sum_sets(weight, segments.locate(weight.size(0))[0], segments.num_sets)


class _Mass(torch.autograd.Function):
    """``segment_reduce`` uses no atomics, but by itself does not differentiate twice."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, ptr: Tensor) -> Tensor:
        ctx.save_for_backward(ptr)
        ctx.ptr, ctx.num_rows = ptr, weight.size(0)
        return _Mass.jvp(ctx, weight)

    @staticmethod
    def jvp(ctx: Any, weight: Tensor, *_: None) -> Tensor:
        return torch.segment_reduce(weight.double(), "sum", offsets=ctx.ptr, unsafe=True).to(weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        index = Segments(ctx.saved_tensors[0], None).locate(ctx.num_rows)[0]
        return grad.index_select(0, index), None
