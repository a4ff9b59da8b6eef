"""Connects the sort kernels to autograd and to torch's compilers.

The Numba kernel saves nothing and sorts again in the backward pass. For large sets, see ``cpu/``.
The Triton kernels save the sorted values and their rows, so their backward pass does not sort.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.backend import require_backend
from pyg_setpool.ops.gradients import vjp
from pyg_setpool.ops.operators import CUDAGRAPH_UNSAFE, check_triton_call, define, launcher
from pyg_setpool.ops.precision import upcast
from pyg_setpool.ops.sort import reference
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.segments import Segments


def sort_pool(x: Tensor, segments: Segments, weight: Tensor, rule: Rule) -> Tensor:
    """Computes ``reference.sort_pool`` with the Numba kernels."""
    return _sort_pool(x, weight, segments.ptr, segments.order, int(rule), "numba")


def weigh_ranks(
    x: Tensor,
    segments: Segments,
    weight: Tensor,
    rule: Rule,
    offset: Tensor | None = None,
    exponent: Tensor | None = None,
) -> Tensor:
    """Computes ``reference.sort_pool``, with its offset and exponent, with the Triton kernels."""
    sets = segments.ptr, segments.order
    ranks = rank_sets(x.detach(), *sets, rule == Rule.FSPOOL)
    return _weigh_ranks(x, weight, *sets, *ranks, int(rule), offset, exponent)


def resample(x: Tensor, segments: Segments, knots: int, rule: Rule) -> Tensor:
    """Computes ``reference.resample`` with the Triton kernels."""
    sets = segments.ptr, segments.order
    ranks = rank_sets(x.detach(), *sets, rule == Rule.FSPOOL)
    return _resample_ranks(x, *sets, *ranks, knots, int(rule))


def sorted_rows(x: Tensor, segments: Segments, backend: str) -> Tensor:
    """Computes ``reference.sorted_rows`` with the kernels of ``backend``."""
    if backend == "numba":
        return _sorted_rows(x.detach(), segments.ptr, segments.order)
    rows = rank_sets(x.detach(), segments.ptr, segments.order, False)[1]
    return rows.T.to(torch.long, memory_format=torch.contiguous_format)


def _gpu() -> Any:
    return launcher("sort", "triton")


def _pooled_shape(x: Tensor, weight: Tensor, ptr: Tensor, *_: Any) -> Tensor:
    return weight.new_empty(ptr.size(0) - 1, x.size(1))


def _reference_backward(
    grad: Tensor, inputs: Sequence[Tensor | None], segments: Segments, rule: int
) -> tuple[Tensor | None, ...]:
    """Returns the gradients of ``inputs``: ``x``, ``weight``, and any ``offset`` and ``exponent``.

    This serves ``create_graph=True``, since only the reference can be differentiated twice.
    """

    def pool(x: Tensor, weight: Tensor, *vectors: Tensor | None) -> Tensor:
        out = reference.sort_pool(upcast(x), segments, weight, Rule(rule))
        return reference.apply_offset_and_exponent(out, segments, *vectors)

    return vjp(pool, inputs, [grad])


# The operators that sort and pool in one call. Only previously exported programs pass "triton".


def _forward(
    x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor | None, rule: int, backend: str
) -> Tensor:
    if backend == "numba":
        return launcher("sort", backend).forward(x, weight, ptr, order, rule)
    check_triton_call(x, ptr)
    values, _, owner = _gpu().rank(x, ptr, order, rule == Rule.FSPOOL)
    return _gpu().pool(weight, ptr, values, owner, rule)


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
    grad_x, grad_parameters = _gpu().pool_backward(grad, weight, ptr, *ranks, rule, None, None)
    return grad_x, grad_parameters[:, :-2].contiguous()


def _sort_pool_setup(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.rule, ctx.backend = inputs[4:]


def _sort_pool_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, ptr, order = ctx.saved_tensors
    if torch.is_grad_enabled():
        grads = _reference_backward(grad, (x, weight), Segments(ptr, order), ctx.rule)
    else:
        grads = _sort_pool_backward(grad, x, weight, ptr, order, ctx.rule, ctx.backend)
    return *grads, None, None, None, None


_ARGUMENTS = "Tensor x, Tensor weight, Tensor ptr, Tensor? order, int rule, str backend"
_sort_pool = define(
    f"sort_pool({_ARGUMENTS}) -> Tensor",
    _forward,
    _pooled_shape,
    check=lambda x, *rest: require_backend(rest[-1], x.device),
    autograd=(_sort_pool_setup, _sort_pool_gradients),
    tags=CUDAGRAPH_UNSAFE,
)
_sort_pool_backward = define(
    f"sort_pool_backward(Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor)",
    _backward,
    lambda grad, x, weight, *_: (x.new_empty(x.shape), weight.new_empty(weight.shape)),
    tags=CUDAGRAPH_UNSAFE,
)
_sorted_rows = define(
    "sorted_rows(Tensor x, Tensor ptr, Tensor? order) -> Tensor",
    lambda *arguments: launcher("sort", "numba").sorted_rows(*arguments),
    lambda x, *_: x.new_empty(x.shape, dtype=torch.long),
    check=lambda x, *_: require_backend("numba", x.device),
    tags=CUDAGRAPH_UNSAFE,
)


# The Triton operators: `rank_sets` sorts, and the others take its results. `owner` is the set of
# each sorted row. They take `x` and `order` only so that autograd can differentiate them.


def _ranks_shapes(x: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    rows = x.new_empty(x.shape, dtype=torch.int32)
    return x.new_empty(x.shape).T, rows.T, rows.new_empty(x.size(0))


def _weigh_ranks_setup(ctx: Any, inputs: tuple, output: Tensor) -> None:
    *tensors, ctx.rule, offset, exponent = inputs
    ctx.save_for_backward(*tensors, offset, exponent)


def _weigh_ranks_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, ptr, order, values, rows, owner, offset, exponent = ctx.saved_tensors
    if torch.is_grad_enabled():
        grads = _reference_backward(
            grad, (x, weight, offset, exponent), Segments(ptr, order), ctx.rule
        )
    else:
        needs_grad_x = ctx.needs_input_grad[0]
        grad_x, grad_parameters = _weigh_ranks_backward(
            grad,
            weight,
            ptr,
            values,
            rows if needs_grad_x else None,
            owner,
            ctx.rule,
            offset,
            exponent,
        )
        grads = (
            grad_x if needs_grad_x else None,
            grad_parameters[:, :-2],
            None if offset is None else grad_parameters[:, -2],
            None if exponent is None else grad_parameters[:, -1],
        )
    return *grads[:2], *[None] * 6, *grads[2:]


def _spread_knots_launch(grad: Tensor, weight: Tensor | None, *ranks_and_rule: Any) -> Tensor:
    """Returns the gradient of ``x``. Only previously exported programs pass ``weight``."""
    by_knot = grad if weight is None else grad[:, :, None] * weight
    return _gpu().resample_backward(by_knot, *ranks_and_rule)


def _sum_knots_launch(
    grad: Tensor, values: Tensor, ptr: Tensor, owner: Tensor, knots: int, rule: int
) -> Tensor:
    """Returns the gradient of ``weight``. Only previously exported programs call this."""
    return (grad[:, :, None] * _gpu().resample(ptr, values, owner, knots, rule)).sum(0)


def _resample_ranks_setup(ctx: Any, inputs: tuple, output: Tensor) -> None:
    x, ptr, order, _, rows, owner, ctx.knots, ctx.rule = inputs
    ctx.save_for_backward(x, ptr, order, rows, owner)


def _resample_ranks_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, ptr, order, rows, owner = ctx.saved_tensors
    if torch.is_grad_enabled():
        sets, rule = Segments(ptr, order), Rule(ctx.rule)
        (grad_x,) = vjp(lambda x: reference.resample(x, sets, ctx.knots, rule), [x], [grad])
    else:
        grad_x = _spread_knots(grad, None, ptr, rows, owner, ctx.rule)
    return grad_x, *[None] * 7


RANKS = "Tensor ptr, Tensor? order, Tensor values, Tensor rows, Tensor owner"
rank_sets = define(
    "rank_sets(Tensor x, Tensor ptr, Tensor? order, bool descending) -> (Tensor, Tensor, Tensor)",
    lambda *arguments: _gpu().rank(*arguments),
    _ranks_shapes,
    check=check_triton_call,
)
_weigh_ranks = define(
    f"weigh_ranks(Tensor x, Tensor weight, {RANKS}, int rule, Tensor? offset=None, "
    "Tensor? exponent=None) -> Tensor",
    lambda x, weight, ptr, order, values, rows, *rest: _gpu().pool(weight, ptr, values, *rest),
    _pooled_shape,
    autograd=(_weigh_ranks_setup, _weigh_ranks_gradients),
)
_weigh_ranks_backward = define(
    "weigh_ranks_backward(Tensor grad, Tensor weight, Tensor ptr, Tensor values, Tensor? rows, "
    "Tensor owner, int rule, Tensor? offset, Tensor? exponent) -> (Tensor, Tensor)",
    lambda *arguments: _gpu().pool_backward(*arguments),
    lambda grad, weight, ptr, values, rows, *_: (
        grad.new_empty(0 if rows is None else rows.size(1), grad.size(1)),
        grad.new_empty(weight.size(0), weight.size(1) + 2),
    ),
)
_resample_ranks = define(
    f"resample_ranks(Tensor x, {RANKS}, SymInt knots, int rule) -> Tensor",
    lambda x, ptr, order, values, rows, *rest: _gpu().resample(ptr, values, *rest),
    lambda x, ptr, *rest: x.new_empty(ptr.size(0) - 1, x.size(1), rest[-2]),
    autograd=(_resample_ranks_setup, _resample_ranks_gradients),
)
_spread_knots = define(
    "spread_knots(Tensor grad, Tensor? weight, Tensor ptr, Tensor rows, Tensor owner, int rule) "
    "-> Tensor",
    _spread_knots_launch,
    lambda grad, weight, ptr, rows, *_: grad.new_empty(rows.size(1), rows.size(0)),
)
define(
    "sum_knots(Tensor grad, Tensor values, Tensor ptr, Tensor owner, SymInt knots, int rule) "
    "-> Tensor",
    _sum_knots_launch,
    lambda grad, values, ptr, owner, knots, rule: grad.new_empty(values.size(0), knots),
)
