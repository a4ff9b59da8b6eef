"""Checks tensors, allocates the results and launches the Numba kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_setpool import _compat
from pyg_setpool.ops.cpu.buffers import empty_like
from pyg_setpool.ops.cpu.threads import count_threads, run_tasks
from pyg_setpool.ops.operators import launcher
from pyg_setpool.segments import values_are_readable


def supports(a: Tensor, b: Tensor) -> bool:
    """Returns whether the kernels can read both tensors, unlike batched gradients or tangents."""
    return (
        a.dtype == b.dtype
        and a.dtype in (torch.float32, torch.float64)
        and values_are_readable(a)
        and values_are_readable(b)
        and not _compat.in_forward_mode()
    )


def weighted_sums(weights: Tensor, values: Tensor, ptr: Tensor) -> Tensor:
    (rows, groups, slots), width = weights.shape, values.size(2)
    # In memory, slots come before groups, which is the order that the pools read.
    out = values.new_empty_strided(
        (len(ptr) - 1, groups, slots, width), (slots * groups * width, width, groups * width, 1)
    )
    return _launch(weights, values, (rows, groups, width), out, (groups, slots, width), ptr)


def set_products(x: Tensor, matrices: Tensor, ptr: Tensor) -> Tensor:
    (rows, groups, width), slots = x.shape, matrices.size(2)
    sizes, out = (groups, slots, width), x.new_empty(rows, groups, slots)
    return _launch(x, matrices, (len(ptr) - 1, *sizes), out, sizes, ptr)


def softmax_sums(shares: Tensor, values: Tensor, ptr: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the fields of ``Sums`` as ``[sets, K, *]``. ``ptr`` must have been checked.

    ``values`` is ``[N, D]``. The contiguous logits in ``shares`` ``[N, K]`` are overwritten with
    ``exp(logit - peak)``.
    """
    shape = len(ptr) - 1, shares.size(1)
    sums = (
        values.new_empty(*shape, values.size(1)),
        values.new_empty(shape),
        values.new_empty(shape),
    )
    _start(_kernels().softmax_sums, shares, values, *sums, ptr)
    return sums


def softmax_sums_backward(
    shares: Tensor, values: Tensor, grad_total: Tensor, grad_norm: Tensor, ptr: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the gradients of the shares that ``softmax_sums`` wrote, and of the values."""
    grads = torch.empty_like(shares), empty_like(values)
    _start(_kernels().softmax_sums_backward, shares, values, grad_total, grad_norm, *grads, ptr)
    return grads


def _start(kernel: Any, *tensors: Tensor) -> None:
    """Runs a softmax kernel. The second tensor holds the values, and the last is ``ptr``."""
    arrays = [tensor.contiguous().numpy(force=True) for tensor in tensors]
    _run_on_threads(partial(kernel, *arrays), arrays[-1], arrays[1].size)


def _launch(
    a: Tensor, b: Tensor, shape: tuple[int, ...], out: Tensor, sizes: tuple[int, ...], ptr: Tensor
) -> Tensor:
    """Runs ``multiply_sets``. ``shape`` is the expected shape of ``b``."""
    bounds = np.ascontiguousarray(ptr.numpy(), np.int64)
    if b.shape != shape or bounds[0] != 0 or bounds[-1] != len(a) or (np.diff(bounds) < 0).any():
        raise ValueError(
            f"Expected an operand {list(shape)} and a ptr that rises from 0 to {len(a)}, got "
            f"{list(b.shape)} and {ptr}. Check ptr and the shapes of the parameters"
        )
    if out.numel() == 0 or a.numel() == 0:
        return out.zero_()
    # One type of array, whatever the layout, so that the kernel compiles once for each dtype.
    starts = [tensor.detach().as_strided((1,), (1,)).numpy() for tensor in (a, b, out)]
    steps = tuple((*tensor.stride(), 0)[:4] for tensor in (a, b, out))
    kernel = partial(_kernels().multiply_sets, *starts, steps, sizes, bounds, b.dim() == 3)
    _run_on_threads(kernel, bounds, a.numel() + b.numel() + out.numel())
    return out


def _run_on_threads(kernel: Callable[[int, int], None], bounds: np.ndarray, work: int) -> None:
    """Gives each thread a range of sets, with about the same number of rows."""
    threads = min(count_threads(work), len(bounds) - 1)
    inner = (
        bounds.searchsorted(np.arange(1, threads) * bounds[-1] // threads) if threads > 1 else []
    )
    cuts = [0, *map(int, inner), len(bounds) - 1]
    run_tasks(lambda i: kernel(cuts[i], cuts[i + 1]), threads)


def _kernels() -> Any:
    return launcher("attend", "numba", "kernels")
