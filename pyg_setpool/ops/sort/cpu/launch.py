"""Checks tensors, allocates the results and launches the Numba kernels."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_setpool import _compat
from pyg_setpool.ops.cpu.buffers import as_numpy, empty_like
from pyg_setpool.ops.cpu.simd import LANES
from pyg_setpool.ops.cpu.threads import count_threads, run_ranges, run_tasks
from pyg_setpool.ops.precision import compute_dtype
from pyg_setpool.ops.sort.cpu import CPU_INPUT_DTYPES, bands, kernels, pswe, rules, weighted
from pyg_setpool.ops.sort.cpu.plan import Task, make_plan
from pyg_setpool.ops.sort.cpu.ranking import PLANES, plane_rows, rank_address, sort_address
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted.curves import (
    check_operands,
    frequency_backward,
)

_MIN_KNOTS = {rule.value: rule.min_knots for rule in Rule if rule != Rule.FOURIER}


def forward(x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int) -> Tensor:
    values, knots = _operands(x, weight, rule)
    plan, tasks = _plan(values, ptr, order)
    out = np.zeros((plan.item(0), len(knots)), knots.dtype)
    addresses = _addresses(knots.dtype, needs_ranks=False)

    def run(i: int) -> None:
        arguments = _scratch_arguments(tasks[i], knots, 1, 1 + PLANES)
        kernels.forward(values, knots, plan, rule, *arguments, *addresses, out)

    run_tasks(run, len(tasks))
    return torch.from_numpy(out)


def backward(
    grad: Tensor, x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int
) -> tuple[Tensor, Tensor]:
    values, knots = _operands(x, weight, rule)
    plan, tasks = _plan(values, ptr, order)
    upstream, grad_x = _as_gradient(grad, weight, ptr.size(0) - 1), empty_like(x)
    # The threads of a single set have different channels, so they can write to one buffer.
    copies = len(tasks) if len(upstream) > 1 else 1
    target, partials = _array(grad_x), [np.zeros(knots.shape, knots.dtype) for _ in range(copies)]
    addresses = _addresses(knots.dtype)

    def run(i: int) -> None:
        arguments = _scratch_arguments(tasks[i], knots, 2, 2 + PLANES)
        results = (target, partials[i % copies])
        kernels.backward(
            values, knots, plan, rule, *arguments, *addresses, upstream, *results, False
        )

    run_tasks(run, len(tasks))
    return grad_x, _sum_arrays(partials)


def forward_with_jacobian(
    x: Tensor, weight: Tensor, ptr: Tensor, rule: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns ``forward``, its Jacobian for ``x``, and each set's Jacobian for ``weight``."""
    values, knots = _operands(x, weight, rule)
    plan, tasks = _plan(values, ptr, None, one_set_per_bucket=True)
    out = np.zeros((plan.item(0), len(knots)), knots.dtype)
    jacobian_x = empty_like(x)
    jacobian_weight, target = np.zeros((out.size, knots.shape[1]), knots.dtype), jacobian_x.numpy()
    addresses = _addresses(knots.dtype)

    def run(i: int) -> None:
        arguments = _scratch_arguments(tasks[i], knots, 2, 2 + PLANES)
        kernels.backward(
            values, knots, plan, rule, *arguments, *addresses, out, target, jacobian_weight, True
        )

    run_tasks(run, len(tasks))
    return (
        torch.from_numpy(out),
        jacobian_x,
        torch.from_numpy(jacobian_weight.reshape(len(out), *knots.shape)),
    )


