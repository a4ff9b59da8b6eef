"""Checks tensors, allocates the results and starts the kernels.

On small batches this file costs as much as the kernels, so it prefers NumPy's calls to torch's.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
import torch
from torch import Tensor

from pyg_setpool.ops.native.buffers import FRESH_BYTES, borrow, empty_like
from pyg_setpool.ops.native.simd import LANES
from pyg_setpool.ops.native.threads import count_threads, run_tasks
from pyg_setpool.ops.precision import COMPUTED_IN
from pyg_setpool.ops.sort.cpu import kernels, readout, taps, weighted
from pyg_setpool.ops.sort.cpu.plan import Share, make_plan
from pyg_setpool.ops.sort.cpu.ranking import PLANES, plane_rows, ranker, sorter
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted.curves import (
    check_operands,
    curves_of,
    pull_curves,
    pull_frequency,
)

_LEAST_KNOTS = {rule.value: rule.least_knots for rule in Rule if rule != Rule.FOURIER}


def forward(x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int) -> Tensor:
    values, knots = _operands(x, weight, rule)
    plan, shares = _plan(values, ptr, order)
    out = np.zeros((plan.item(0), len(knots)), knots.dtype)
    sort, rank = sorter(), ranker(knots.dtype) if knots.itemsize == 8 else 0

    def task(i: int) -> None:
        room = _room(shares[i], knots, 1, 1 + (PLANES if rank else 1))
        kernels.forward(values, knots, plan, rule, *room, sort, rank, out)

    run_tasks(task, len(shares))
    return torch.from_numpy(out)


def backward(
    grad: Tensor, x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int
) -> tuple[Tensor, Tensor]:
    values, knots = _operands(x, weight, rule)
    plan, shares = _plan(values, ptr, order)
    upstream, grad_x = _as_gradient(grad, weight, ptr.size(0) - 1), _gradient_like(x, ptr, shares)
    # The threads of a single set have different channels, so they can write to one buffer.
    copies = len(shares) if len(upstream) > 1 else 1
    target, parts = _array(grad_x), [np.zeros(knots.shape, knots.dtype) for _ in range(copies)]
    sorters = sorter(), ranker(knots.dtype)

    def task(i: int) -> None:
        room, results = _room(shares[i], knots, 2, 2 + PLANES), (target, parts[i % copies])
        kernels.backward(values, knots, plan, rule, *room, *sorters, upstream, *results, False)

    run_tasks(task, len(shares))
    return grad_x, _added_up(parts)


def both(x: Tensor, weight: Tensor, ptr: Tensor, rule: int) -> tuple[Tensor, Tensor, Tensor]:
    """``forward``, and its derivatives: by ``x``, and for each set by ``weight``."""
    values, knots = _operands(x, weight, rule)
    plan, shares = _plan(values, ptr, None, alone=True)
    out, by_x = np.zeros((plan.item(0), len(knots)), knots.dtype), _gradient_like(x, ptr, shares)
    by_weight, target = np.zeros((out.size, knots.shape[1]), knots.dtype), by_x.numpy()
    sorters = sorter(), ranker(knots.dtype)

    def task(i: int) -> None:
        room = _room(shares[i], knots, 2, 2 + PLANES)
        kernels.backward(values, knots, plan, rule, *room, *sorters, out, target, by_weight, True)

    run_tasks(task, len(shares))
    return torch.from_numpy(out), by_x, torch.from_numpy(by_weight.reshape(len(out), *knots.shape))


def _gradient_like(x: Tensor, ptr: Tensor, shares: list[Share]) -> Tensor:
    gradient = empty_like(x)
    if ptr.size(0) <= len(shares) and x.nbytes >= FRESH_BYTES:
        # Threads that split a set's channels would all wait for the same fresh pages, unless
        # torch's threads have touched them, each its own.
        gradient.zero_()
    return gradient


def integrate(
    x: Tensor, table: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int
) -> Tensor:
    inputs, shares = _prepare_weighted(x, table, weight, ptr, order, rule)
    values, curves, ends, weights = inputs[:4]
    out = np.zeros((len(ptr) - 1, values.shape[1]), weights.dtype)
    unused = values, curves, ends, ends.ravel()  # of the types that the gradients have
    run_tasks(lambda i: _integrate(inputs, weighted.FORWARD, shares[i], out, *unused), len(shares))
    return torch.from_numpy(out)


def integrate_backward(
    grad: Tensor,
    table: Tensor,
    weight: Tensor,
    x: Tensor,
    ptr: Tensor,
    order: Tensor | None,
    rule: int,
    of_weight: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    inputs, shares = _prepare_weighted(x, table, weight, ptr, order, rule)
    upstream, grad_x = _as_gradient(grad, table, len(ptr) - 1), empty_like(x)
    shapes = inputs[1].shape, inputs[2].shape, len(weight) * of_weight
    parts = [[np.zeros(shape) for shape in shapes] for _ in shares]
    which, target = weighted.WITH_WEIGHTS if of_weight else weighted.BACKWARD, _array(grad_x)
    run_tasks(
        lambda i: _integrate(inputs, which, shares[i], upstream, target, *parts[i]), len(shares)
    )
    of_curves, of_ends, grad_weight = map(_added_up, zip(*parts, strict=True))
    of_curves, of_ends = of_curves[: len(table)], of_ends[: len(table)]
    if rule == Rule.FOURIER:
        grad_table = pull_frequency(of_curves[:, :, 0], table)
    else:
        grad_table = pull_curves(of_curves)
    if rule == Rule.EXTREMES:
        grad_table = torch.cat([of_ends[:, :1], grad_table, of_ends[:, 1:]], 1)
    return grad_x, grad_table.to(table.dtype), grad_weight.to(table.dtype)


def _integrate(inputs: tuple, which: int, share: Share, *results: np.ndarray) -> None:
    dtype, size = inputs[3].dtype, share.largest + 1  # for the value that fills a light set up
    room = *_planes(size, PLANES + 1, dtype), np.empty(size + LANES)
    weighted.integrate(*inputs, which, share.begin, share.end, *room, *results)


def sorted_rows(x: Tensor, ptr: Tensor, order: Tensor | None) -> Tensor:
    if x.dtype not in COMPUTED_IN or x.dim() != 2:
        raise ValueError(f"Expected float x [N, C], got {x.dtype} {list(x.shape)}")
    values, bounds, out = _array(x), _array(ptr), empty_like(x, torch.long)
    (plan, shares), target = _plan(values, ptr, order), out.numpy()

    def task(i: int) -> None:
        room = _planes(shares[i].largest, PLANES, np.promote_types(values.dtype, np.float32))
        kernels.sorted_rows(values, bounds, plan, *shares[i][:2], *room, target)

    run_tasks(task, len(shares))
    return out


def argsort(matrix: np.ndarray) -> np.ndarray:
    """The stable argsort of each row, in int32."""
    order = np.empty(matrix.shape, np.int32)

    def task(*rows: int) -> None:
        readout.argsort(matrix, *_planes(matrix.shape[1], PLANES, matrix.dtype), order, *rows)

    _by_rows(task, matrix)
    return order


def split(weight: Tensor, reference: Tensor) -> tuple[Tensor, Tensor, np.ndarray]:
    """``split_readout`` of two matrices of one shape, and the order that it found."""
    inputs = borrow(weight), (matrix := borrow(reference)), argsort(matrix)
    results = np.empty(len(matrix), matrix.dtype), np.empty_like(matrix)
    _by_rows(partial(readout.split, *inputs, *results), matrix)
    return torch.from_numpy(results[0]), torch.from_numpy(results[1]), inputs[2]


def pull_split(weight: Tensor, reference: Tensor, order: np.ndarray, *grads: Tensor) -> tuple:
    inputs = borrow(weight), borrow(reference), order, *map(_array, grads)
    results = np.empty_like(inputs[0]), np.empty_like(inputs[0])
    _by_rows(partial(readout.pull_split, *inputs, *results), order)
    return tuple(map(torch.from_numpy, results))


def _by_rows(task: Callable[[int, int], None], matrix: np.ndarray) -> None:
    """Gives each thread a range of whole blocks of rows."""
    if (threads := count_threads(matrix.size)) == 1:
        return task(0, len(matrix))
    blocks = -(-len(matrix) // LANES)
    cuts = [min(blocks * i // threads * LANES, len(matrix)) for i in range(threads + 1)]
    run_tasks(lambda i: task(cuts[i], cuts[i + 1]), threads)


def _planes(rows: int, count: int, dtype: np.dtype) -> tuple[np.ndarray, int, int, int]:
    """Scratch space, the pitch of its planes, and the addresses of the sorts."""
    pitch = plane_rows(rows) * LANES
    return np.empty(count * pitch + 2 * LANES, dtype), pitch, sorter(), ranker(dtype)


def _operands(x: Tensor, weight: Tensor, rule: int) -> tuple[np.ndarray, np.ndarray]:
    shape = weight.shape
    if not (
        weight.dtype == COMPUTED_IN.get(x.dtype)
        and len(shape) == 2
        and x.shape[1:] == shape[:1]
        and shape[1] >= _LEAST_KNOTS.get(rule, math.inf)
    ):
        raise ValueError(
            f"Expected x [N, C] and weights [C, knots] of one dtype, got {x.dtype} {list(x.shape)} "
            f"and {weight.dtype} {list(weight.shape)}. Check the shapes of the parameters"
        )
    return _array(x), borrow(weight) if isinstance(weight, torch.nn.Parameter) else _array(weight)


def _plan(
    values: np.ndarray, ptr: Tensor, order: Tensor | None, alone: bool = False
) -> tuple[np.ndarray, list[Share]]:
    rows = np.arange(len(values), dtype=np.int64) if order is None else _array(order)
    if rows.shape != values.shape[:1]:
        raise ValueError(
            f"Expected sets that cover {len(values)} rows, got {len(rows)}. Check them"
        )
    return make_plan(_array(ptr), rows, values.shape[1], count_threads(values.size), alone)


def _room(share: Share, knots: np.ndarray, tables: int, planes: int) -> tuple:
    """A share's items, and its scratch space with the pitch of the planes and the blocks kept.

    A thread keeps the knots of all blocks if it comes back to them, and otherwise of one.
    """
    blocks, pitch = -(-len(knots) // LANES), plane_rows(share.largest) * LANES
    slots = blocks if share.end - share.begin > blocks else 1
    lines = tables * slots * knots.shape[1] + 1
    size = taps.taps_room.py_func(pitch, knots.shape[1]) + lines * LANES + planes * pitch
    return share.begin, share.end, np.empty(size, knots.dtype), pitch, slots


def _prepare_weighted(
    x: Tensor, table: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int
) -> tuple[tuple, list[Share]]:
    check_operands(x, table, weight, rule, COMPUTED_IN.get(x.dtype))
    values = _array(x)
    plan, shares = _plan(values, ptr, order)
    if spare := -len(table) % LANES:
        table = torch.cat([table, table.new_ones(spare, table.size(1))])
    curves, ends = _array(curves_of(table, rule)), np.take(borrow(table), [0, -1], 1).astype(float)
    return (values, curves, ends, _array(weight), plan, rule), shares


def _added_up(parts: Sequence[np.ndarray]) -> Tensor:
    """In torch, since NumPy would warn of infinities."""
    return reduce(Tensor.add_, map(torch.from_numpy, parts))


def _as_gradient(grad: Tensor, table: Tensor, num_sets: int) -> np.ndarray:
    if grad.shape != (num_sets, table.size(0)) or grad.dtype != table.dtype:
        raise ValueError(f"Expected a gradient like the output, got {grad.dtype} {grad.shape}")
    return _array(grad)


def _array(tensor: Tensor) -> np.ndarray:
    """NumPy has no bfloat16, so the kernels take its bits."""
    tensor = tensor.contiguous()  # NumPy may see parameters, since autograd is off in here
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
