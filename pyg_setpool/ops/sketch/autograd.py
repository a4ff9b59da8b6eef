"""Connects the Numba kernels to autograd. Compilers trace the reference instead."""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.cpu.buffers import empty_like
from pyg_setpool.ops.gradients import needs_reference, vjp
from pyg_setpool.ops.sketch import reference
from pyg_setpool.ops.sketch.cpu.launch import launch
from pyg_setpool.ops.sketch.rounding import FORMATS
from pyg_setpool.segments import Segments


class _Sketch(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, z: Tensor, bins: Tensor, ptr: Tensor, num_bins: int
    ) -> tuple[Tensor, Tensor]:
        total = z.new_empty(ptr.size(0) - 1, z.size(1), num_bins)
        count = torch.empty_like(total, dtype=torch.long)
        launch("sketch", (z, bins, ptr), total, count)
        ctx.save_for_backward(bins, ptr)
        ctx.set_materialize_grads(False)  # zeros for the counts would cost as much as the kernel
        return total, count

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        bins, ptr = ctx.saved_tensors
        if grad is None:
            grad_z = None
        elif needs_reference(grad):
            grad_z = grad.reshape(-1)[reference.find_cells(bins, ptr, grad.size(2))]
        else:
            grad_z = empty_like(bins, grad.dtype)
            launch("sketch_backward", (bins, ptr, grad), grad_z)
        return grad_z, None, None, None


class _WeightedSketch(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        z: Tensor,
        weight: Tensor,
        bins: Tensor,
        ptr: Tensor,
        num_bins: int,
        counted: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        total = z.new_empty(ptr.size(0) - 1, z.size(1), num_bins)
        mass = torch.empty_like(total)
        count = ptr.new_empty(*total.shape[:2], num_bins if counted else 0)
        launch("sketch", (z, weight, bins, ptr), total, mass, count, module="weighted")
        ctx.save_for_backward(z, weight, bins, ptr)
        ctx.set_materialize_grads(False)
        if not ctx.needs_input_grad[1]:
            ctx.mark_non_differentiable(mass)
        ctx.shape = total.shape
        return total, mass, count

    @staticmethod
    def backward(
        ctx: Any, grad_total: Tensor | None, grad_mass: Tensor | None, _: None
    ) -> tuple[Tensor | None, ...]:
        z, weight, bins, ptr = inputs = ctx.saved_tensors
        needs_grad_weight, grad_weight = ctx.needs_input_grad[1], None
        grad_total = z.new_zeros(ctx.shape) if grad_total is None else grad_total
        if grad_mass is None:
            grad_mass = z.new_zeros(ctx.shape if needs_grad_weight else (*ctx.shape[:2], 0))
        if needs_reference(grad_total, grad_mass):
            cells = reference.find_cells(bins, ptr, ctx.shape[2])
            total_grads = grad_total.reshape(-1)[cells]
            grad_z = total_grads * weight[:, None]
            if needs_grad_weight:
                grad_weight = (total_grads * z + grad_mass.reshape(-1)[cells]).sum(1)
        else:
            grad_z = z.new_empty(z.shape)
            grad_weight = z.new_empty(z.size(0) if needs_grad_weight else 0)
            inputs = (*inputs, grad_total, grad_mass)
            launch("sketch_backward", inputs, grad_z, grad_weight, module="weighted", axis=0)
        return grad_z, grad_weight if needs_grad_weight else None, None, None, None, None


class _PoolQuantiles(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, total: Tensor, count: Tensor, weight: Tensor) -> Tensor:
        out = total.new_empty(total.shape[:2])
        module = "weighted" if count.is_floating_point() else "kernels"
        launch("pool_quantiles", (total, count, weight), out, module=module)
        ctx.save_for_backward(total, count, weight)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        total, count, weight = ctx.saved_tensors
        if count.is_floating_point():
            return _pool_masses_backward(total, count, weight, grad, ctx.needs_input_grad[1])
        if needs_reference(grad):
            grads = vjp(lambda t, w: reference.pool_quantiles(t, count, w), (total, weight), [grad])
        else:
            grads = total.new_empty(total.shape), weight.new_empty(weight.shape)
            launch("pool_quantiles_backward", (total, count, weight, grad), *grads)
        return grads[0], None, grads[1]


def _pool_masses_backward(
    total: Tensor, mass: Tensor, weight: Tensor, grad: Tensor, needs_grad_weight: bool
) -> tuple[Tensor | None, ...]:
    if needs_reference(grad):
        return vjp(reference.pool_quantiles, (total, mass, weight), [grad])
    grad_total, grad_weight = total.new_empty(total.shape), weight.new_empty(weight.shape)
    grad_mass = mass.new_empty(*mass.shape[:2], mass.size(2) if needs_grad_weight else 0)
    inputs = total, mass, weight, grad
    launch("pool_quantiles_backward", inputs, grad_total, grad_mass, grad_weight, module="weighted")
    return grad_total, grad_mass if needs_grad_weight else None, grad_weight


def fit_bins(
    z: Tensor, segments: Segments, values: Tensor, levels: Tensor
) -> tuple[Tensor, Tensor]:
    integer = FORMATS[z.dtype].integer
    out = z.new_empty(values.shape)
    levels = levels.clone(memory_format=torch.contiguous_format)
    inputs = z.view(integer), segments.ptr, values.view(integer)
    launch("fit_bins", inputs, out.view(integer), levels, module="rounding")
    return out, levels


def find_bins(z: Tensor, segments: Segments, values: Tensor, levels: Tensor) -> Tensor:
    integer, bins = FORMATS[z.dtype].integer, empty_like(z, torch.int32)
    z, values = z.contiguous(), values.contiguous()
    inputs = z.view(integer), z, segments.ptr, values.view(integer), values, levels
    launch("find_bins", inputs, bins, module="rounding")
    return bins


def bin_sets(z: Tensor, segments: Segments, num_bins: int) -> Tensor:
    values = z.new_full((segments.num_sets, z.size(1), num_bins), torch.inf)
    levels = z.new_zeros(segments.num_sets, z.size(1), 2, dtype=torch.int32)
    return find_bins(z, segments, *fit_bins(z, segments, values, levels))


def fixed_bins(z: Tensor, centre: Tensor, gain: Tensor, num_bins: int) -> Tensor:
    bins = empty_like(z, torch.int32)
    inputs = z, centre, gain, bins.new_tensor([num_bins], dtype=torch.long)
    launch("fixed_bins", inputs, bins, module="binning")
    return bins


sketch, weighted_sketch = _Sketch.apply, _WeightedSketch.apply  # both sum in float64


def pool_quantiles(total: Tensor, count: Tensor, weight: Tensor) -> Tensor:
    """Computes ``reference.pool_quantiles`` without materialising the quantiles."""
    if total.shape != count.shape or total.size(1) != weight.size(0) or weight.size(1) == 0:
        raise ValueError(
            f"Expected totals and counts [sets, C, bins] and weights [C, knots], got "
            f"{list(total.shape)}, {list(count.shape)} and {list(weight.shape)}. "
            f"Check the shapes of the parameters"
        )
    return _PoolQuantiles.apply(total, count, weight)