def pool_bands(
    x: Tensor, table: Tensor, weight: Tensor | None, ptr: Tensor, order: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Returns the pooled values under ``Rule.EXTREMES``, and the sets' summaries."""
    shape = len(ptr) - 1, -(-len(table) // LANES), bands.summary_lines.py_func(table.size(1) - 2)
    out, summaries = table.new_zeros(shape[0], len(table)), table.new_empty(*shape, LANES)
    _run_bands(x, table, weight, ptr, order, summaries, pooled=out, grad_x=None)
    return out, summaries


def pool_bands_backward(grad: Tensor, *saved: Any) -> tuple[Tensor, Tensor]:
    """Takes the arguments of ``pool_bands`` and its summaries. Returns the two gradients."""
    grad_x = empty_like(saved[0])
    return grad_x, _sum_arrays(_run_bands(*saved, pooled=grad, grad_x=grad_x))


def _run_bands(
    x: Tensor,
    table: Tensor,
    weight: Tensor | None,
    ptr: Tensor,
    order: Tensor | None,
    summaries: Tensor,
    *,
    pooled: Tensor,
    grad_x: Tensor | None,
) -> list[np.ndarray]:
    """Runs either pass. Returns each thread's part of the table's gradient."""
    values, knots = _operands(x, table, Rule.EXTREMES)
    plan, tasks = _plan(values, ptr, order)
    inputs = values, knots, np.empty(0, np.float32) if weight is None else _array(weight), plan
    sorts = _addresses(knots.dtype, needs_ranks=weight is not None)
    results = _array(summaries), _array(pooled), values if grad_x is None else _array(grad_x)
    partials = [np.zeros(knots.shape, np.float32) for _ in tasks]

    def run(i: int) -> None:
        pitch = plane_rows(tasks[i].largest + 1) * LANES
        scratch = np.empty(bands.PLANES * pitch + 4 * knots.shape[1] * LANES, np.float32), pitch
        bands.pool(
            *inputs, *tasks[i][:2], *scratch, *sorts, *results, partials[i], grad_x is not None
        )

    run_tasks(run, len(tasks))
    return partials


def integrate(
    x: Tensor, table: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int
) -> Tensor:
    """Returns the pooled values of weighted sets."""
    out = np.zeros((len(ptr) - 1, len(table)), as_numpy(table).dtype)
    _integrate(x, table, weight, ptr, order, rule, weighted.FORWARD, out, None)
    return torch.from_numpy(out)


def integrate_backward(
    grad: Tensor,
    table: Tensor,
    weight: Tensor,
    x: Tensor,
    ptr: Tensor,
    order: Tensor | None,
    rule: int,
    needs_grad_weight: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the gradients of ``x``, the table and, if they need one, the weights."""
    mode = weighted.WITH_WEIGHTS if needs_grad_weight else weighted.BACKWARD
    upstream, grad_x = _as_gradient(grad, table, len(ptr) - 1), empty_like(x)
    partials = _integrate(x, table, weight, ptr, order, rule, mode, upstream, grad_x)
    grad_table, grad_weight = map(_sum_arrays, zip(*partials, strict=True))
    if rule == Rule.FOURIER:
        grad_table = frequency_backward(grad_table, table)
    return grad_x, grad_table, grad_weight.to(table.dtype)


def _integrate(
    x: Tensor,
    table: Tensor,
    weight: Tensor,
    ptr: Tensor,
    order: Tensor | None,
    rule: int,
    mode: int,
    pooled: np.ndarray,
    grad_x: Tensor | None,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Runs either pass. Returns each thread's part of the gradients of the table and weights."""
    check_operands(x, table, weight, rule, CPU_INPUT_DTYPES)
    values, knots = _array(x), as_numpy(table)
    plan, tasks = _plan(values, ptr, order)
    inputs = values, knots, _array(weight), plan, rule, mode
    results = pooled, values if grad_x is None else _array(grad_x)
    shape, count = (
        (0, 0) if grad_x is None else knots.shape,
        len(x) * (mode == weighted.WITH_WEIGHTS),
    )
    partials = [(np.zeros(shape, knots.dtype), np.zeros(count)) for _ in tasks]

    def run(i: int) -> None:
        # One more row for the value that tops up a set of weight below 1.
        scratch = _planes(tasks[i].largest + 1, weighted.PLANES, knots.dtype)
        curves = np.empty((_slots(tasks[i], knots), 2, 2 * (knots.shape[1] + 1) * LANES))
        weighted.integrate(*inputs, *tasks[i][:2], *scratch, curves, *results, *partials[i])

    run_tasks(run, len(tasks))
    return partials


def sorted_rows(x: Tensor, ptr: Tensor, order: Tensor | None) -> Tensor:
    if x.dtype not in CPU_INPUT_DTYPES or x.dim() != 2:
        raise ValueError(f"Expected float x [N, C], got {x.dtype} {list(x.shape)}")
    values, bounds, out = _array(x), _array(ptr), empty_like(x, torch.long)
    (plan, tasks), target = _plan(values, ptr, order), out.numpy()

    def run(i: int) -> None:
        arguments = _planes(tasks[i].largest, PLANES, np.promote_types(values.dtype, np.float32))
        kernels.sorted_rows(values, bounds, plan, *tasks[i][:2], *arguments, target)

    run_tasks(run, len(tasks))
    return out


def argsort(tensor: Tensor) -> np.ndarray:
    """Returns the stable argsort of each row, in int32."""
    matrix = as_numpy(tensor)
    order = np.empty(matrix.shape, np.int32)

    def run(*rows: int) -> None:
        pswe.argsort(matrix, *_planes(matrix.shape[1], PLANES, matrix.dtype), order, *rows)

    run_ranges(run, len(matrix), matrix.size)
    return order


def split(weight: Tensor, reference: Tensor) -> tuple[Tensor, Tensor, np.ndarray]:
    """``split_readout`` of two matrices of one shape, and the order that it found."""
    inputs = as_numpy(weight), (matrix := as_numpy(reference)), argsort(reference)
    results = np.empty(len(matrix), matrix.dtype), np.empty_like(matrix)
    run_ranges(partial(pswe.split, *inputs, *results), len(matrix), matrix.size)
    return torch.from_numpy(results[0]), torch.from_numpy(results[1]), inputs[2]


def split_backward(weight: Tensor, reference: Tensor, order: np.ndarray, *grads: Tensor) -> tuple:
    inputs = as_numpy(weight), as_numpy(reference), order, *map(_array, grads)
    results = np.empty_like(inputs[0]), np.empty_like(inputs[0])
    run_ranges(partial(pswe.split_backward, *inputs, *results), len(order), order.size)
    return tuple(map(torch.from_numpy, results))


def _planes(rows: int, count: int, dtype: np.dtype) -> tuple[np.ndarray, int, int, int]:
    """Returns scratch space, the pitch of its planes, and the addresses of the two sorts."""
    pitch = plane_rows(rows) * LANES
    return (
        np.empty(count * pitch + 2 * LANES, dtype),
        pitch,
        *_addresses(dtype),
    )


def _addresses(dtype: np.dtype, needs_ranks: bool = True) -> tuple[int, int]:
    """Returns the addresses of the sort and the argsort. Without ranks, float32 needs only one."""
    return sort_address(), rank_address(dtype) if needs_ranks or dtype != np.float32 else 0


def _operands(x: Tensor, weight: Tensor, rule: int) -> tuple[np.ndarray, np.ndarray]:
    shape = weight.shape
    if not (
        x.dtype in CPU_INPUT_DTYPES
        and weight.dtype == compute_dtype(x.dtype)
        and len(shape) == 2
        and x.shape[1:] == shape[:1]
        and shape[1] >= _MIN_KNOTS.get(rule, math.inf)
    ):
        raise ValueError(
            f"Expected x [N, C] and weights [C, knots] of one dtype, got {x.dtype} {list(x.shape)} "
            f"and {weight.dtype} {list(weight.shape)}. Check the shapes of the parameters"
        )
    return _array(x), as_numpy(weight) if isinstance(weight, torch.nn.Parameter) else _array(weight)


def _plan(
    values: np.ndarray, ptr: Tensor, order: Tensor | None, one_set_per_bucket: bool = False
) -> tuple[np.ndarray, list[Task]]:
    rows = np.arange(len(values), dtype=np.int64) if order is None else _array(order)
    if rows.shape != values.shape[:1]:
        raise ValueError(
            f"Expected sets that cover {len(values)} rows, got {len(rows)}. Check them"
        )
    return make_plan(
        _array(ptr), rows, values.shape[1], count_threads(values.size), one_set_per_bucket
    )


def _slots(task: Task, knots: np.ndarray) -> int:
    """Returns how many blocks' knots a thread caches: all if it visits them twice, or else one."""
    blocks = -(-len(knots) // LANES)
    return blocks if task.end - task.begin > blocks else 1


def _scratch_arguments(task: Task, knots: np.ndarray, tables: int, planes: int) -> tuple:
    """Returns a task's range of items, its scratch space, and the ``pitch`` and ``slots`` in it."""
    pitch, slots = plane_rows(task.largest) * LANES, _slots(task, knots)
    lines = tables * slots * knots.shape[1] + 2
    size = rules.taps_size.py_func(pitch, knots.shape[1]) + lines * LANES + planes * pitch
    return task.begin, task.end, np.empty(size, knots.dtype), pitch, slots


def _sum_arrays(partials: Sequence[np.ndarray]) -> Tensor:
    """Adds arrays in torch, since NumPy would warn about infinities."""
    return reduce(Tensor.add_, map(torch.from_numpy, partials))


def _as_gradient(grad: Tensor, table: Tensor, num_sets: int) -> np.ndarray:
    if grad.shape != (num_sets, table.size(0)) or grad.dtype != table.dtype:
        raise ValueError(f"Expected a gradient like the output, got {grad.dtype} {grad.shape}")
    return _array(grad)


def _array(tensor: Tensor) -> np.ndarray:
    """Returns a tensor as a contiguous array. NumPy has no bfloat16, so that becomes uint16."""
    tensor = _compat.in_memory(tensor)
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.view(torch.uint16)
    return tensor.numpy(force=True)
