"""Dtypes, autocast and numerically careful helpers."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from pyg_setpool import _onnx
from pyg_setpool.segments import Segments, is_plain

_TILE_BITS = 8


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """Returns the dtype in which inputs of ``dtype`` are pooled."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def upcast(x: Tensor) -> Tensor:
    """Converts half precision to float32, and returns float32 and float64 unchanged."""
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def to_compute_dtype(parameter: Tensor, x: Tensor) -> Tensor:
    """Returns ``parameter`` in the dtype of ``upcast(x)``."""
    return parameter.to(compute_dtype(x.dtype))


def as_divisor(mass: Tensor) -> Tensor:
    """Replaces 0 by 1 in counts or total weights, so that an empty set or bin can be divided by."""
    return mass.masked_fill(mass == 0, 1) if mass.is_floating_point() else mass.clamp(min=1)


def magnitude(x: Tensor) -> Tensor:
    """Like ``abs``, but with a gradient of 1 at 0, so that a parameter does not get stuck there."""
    return torch.where(x < 0, -x, x)


def nan_where(condition: Tensor, x: Tensor) -> Tensor:
    """Returns ``x`` with NaN where ``condition`` holds. torch 2.8 cannot export a literal NaN."""
    return torch.where(condition, x.new_zeros(()) / 0, x)


def autocast_is_on(x: Tensor) -> bool:
    device = x.device.type
    return _has_autocast(device) and torch.is_autocast_enabled(device)


@torch.compiler.assume_constant_result  # torch 2.10 cannot compile the call
def _has_autocast(device: str) -> bool:
    return torch.amp.is_autocast_available(device)


def without_autocast(x: Tensor) -> AbstractContextManager:
    return torch.autocast(x.device.type, enabled=False) if autocast_is_on(x) else nullcontext()


def uses_tf32(dtype: torch.dtype) -> bool:
    """Returns whether matrix products on CUDA use TF32. torch's older flags also set this one."""
    matmul = torch.backends.cuda.matmul
    if not hasattr(matmul, "fp32_precision"):  # torch 2.8
        return dtype == torch.float32 and matmul.allow_tf32
    return dtype == torch.float32 and matmul.fp32_precision == "tf32"


def sum_sets(x: Tensor, index: Tensor, num_sets: int) -> Tensor:
    """Returns the sum of each set's rows. ``x`` must be grouped by set.

    It sums tiles first and then sets, since a running float32 sum drifts by 1e-4 over a million
    terms.
    """
    if num_sets == 0:  # and so there are no rows
        return x.clone()
    # No two sets share a tile. With a division in place of the shift, torch 2.14's compiler splits
    # the loop over the rows and loses those after the last whole tile.
    row = torch.arange(x.size(0), device=x.device)
    tile = index + (row // 2**_TILE_BITS if _onnx.exporting() else row >> _TILE_BITS)
    num_tiles = num_sets + x.size(0) // 2**_TILE_BITS + 1  # a size of 1 is special to compilers
    tile_sums = _onnx.add_rows(x.new_zeros(num_tiles, *x.shape[1:]), tile, x)
    owner = index.new_zeros(num_tiles).scatter(0, tile, index)
    return _onnx.add_rows(x.new_zeros(num_sets, *x.shape[1:]), owner, tile_sums)


def total_weight(segments: Segments) -> Tensor:
    """Returns each set's total weight, or without weights its size as an integer: ``[sets]``."""
    if segments.weight is None:
        return segments.sizes
    weight = segments.group(segments.weight)
    if is_plain(weight) and (weight.is_cpu or weight.is_cuda) and segments.num_sets > 0:
        return _Mass.apply(weight, segments.ptr)
    return sum_sets(weight, segments.index_and_position(weight.size(0))[0], segments.num_sets)


class _Mass(torch.autograd.Function):
    """Makes ``segment_reduce``, which uses no atomics, twice differentiable."""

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
        index = Segments(ctx.saved_tensors[0], None).index_and_position(ctx.num_rows)[0]
        return grad.index_select(0, index), None
