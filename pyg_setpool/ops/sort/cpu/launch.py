"""Checks tensors, allocates buffers and starts the kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_setpool.ops.native.simd import VECTOR_BYTES
from pyg_setpool.ops.native.threads import run_tasks
from pyg_setpool.ops.sort.cpu import kernels
from pyg_setpool.ops.sort.cpu.plan import longest_set, make_plan
from pyg_setpool.ops.sort.rules import Rule

_LONGEST_SET = 2**28  # the backward kernel numbers a set's rows times 16 lanes in 32 bits


def forward(x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int) -> Tensor:
    work = _Work(x, weight, ptr, order, rule)
    out = x.new_zeros(ptr.size(0) - 1, x.size(1))
    target = _array(out)
    work.run(kernels.forward, kernels.FORWARD_PLANES, lambda _: (target,))
    return out


def backward(
    grad: Tensor, x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int
) -> tuple[Tensor, Tensor]:
    work = _Work(x, weight, ptr, order, rule)
    if grad.shape != (ptr.size(0) - 1, x.size(1)) or grad.dtype != x.dtype:
        raise ValueError(f"Expected a gradient like the output, got {grad.dtype} {grad.shape}")
    grad_x = x.new_empty(x.shape)
    grad_weights = x.new_zeros(len(work.shares), *weight.shape)  # one a thread
    source, target, targets = _array(grad), _array(grad_x), _array(grad_weights)
    work.run(kernels.backward, kernels.BACKWARD_PLANES, lambda i: (source, target, targets[i]))
    return grad_x, grad_weights[0] if len(work.shares) == 1 else grad_weights.sum(0)


class _Work:
    """One call's inputs and plan. The kernels trust it, so it checks all that they rely on."""

    def __init__(self, x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int):
        self.x, self.weight, self.rule = _array(x), _array(weight), rule
        bounds = _array(ptr.long())
        rows = np.arange(x.size(0)) if order is None else _array(order.long())
        if not (
            x.dtype == weight.dtype
            and x.dtype in (torch.float32, torch.float64)
            and x.dim() == weight.dim() == 2
            and x.size(1) == weight.size(1)
            and weight.size(0) >= (2 if Rule(rule) == Rule.FSPOOL else 1)
            and len(rows) == x.size(0)
            and (longest := longest_set(bounds, rows)) >= 0
        ):
            raise ValueError(
                f"The sets, x ({x.dtype} {list(x.shape)}) and the weights ({weight.dtype} "
                f"{list(weight.shape)}) do not fit together. Check 'index', 'ptr' and the parameters"
            )
        if longest > _LONGEST_SET:
            raise ValueError(
                f"The Numba kernel sorts sets of up to {_LONGEST_SET} elements, got {longest}. "
                f'Call the operator under use_backend("torch")'
            )
        self.lanes = VECTOR_BYTES // self.x.itemsize
        blocks = -(-x.size(1) // self.lanes)
        by_size, runs, self.shares = make_plan(bounds, longest, blocks, torch.get_num_threads())
        self.sets = bounds, rows, by_size, runs

    def run(self, kernel: Any, planes: int, outputs: Callable[[int], tuple]) -> None:
        def task(i: int) -> None:
            share = self.shares[i]
            scratch = self._scratch(planes, int(share[2]))
            kernel(self.x, self.weight, self.rule, self.sets, share, scratch, *outputs(i))

        run_tasks(task, len(self.shares))

    def _scratch(self, planes: int, rows: int) -> tuple[np.ndarray, ...]:
        knots, dtype = len(self.weight), self.x.dtype
        return (
            _aligned(planes * rows * self.lanes, dtype),
            np.empty(knots, np.int64),
            np.empty(knots + 1, np.int64),
            np.empty(2 * (rows + knots), dtype),
            _aligned(rows * self.lanes, np.dtype(np.uint32)),
        )


def _aligned(count: int, dtype: np.dtype) -> np.ndarray:
    """An empty array whose vectors never straddle a cache line."""
    spare = np.empty(count + VECTOR_BYTES // dtype.itemsize, dtype)
    return spare[-spare.ctypes.data % VECTOR_BYTES // dtype.itemsize :]


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy(force=True)
