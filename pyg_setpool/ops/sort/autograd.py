"""Joins the kernels to autograd and to torch's compilers.

The Numba kernel stores nothing, and sorts again in the backward pass; ``once.py`` is the exception.
The Triton kernels keep the sorted values and their rows, so all that follows is element-wise.
"""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.backend import READS_SIZES, require_backend
from pyg_setpool.ops.gradients import pull_back
from pyg_setpool.ops.operators import define, launcher
from pyg_setpool.ops.precision import widen
from pyg_setpool.ops.sort import reference
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.segments import Segments, check_ptr


def sort_pool(x: Tensor, segments: Segments, weight: Tensor, rule: Rule, backend: str) -> Tensor:
    """``reference.sort_pool`` on the kernels."""
    sets = segments.ptr, segments.order
    if backend == "numba":
        return _sort_pool(x, weight, *sets, int(rule), backend)
    ranks = rank_sets(x.detach(), *sets, rule == Rule.FSPOOL)
    return _weigh_ranks(x, weight, *sets, *ranks, int(rule))


def resample(x: Tensor, segments: Segments, knots: int, rule: Rule) -> Tensor:
    """``reference.resample`` on the Triton kernels."""
    sets = segments.ptr, segments.order
    ranks = rank_sets(x.detach(), *sets, rule == Rule.FSPOOL)
    return _resample_ranks(x, *sets, *ranks, knots, int(rule))


def sorted_rows(x: Tensor, segments: Segments, backend: str) -> Tensor:
    """``reference.sorted_rows`` on the kernels."""
    if backend == "numba":
        return _sorted_rows(x.detach(), segments.ptr, segments.order)
    rows = rank_sets(x.detach(), segments.ptr, segments.order, False)[1]
    return rows.T.to(torch.long, memory_format=torch.contiguous_format)


def _gpu() -> Any:
    return launcher("sort", "triton")


def _check_for_triton(x: Tensor, ptr: Tensor, *_: Any) -> None:
    require_backend("triton", x.device)
    check_ptr(ptr, x.size(0), None)


def _pooled_shape(x: Tensor, weight: Tensor, ptr: Tensor, *_: Any) -> Tensor:
    return weight.new_empty(ptr.size(0) - 1, x.size(1))


def _by_reference(
    grad: Tensor, x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int
) -> tuple[Tensor, ...]:
    """For ``create_graph=True``: only the reference differentiates twice."""

    def plain(x: Tensor, weight: Tensor) -> Tensor:
        return reference.sort_pool(widen(x), Segments(ptr, order), weight, Rule(rule))

    return pull_back(plain, (x, weight), [grad])


# Sorting and weighing in one operator. Only stored programs ask it for Triton.


def _forward(
    x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int, backend: str
) -> Tensor:
    if backend == "numba":
        return launcher("sort", backend).forward(x, weight, ptr, order, rule)
    _check_for_triton(x, ptr)
    return _gpu().weigh(_gpu().rank(x, ptr, order, rule == Rule.FSPOOL)[0], weight, ptr, rule)


def _backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    ptr: Tensor,
    order: Tensor | None,
    rule: int,
    backend: str,
) -> tuple[Tensor, Tensor]:
    if backend == "numba":
        return launcher("sort", backend).backward(grad, x, weight, ptr, order, rule)
    values, rows, owner = _gpu().rank(x, ptr, order, rule == Rule.FSPOOL)
    grad_x = _gpu().spread(grad, weight, ptr, rows, owner, rule)
    return grad_x, _gpu().sum_knots(grad, values, ptr, owner, weight.size(1), rule)


