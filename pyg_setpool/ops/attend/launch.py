"""Checks tensors, allocates the result and starts the Numba kernel of the two products."""

import importlib

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from pyg_setpool.ops.native.threads import count_threads, run_tasks
from pyg_setpool.segments import values_are_readable


def can_take(a: Tensor, b: Tensor) -> bool:
    """Not a batch of gradients, for one, nor the tangents of forward-mode differentiation."""
    return (
        a.dtype == b.dtype
        and a.dtype in (torch.float32, torch.float64)
        and values_are_readable(a)
        and values_are_readable(b)
        and forward_ad._current_level < 0
    )


def weighted_sums(weights: Tensor, values: Tensor, ptr: Tensor) -> Tensor:
    (rows, groups, slots), width = weights.shape, values.size(2)
    # Slots before groups in memory, which is how they are read out.
    out = values.new_empty_strided(
        (len(ptr) - 1, groups, slots, width), (slots * groups * width, width, groups * width, 1)
    )
    return _launch(weights, values, (rows, groups, width), out, (groups, slots, width), ptr)


def set_products(x: Tensor, matrices: Tensor, ptr: Tensor) -> Tensor:
    (rows, groups, width), slots = x.shape, matrices.size(2)
    sizes, out = (groups, slots, width), x.new_empty(rows, groups, slots)
    return _launch(x, matrices, (len(ptr) - 1, *sizes), out, sizes, ptr)


def _launch(
    a: Tensor, b: Tensor, shape: tuple[int, ...], out: Tensor, sizes: tuple[int, ...], ptr: Tensor
) -> Tensor:
    """``shape`` is what that of ``b`` must be."""
    bounds = np.ascontiguousarray(ptr.numpy(), np.int64)
    if b.shape != shape or bounds[0] != 0 or bounds[-1] != len(a) or (np.diff(bounds) < 0).any():
        raise ValueError(
            f"Expected an operand {list(shape)} and a ptr that rises from 0 to {len(a)}, got "
            f"{list(b.shape)} and {ptr}. Check ptr and the shapes of the parameters"
        )
    if out.numel() == 0 or a.numel() == 0:
        return out.zero_()
    kernel = importlib.import_module("pyg_setpool.ops.attend.kernels").multiply_sets  # loads Numba
    # One type of array, whatever the layout, so that the kernel compiles once for each dtype.
    starts = [tensor.detach().as_strided((1,), (1,)).numpy() for tensor in (a, b, out)]
    steps = tuple((*tensor.stride(), 0)[:4] for tensor in (a, b, out))
    threads = min(count_threads(a.numel() + b.numel() + out.numel()), len(bounds) - 1)
    inner = bounds.searchsorted(np.arange(1, threads) * len(a) // threads)
    cuts, sums = [0, *inner.tolist(), len(bounds) - 1], b.dim() == 3
    run_tasks(lambda i: kernel(*starts, steps, sizes, bounds, sums, cuts[i], cuts[i + 1]), threads)
    return out
