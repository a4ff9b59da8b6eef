"""PSWE's readout, which pairs each quantile with the reference point of the same rank.

The reference is learned, so every call sorts it.
"""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool import _onnx
from pyg_setpool.ops.backend import choose_backend
from pyg_setpool.ops.gradients import allows_custom_backward, needs_reference, vjp
from pyg_setpool.ops.operators import launcher
from pyg_setpool.ops.sort.cpu import MAX_SET_SIZE
from pyg_setpool.segments import values_are_readable


def sorting_order(matrix: Tensor) -> Tensor:
    """Returns the stable argsort of each row."""
    matrix = matrix.detach()
    if _uses_numba(matrix):
        return torch.from_numpy(launcher("sort", "numba").argsort(matrix)).long()
    return _onnx.argsort(matrix)


def split_readout(weight: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the ``offset`` and ``sorted_weight`` with which PSWE's output for one set is
    ``offset - (sorted_weight * quantiles).sum(1)``."""
    if weight.shape == reference.shape and _uses_numba(weight) and _uses_numba(reference):
        return _SplitOnCpu.apply(weight, reference)
    if allows_custom_backward() and not values_are_readable(reference):
        return _SplitOnGpu.apply(weight, reference)
    return _split_in_torch(weight, reference)


def _split_in_torch(weight: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    return (weight * reference.to(weight.dtype)).sum(1), weight.gather(1, sorting_order(reference))


def _uses_numba(matrix: Tensor) -> bool:
    return (
        values_are_readable(matrix)
        and matrix.dtype == torch.float32
        and matrix.size(1) <= MAX_SET_SIZE
        and choose_backend(matrix.device) == "numba"
    )


class _SplitOnCpu(torch.autograd.Function):
    """Avoids torch's sort and its temporaries, each of which is as large as the reference.

    On the slide workload, PSWE takes 1.3 times as long without ``split``, and 3.5 times as long
    without ``argsort`` too.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
        offset, sorted_weight, ctx.order = launcher("sort", "numba").split(weight, reference)
        ctx.save_for_backward(weight, reference)
        return offset, sorted_weight

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        if needs_reference(*grads):
            return vjp(_split_in_torch, ctx.saved_tensors, grads)
        return launcher("sort", "numba").split_backward(*ctx.saved_tensors, ctx.order, *grads)


class _SplitOnGpu(torch.autograd.Function):
    """Takes fewer launches, and returns the weights with channels last, as the kernels need."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
        order = reference.argsort(stable=True)
        ctx.save_for_backward(weight, reference, order)
        return (weight * reference.to(weight.dtype)).sum(1), weight.T.gather(0, order.T).T

    @staticmethod
    def backward(ctx: Any, grad_offset: Tensor, grad_sorted: Tensor) -> tuple[Tensor, ...]:
        weight, reference, order = ctx.saved_tensors
        if torch.is_grad_enabled():
            return vjp(_split_in_torch, (weight, reference), (grad_offset, grad_sorted))
        grad_weight = grad_offset[:, None] * reference.to(weight.dtype)
        return grad_weight.scatter_add(1, order, grad_sorted), grad_offset[:, None] * weight
