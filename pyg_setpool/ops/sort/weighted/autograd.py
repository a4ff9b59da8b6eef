"""Connects the kernels for weighted sets to autograd and to torch's compilers."""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.backend import require_backend
from pyg_setpool.ops.gradients import vjp
from pyg_setpool.ops.operators import CUDAGRAPH_UNSAFE, define, launcher
from pyg_setpool.ops.precision import upcast
from pyg_setpool.ops.sort.autograd import RANKS, rank_sets
from pyg_setpool.ops.sort.reference import sorted_rows
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted import reference
from pyg_setpool.ops.sort.weighted.curves import weight_sums_shape
from pyg_setpool.segments import Segments


def sort_pool(x: Tensor, segments: Segments, table: Tensor, rule: Rule, backend: str) -> Tensor:
    """Computes ``reference.sort_pool`` with the kernels of ``backend``."""
    inputs = x, table, segments.weight, segments.ptr, segments.order
    if backend == "numba":
        return _integrate(*inputs, int(rule))
    ranks = rank_sets(x.detach(), segments.ptr, segments.order, False)
    return _integrate_ranks(*inputs, *ranks, int(rule))[0]


def _gpu() -> Any:
    return launcher("sort", "triton")


def _pooled_shape(x: Tensor, table: Tensor, weight: Tensor, ptr: Tensor, *_: Any) -> Tensor:
    return table.new_empty(ptr.size(0) - 1, x.size(1))


def _gradients_shapes(
    grad: Tensor, table: Tensor, weight: Tensor, *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns empty gradients. The last argument says whether the weights need one."""
    grad_x = grad.new_empty(weight.size(0), table.size(0))
    return grad_x, grad.new_empty(table.shape), grad.new_empty(weight.shape if rest[-1] else 0)


def _setup_context(ctx: Any, inputs: tuple, output: Tensor | tuple[Tensor, Tensor]) -> None:
    totals = output[1:] if isinstance(output, tuple) else ()
    ctx.save_for_backward(*inputs[:-1], *totals)
    ctx.mark_non_differentiable(*totals)
    ctx.set_materialize_grads(False)
    ctx.rule, ctx.num_inputs = inputs[-1], len(inputs)


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    x, table, weight, ptr, order, *saved = ctx.saved_tensors
    settings = ctx.rule, ctx.needs_input_grad[2]

    def plain(x: Tensor, table: Tensor, weight: Tensor) -> Tensor:
        x, sets = upcast(x), Segments(ptr, order, weight)
        return reference.sort_pool(x, sorted_rows(x, sets), sets, table, Rule(ctx.rule))

    if grad is None:
        return (None,) * ctx.num_inputs
    if torch.is_grad_enabled():  # create_graph=True: only the reference differentiates twice
        grads = vjp(plain, (x, table, weight), [grad])
    elif saved:
        grads = _integrate_ranks_backward(grad, table, weight, ptr, *saved, *settings)
    else:
        grads = _integrate_backward(grad, table, weight, x, ptr, order, *settings)
    return *grads[:2], grads[2] if settings[1] else None, *[None] * (ctx.num_inputs - 3)


_INPUTS = "Tensor x, Tensor table, Tensor weight"
_GRADIENTS = "Tensor grad, Tensor table, Tensor weight"
_SETTINGS = "int rule, bool of_weight) -> (Tensor, Tensor, Tensor)"
_integrate = define(
    f"integrate({_INPUTS}, Tensor ptr, Tensor? order, int rule) -> Tensor",
    lambda *arguments: launcher("sort", "numba").integrate(*arguments),
    _pooled_shape,
    check=lambda x, *_: require_backend("numba", x.device),
    autograd=(_setup_context, _backward),
    tags=CUDAGRAPH_UNSAFE,
)
_integrate_backward = define(
    f"integrate_backward({_GRADIENTS}, Tensor x, Tensor ptr, Tensor? order, {_SETTINGS}",
    lambda *arguments: launcher("sort", "numba").integrate_backward(*arguments),
    lambda grad, table, weight, x, *rest: (
        x.new_empty(x.shape),
        *_gradients_shapes(grad, table, weight, *rest)[1:],
    ),
    tags=CUDAGRAPH_UNSAFE,
)
_integrate_ranks = define(
    f"integrate_ranks({_INPUTS}, {RANKS}, int rule) -> (Tensor, Tensor)",
    lambda x, table, weight, ptr, order, *rest: _gpu().integrate(table, weight, ptr, *rest),
    lambda x, table, weight, ptr, *rest: (
        _pooled_shape(x, table, weight, ptr),
        x.new_empty(weight_sums_shape(x.size(0), x.size(1), ptr), dtype=torch.float64),
    ),
    autograd=(_setup_context, _backward),
)
_integrate_ranks_backward = define(
    f"integrate_ranks_backward({_GRADIENTS}, Tensor ptr, Tensor values, Tensor rows, Tensor owner, "
    f"Tensor totals, {_SETTINGS}",
    lambda *arguments: _gpu().integrate_backward(*arguments),
    _gradients_shapes,
)
