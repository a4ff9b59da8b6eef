"""Checks tensors, allocates the results and starts the kernels.

On small batches this file costs as much as the kernels, so it prefers NumPy's calls to torch's.
"""

import numpy as np
import torch
from torch import Tensor

from pyg_setpool.ops.native.simd import VECTOR_BYTES
from pyg_setpool.ops.native.threads import run_tasks
from pyg_setpool.ops.sort.cpu import kernels
from pyg_setpool.ops.sort.rules import Rule

_HUGE = 2**22  # bytes
_VALUES_A_THREAD = 100_000  # fewer are sorted in the time that it takes to start a thread


def forward(x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int) -> Tensor:
    inputs, threads = _prepare(x, weight, ptr, order, rule)
    out = np.zeros((ptr.size(0) - 1, x.size(1)), inputs[0].dtype)
    run_tasks(lambda i: kernels.forward(*inputs, i, threads, out), threads)
    return torch.from_numpy(out)


def backward(
    grad: Tensor, x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int
) -> tuple[Tensor, Tensor]:
    inputs, threads = _prepare(x, weight, ptr, order, rule)
    upstream = _array(grad)
    if grad.shape != (ptr.size(0) - 1, x.size(1)) or grad.dtype != x.dtype:
        raise ValueError(f"Expected a gradient like the output, got {grad.dtype} {grad.shape}")
    grad_x = _empty_like(x)
    target = grad_x.numpy()
    shares = np.zeros((threads, *inputs[1].shape), upstream.dtype)
    run_tasks(lambda i: kernels.backward(*inputs, i, threads, upstream, target, shares[i]), threads)
    grad_weight = shares[0] if threads == 1 else shares.sum(0)
    return grad_x, torch.from_numpy(grad_weight)


def _prepare(
    x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int
) -> tuple[tuple, int]:
    """The kernels' common arguments, and a thread count. The kernels check the sets' values."""
    values, knots, bounds = _array(x), _array(weight), _array(ptr)
    rows = np.arange(len(values), dtype=np.int64) if order is None else _array(order)
    if not (
        x.dtype == weight.dtype
        and x.dtype in (torch.float32, torch.float64)
        and values.ndim == knots.ndim == 2
        and values.shape[1] == len(knots)
        and knots.shape[1] >= (2 if rule == Rule.FSPOOL else 1)
        and rows.shape == values.shape[:1]
    ):
        raise ValueError(
            f"Expected x [N, C] and weights [C, knots] of one dtype, got {x.dtype} {list(x.shape)} "
            f"and {weight.dtype} {list(weight.shape)}. Check the shapes of the parameters"
        )
    threads = max(min(torch.get_num_threads(), values.size // _VALUES_A_THREAD), 1)
    return (values, knots, bounds, rows, rule), threads


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy(force=True)


def _empty_like(x: Tensor) -> Tensor:
    if x.nbytes < _HUGE:
        return x.new_empty(x.shape)
    # NumPy, unlike torch, asks for huge pages, which fault in far faster. It aligns less well.
    spare = np.empty(x.nbytes + VECTOR_BYTES, np.uint8)
    aligned = spare[-spare.ctypes.data % VECTOR_BYTES :][: x.nbytes]
    return torch.frombuffer(aligned, dtype=x.dtype).view(x.shape).detach()
