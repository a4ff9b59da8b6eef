"""Joins the Numba kernels to autograd. Only eager calls get here; compilers see the reference."""

import importlib
from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.gradients import pull_back
from pyg_setpool.ops.native.threads import count_threads, run_tasks
from pyg_setpool.ops.sketch import reference
from pyg_setpool.segments import Segments, values_are_readable


def _launch(name: str, inputs: tuple[Tensor, ...], *outputs: Tensor) -> None:
    """Shares the channels, which are the second axis of the first input, among the threads."""
    kernel = getattr(importlib.import_module("pyg_setpool.ops.sketch.kernels"), name)  # loads Numba
    arrays = [tensor.detach().contiguous().numpy() for tensor in (*inputs, *outputs)]
    channels = inputs[0].size(1)
    threads = min(count_threads(max(array.size for array in arrays)), channels)
    cuts = [channels * i // threads for i in range(threads + 1)]
    run_tasks(lambda i: kernel(*arrays, cuts[i], cuts[i + 1]), threads)


def _needs_reference(grad: Tensor) -> bool:
    """Only the reference differentiates twice, or takes a batch of gradients."""
    return torch.is_grad_enabled() or not values_are_readable(grad)


class _Sketch(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, z: Tensor, ptr: Tensor, centre: Tensor, gain: Tensor, num_bins: int
    ) -> tuple[Tensor, Tensor]:
        total = z.new_empty(ptr.size(0) - 1, z.size(1), num_bins)
        count = torch.empty_like(total, dtype=torch.long)
        _launch("sketch", (z, ptr, centre, gain), total, count)
        ctx.save_for_backward(z, ptr, centre, gain)
        ctx.set_materialize_grads(False)  # zeros for the counts would cost as much as the kernel
        return total, count

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        z, ptr, centre, gain = ctx.saved_tensors
        if grad is None:
            grad_z = None
        elif _needs_reference(grad):
            cells = reference.find_cells(z, Segments(ptr, None), centre, gain, grad.size(2))
            grad_z = grad.reshape(-1)[cells]
        else:
            grad_z = z.new_empty(z.shape)
            _launch("sketch_backward", (z, ptr, centre, gain, grad), grad_z)
        return grad_z, None, None, None, None


class _Weigh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, total: Tensor, count: Tensor, weight: Tensor) -> Tensor:
        out = total.new_empty(total.shape[:2])
        _launch("weigh", (total, count, weight), out)
        ctx.save_for_backward(total, count, weight)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        total, count, weight = ctx.saved_tensors
        if _needs_reference(grad):
            grads = pull_back(lambda t, w: reference.weigh(t, count, w), (total, weight), [grad])
        else:
            grads = total.new_empty(total.shape), weight.new_empty(weight.shape)
            _launch("weigh_backward", (total, count, weight, grad), *grads)
        return grads[0], None, grads[1]


def sketch(
    z: Tensor, segments: Segments, centre: Tensor, gain: Tensor, num_bins: int
) -> tuple[Tensor, Tensor]:
    """``reference.sketch``, with sums in float64. Backward finds the bins again."""
    if not centre.shape == gain.shape == z.shape[1:]:
        raise ValueError(
            f"Expected a centre and a scale for each of {z.size(1)} slices, got shapes "
            f"{list(centre.shape)} and {list(gain.shape)}. Set them with calibrate()"
        )
    return _Sketch.apply(z, segments.ptr, centre, gain, num_bins)


def weigh(total: Tensor, count: Tensor, weight: Tensor) -> Tensor:
    """``reference.weigh``, without building the quantiles."""
    if total.shape != count.shape or total.size(1) != weight.size(0) or weight.size(1) == 0:
        raise ValueError(
            f"Expected totals and counts [sets, C, bins] and weights [C, knots], got "
            f"{list(total.shape)}, {list(count.shape)} and {list(weight.shape)}. "
            f"Check the shapes of the parameters"
        )
    return _Weigh.apply(total, count, weight)
