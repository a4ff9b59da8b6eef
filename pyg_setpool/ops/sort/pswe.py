"""PSWE's readout, which pairs each quantile with the reference point of the same rank.

The reference learns, so training sorts it on every call. Without gradients the last result is kept,
with the bytes that it came from. Comparing those notices any change, also one through ``.data``.
"""

import ctypes
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_setpool import _compat, _onnx
from pyg_setpool.ops.backend import choose_backend
from pyg_setpool.ops.cpu.buffers import as_numpy
from pyg_setpool.ops.gradients import allows_custom_backward, vjp
from pyg_setpool.ops.operators import launcher, quick_apply
from pyg_setpool.segments import values_are_readable

_CPU = torch.device("cpu")
_LONGEST_ROW = 2**27  # that the kernel takes
# Kept readouts lie outside the modules, so that they are neither copied nor pickled. A weak
# reference would make torch refuse to swap the parameter, so their number is bounded instead.
_KEPT: dict[int, tuple] = {}
_MOST_KEPT, _MOST_ENTRIES = 32, 2**16  # each takes three times its reference: 25 MB at the most


def sorting_order(matrix: Tensor) -> Tensor | None:
    """The stable argsort of each row, or None if the rows are known to be in order already."""
    matrix = matrix.detach()
    if _is_readable(matrix):
        if _is_in_order(as_numpy(matrix)):
            return None
        if _takes_kernel(matrix):
            return torch.from_numpy(_cpu().argsort(as_numpy(matrix))).long()
    return _onnx.argsort(matrix)


def split_readout(weight: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """The output is an offset less a weighted sum of the quantiles. Gives both factors.

    They may be shared with later calls, so they must not be written to.
    """
    if not (
        _is_readable(weight)
        and _is_readable(reference)
        and (shape := weight.shape) == reference.shape
        and _takes_kernel(reference)
        and not _compat.in_forward_mode()
    ):
        if values_are_readable(reference) or not allows_custom_backward():
            return _plain(weight, reference)
        return _split_on_device(weight, reference)
    if torch.is_grad_enabled() or shape.numel() > _MOST_ENTRIES:
        return _compute(weight, reference)

    source = shape, _bytes_of(weight), _bytes_of(reference)
    if (saved := _KEPT.get(id(reference))) is None or saved[0] != source:
        if len(_KEPT) >= _MOST_KEPT:
            _KEPT.clear()
        with torch.inference_mode(False), torch.no_grad():
            saved = source, tuple(part.clone() for part in _compute(weight, reference))
        _KEPT[id(reference)] = saved
    return saved[1]


def _bytes_of(matrix: Tensor) -> bytes:
    held = matrix.contiguous()
    return ctypes.string_at(held.data_ptr(), held.nbytes)


def _compute(weight: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    if _is_in_order(as_numpy(reference)):
        return (weight * reference).sum(1), weight
    return _split(weight, reference)


def _plain(weight: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    offset, order = (weight * reference.to(weight.dtype)).sum(1), sorting_order(reference)
    return offset, weight if order is None else weight.gather(1, order)


def _is_readable(matrix: Tensor) -> bool:
    return values_are_readable(matrix) and matrix.dtype == torch.float32


def _is_in_order(values: np.ndarray) -> bool:
    """A trained matrix mostly gives itself away in its first row."""
    if len(values) > 0 and np.count_nonzero(values[0, 1:] < values[0, :-1]):
        return False
    return not np.count_nonzero(values[:, 1:] < values[:, :-1])


def _takes_kernel(matrix: Tensor) -> bool:
    return matrix.size(1) <= _LONGEST_ROW and choose_backend(_CPU) == "numba"


def _cpu() -> Any:
    return launcher("sort", "numba")


class _Split(torch.autograd.Function):
    """``_plain`` without its temporaries, each of which is as large as the reference."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
        offset, ordered, ctx.order = _cpu().split(weight, reference)
        ctx.save_for_backward(weight, reference)
        return offset, ordered

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        if torch.is_grad_enabled() or not all(map(values_are_readable, grads)):
            return vjp(_plain, ctx.saved_tensors, grads)
        return _cpu().pull_split(*ctx.saved_tensors, ctx.order, *grads)


class _SplitOnDevice(torch.autograd.Function):
    """``_plain`` in fewer launches. The sorted weights lie channels last, as kernels take them."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
        order = reference.argsort(stable=True)
        ctx.save_for_backward(weight, reference, order)
        return (weight * reference.to(weight.dtype)).sum(1), weight.T.gather(0, order.T).T

    @staticmethod
    def backward(ctx: Any, grad_offset: Tensor, grad_sorted: Tensor) -> tuple[Tensor, ...]:
        weight, reference, order = ctx.saved_tensors
        if torch.is_grad_enabled():
            return vjp(_plain, (weight, reference), (grad_offset, grad_sorted))
        by_offset = grad_offset[:, None] * reference.to(weight.dtype)
        return by_offset.scatter_add(1, order, grad_sorted), grad_offset[:, None] * weight


_split, _split_on_device = quick_apply(_Split), quick_apply(_SplitOnDevice)
