"""Joins the kernels to autograd and to torch's compilers.

The Numba kernel stores nothing, and sorts again in the backward pass; ``once.py`` is the exception.
The Triton kernels keep the sorted values and their rows, so the backward pass does not sort.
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


def sort_pool(x: Tensor, segments: Segments, weight: Tensor, rule: Rule) -> Tensor:
    """``reference.sort_pool`` on the Numba kernels."""
    return _sort_pool(x, weight, segments.ptr, segments.order, int(rule), "numba")


def weigh_ranks(
    x: Tensor,
    segments: Segments,
    weight: Tensor,
    rule: Rule,
    offset: Tensor | None = None,
    exponent: Tensor | None = None,
) -> Tensor:
    """``reference.sort_pool`` and then ``reference.finish``, on the Triton kernels."""
    sets = segments.ptr, segments.order
    ranks = rank_sets(x.detach(), *sets, rule == Rule.FSPOOL)
    return _weigh_ranks(x, weight, *sets, *ranks, int(rule), offset, exponent)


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
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    ptr: Tensor,
    order: Tensor | None,
    rule: int,
    offset: Tensor | None = None,
    exponent: Tensor | None = None,
) -> list[Tensor | None]:
    """The gradients of ``x``, ``weight``, ``offset`` and ``exponent`` for ``create_graph=True``,
    since only the reference differentiates twice."""
    inputs = {"x": x, "weight": weight, "offset": offset, "exponent": exponent}
    given = {name: tensor for name, tensor in inputs.items() if tensor is not None}

    def plain(x: Tensor, weight: Tensor, *vectors: Tensor) -> Tensor:
        out = reference.sort_pool(widen(x), sets := Segments(ptr, order), weight, Rule(rule))
        return reference.finish(out, sets, **dict(zip(list(given)[2:], vectors, strict=True)))

    grads = dict(zip(given, pull_back(plain, list(given.values()), [grad]), strict=True))
    return [grads.get(name) for name in inputs]


# Sorting and weighing in one operator. Only stored programs ask it for Triton.


def _forward(
    x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int, backend: str
) -> Tensor:
    if backend == "numba":
        return launcher("sort", backend).forward(x, weight, ptr, order, rule)
    _check_for_triton(x, ptr)
    values, _, owner = _gpu().rank(x, ptr, order, rule == Rule.FSPOOL)
    return _gpu().weigh(weight, ptr, values, owner, rule)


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
    ranks = _gpu().rank(x, ptr, order, rule == Rule.FSPOOL)
    grad_x, others = _gpu().weigh_backward(grad, weight, ptr, *ranks, rule, None, None)
    return grad_x, others[:, :-2].contiguous()


def _save_inputs(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.rule, ctx.backend = inputs[4:]


def _sort_pool_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, ptr, order = ctx.saved_tensors
    if torch.is_grad_enabled():
        grads = _by_reference(grad, x, weight, ptr, order, ctx.rule)[:2]
    else:
        grads = _sort_pool_backward(grad, x, weight, ptr, order, ctx.rule, ctx.backend)
    return *grads, None, None, None, None


_ARGUMENTS = "Tensor x, Tensor weight, Tensor ptr, Tensor? order, int rule, str backend"
_sort_pool = define(
    f"sort_pool({_ARGUMENTS}) -> Tensor",
    _forward,
    _pooled_shape,
    check=lambda x, *rest: require_backend(rest[-1], x.device),
    autograd=(_save_inputs, _sort_pool_gradients),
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
    rows = x.new_empty(x.shape, dtype=torch.int32)
    return x.new_empty(x.shape).T, rows.T, rows.new_empty(x.size(0))


def _save_weighing(ctx: Any, inputs: tuple, output: Tensor) -> None:
    *tensors, ctx.rule, offset, exponent = inputs
    ctx.save_for_backward(*tensors, offset, exponent)


def _weighing_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, ptr, order, values, rows, owner, offset, exponent = ctx.saved_tensors
    if torch.is_grad_enabled():
        grads = _by_reference(grad, x, weight, ptr, order, ctx.rule, offset, exponent)
    else:
        of_x = ctx.needs_input_grad[0]
        grad_x, others = _weigh_ranks_backward(
            grad, weight, ptr, values, rows if of_x else None, owner, ctx.rule, offset, exponent
        )
        grads = [
            grad_x if of_x else None,
            others[:, :-2],
            None if offset is None else others[:, -2],
            None if exponent is None else others[:, -1],
        ]
    return *grads[:2], *[None] * 6, *grads[2:]


def _spread(grad: Tensor, weight: Tensor | None, *ranks_and_rule: Any) -> Tensor:
    """Only stored programs pass ``weight``, with the gradient of ``weigh_ranks``."""
    by_knot = grad if weight is None else grad[:, :, None] * weight
    return _gpu().resample_backward(by_knot, *ranks_and_rule)


def _sum(grad: Tensor, values: Tensor, ptr: Tensor, owner: Tensor, knots: int, rule: int) -> Tensor:
    """Only stored programs call it, for the gradient of the weights of ``weigh_ranks``."""
    return (grad[:, :, None] * _gpu().resample(ptr, values, owner, knots, rule)).sum(0)


def _save_resampling(ctx: Any, inputs: tuple, output: Tensor) -> None:
    x, ptr, order, _, rows, owner, ctx.knots, ctx.rule = inputs
    ctx.save_for_backward(x, ptr, order, rows, owner)


def _resampling_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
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
    f"weigh_ranks(Tensor x, Tensor weight, {RANKS}, int rule, Tensor? offset=None, "
    "Tensor? exponent=None) -> Tensor",
    lambda x, weight, ptr, order, values, rows, *rest: _gpu().weigh(weight, ptr, values, *rest),
    _pooled_shape,
    autograd=(_save_weighing, _weighing_backward),
)
_weigh_ranks_backward = define(
    "weigh_ranks_backward(Tensor grad, Tensor weight, Tensor ptr, Tensor values, Tensor? rows, "
    "Tensor owner, int rule, Tensor? offset, Tensor? exponent) -> (Tensor, Tensor)",
    lambda *arguments: _gpu().weigh_backward(*arguments),
    lambda grad, weight, ptr, values, rows, *_: (
        grad.new_empty(0 if rows is None else rows.size(1), grad.size(1)),
        grad.new_empty(weight.size(0), weight.size(1) + 2),
    ),
)
_resample_ranks = define(
    f"resample_ranks(Tensor x, {RANKS}, SymInt knots, int rule) -> Tensor",
    lambda x, ptr, order, values, rows, *rest: _gpu().resample(ptr, values, *rest),
    lambda x, ptr, *rest: x.new_empty(ptr.size(0) - 1, x.size(1), rest[-2]),
    autograd=(_save_resampling, _resampling_backward),
)
_spread_knots = define(
    "spread_knots(Tensor grad, Tensor? weight, Tensor ptr, Tensor rows, Tensor owner, int rule) "
    "-> Tensor",
    _spread,
    lambda grad, weight, ptr, rows, *_: grad.new_empty(rows.size(1), rows.size(0)),
)
define(
    "sum_knots(Tensor grad, Tensor values, Tensor ptr, Tensor owner, SymInt knots, int rule) "
    "-> Tensor",
    _sum,
    lambda grad, values, ptr, owner, knots, rule: grad.new_empty(values.size(0), knots),
)