def _remember_inputs(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.rule, ctx.backend = inputs[4:]


def _pull_sort_pool(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, ptr, order = ctx.saved_tensors
    if torch.is_grad_enabled():
        grads = _by_reference(grad, x, weight, ptr, order, ctx.rule)
    else:
        grads = _sort_pool_backward(grad, x, weight, ptr, order, ctx.rule, ctx.backend)
    return *grads, None, None, None, None


_ARGUMENTS = "Tensor x, Tensor weight, Tensor ptr, Tensor? order, int rule, str backend"
_sort_pool = define(
    f"sort_pool({_ARGUMENTS}) -> Tensor",
    _forward,
    _pooled_shape,
    check=lambda x, *rest: require_backend(rest[-1], x.device),
    autograd=(_remember_inputs, _pull_sort_pool),
    tags=READS_SIZES,
)
_sort_pool_backward = define(
    f"sort_pool_backward(Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor)",
    _backward,
    lambda grad, x, weight, *_: (x.new_empty(x.shape), weight.new_empty(weight.shape)),
    tags=READS_SIZES,
)
_sorted_rows = define(
    "sorted_rows(Tensor x, Tensor ptr, Tensor? order) -> Tensor",
    lambda *arguments: launcher("sort", "numba").sorted_rows(*arguments),
    lambda x, *_: x.new_empty(x.shape, dtype=torch.long),
    check=lambda x, *_: require_backend("numba", x.device),
    tags=READS_SIZES,
)


# Ranking, and the operators on ranks. Those take x and its order only for the sake of autograd.


def _ranks_shapes(x: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    rows = x.new_empty(x.size(1), x.size(0), dtype=torch.int32)
    return x.new_empty(rows.shape), rows, rows.new_empty(x.size(0))


def _remember_weighing(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:-1])
    ctx.rule = inputs[-1]


def _pull_weighing(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, ptr, order, values, rows, owner = ctx.saved_tensors
    grad_x = grad_weight = None
    if torch.is_grad_enabled():
        grad_x, grad_weight = _by_reference(grad, x, weight, ptr, order, ctx.rule)
    else:
        if ctx.needs_input_grad[0]:
            grad_x = _spread_knots(grad, weight, ptr, rows, owner, ctx.rule)
        if ctx.needs_input_grad[1]:
            grad_weight = _sum_knots(grad, values, ptr, owner, weight.size(1), ctx.rule)
    return grad_x, grad_weight, *[None] * 6


def _remember_resampling(ctx: Any, inputs: tuple, output: Tensor) -> None:
    x, ptr, order, _, rows, owner, ctx.knots, ctx.rule = inputs
    ctx.save_for_backward(x, ptr, order, rows, owner)


def _pull_resampling(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, ptr, order, rows, owner = ctx.saved_tensors
    if torch.is_grad_enabled():
        sets, rule = Segments(ptr, order), Rule(ctx.rule)
        (grad_x,) = pull_back(lambda x: reference.resample(x, sets, ctx.knots, rule), [x], [grad])
    else:
        grad_x = _spread_knots(grad, None, ptr, rows, owner, ctx.rule)
    return grad_x, *[None] * 7


RANKS = "Tensor ptr, Tensor? order, Tensor values, Tensor rows, Tensor owner"
rank_sets = define(
    "rank_sets(Tensor x, Tensor ptr, Tensor? order, bool descending) -> (Tensor, Tensor, Tensor)",
    lambda *arguments: _gpu().rank(*arguments),
    _ranks_shapes,
    check=_check_for_triton,
)
_weigh_ranks = define(
    f"weigh_ranks(Tensor x, Tensor weight, {RANKS}, int rule) -> Tensor",
    lambda x, weight, ptr, order, values, *rest: _gpu().weigh(values, weight, ptr, rest[-1]),
    _pooled_shape,
    autograd=(_remember_weighing, _pull_weighing),
)
_resample_ranks = define(
    f"resample_ranks(Tensor x, {RANKS}, SymInt knots, int rule) -> Tensor",
    lambda x, ptr, order, values, *rest: _gpu().resample(values, ptr, *rest[-2:]),
    lambda x, ptr, *rest: x.new_empty(ptr.size(0) - 1, x.size(1), rest[-2]),
    autograd=(_remember_resampling, _pull_resampling),
)
_spread_knots = define(
    "spread_knots(Tensor grad, Tensor? weight, Tensor ptr, Tensor rows, Tensor owner, int rule) "
    "-> Tensor",
    lambda *arguments: _gpu().spread(*arguments),
    lambda grad, weight, ptr, rows, *_: grad.new_empty(rows.size(1), rows.size(0)),
)
_sum_knots = define(
    "sum_knots(Tensor grad, Tensor values, Tensor ptr, Tensor owner, SymInt knots, int rule) "
    "-> Tensor",
    lambda *arguments: _gpu().sum_knots(*arguments),
    lambda grad, values, ptr, owner, knots, rule: grad.new_empty(values.size(0), knots),
)
