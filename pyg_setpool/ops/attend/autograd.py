"""Joins the Triton kernels to autograd and to torch's compilers."""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.attend import reference
from pyg_setpool.ops.attend.sums import ACTIVATIONS, Sums
from pyg_setpool.ops.attend.tiles import Tiles
from pyg_setpool.ops.backend import require_backend
from pyg_setpool.ops.gradients import pull_back
from pyg_setpool.ops.operators import define, launcher
from pyg_setpool.ops.precision import without_autocast
from pyg_setpool.segments import Segments, check_ptr


def attention_sums(
    keys: Tensor,
    values: Tensor | None,
    query: Tensor,
    offset: Tensor | None,
    weight: Tensor | None,
    ptr: Tensor,
    slots: int,
    activation: str,
    divide: bool,
) -> Sums:
    """The sums under the logits ``keys @ query.mT + offset``, as ``[sets, G, K, *]``.

    Takes ``keys`` ``[N, G, D]``, ``values`` ``[N, G, *]``, ``query`` ``[G, K, D]``, ``offset``
    ``[G, K]`` and the elements' ``weight`` ``[N]``. ``values=None`` means that the keys are the
    values. Each ``slots`` of the ``K`` queries are one head's. With ``divide`` the total is the
    mean, and the other parts have no gradient.
    """
    return Sums(*_sums(keys, values, query, offset, weight, ptr, slots, activation, divide)[:3])


def by_reference(
    keys: Tensor,
    values: Tensor | None,
    query: Tensor,
    offset: Tensor | None,
    weight: Tensor | None,
    ptr: Tensor,
    slots: int,
    activation: str,
    divide: bool,
) -> Sums:
    """The same in plain torch, which can be differentiated twice."""
    logits, tiles = reference.logits_of(keys, query), Tiles(Segments(ptr, None), keys.size(0))
    logits = logits if offset is None else logits + offset
    by_head = logits.reshape(keys.size(0), query.size(0) * query.size(1) // slots, slots)
    source = keys if values is None else values
    sums = reference.attention_sums(by_head, source, weight, tiles, ACTIVATIONS[activation])
    shape = tiles.num_sets, *query.shape[:2], source.size(2)
    total = sums.mean() if divide else sums.total
    return Sums(total.reshape(shape), sums.norm.reshape(shape[:3]), sums.peak.reshape(shape[:3]))


def _check(
    keys: Tensor, values: Any, query: Any, offset: Any, weight: Any, ptr: Tensor, *_: Any
) -> None:
    require_backend("triton", keys.device)
    check_ptr(ptr, keys.size(0), None)


def _shapes(
    keys: Tensor, values: Any, query: Tensor, offset: Any, weight: Any, ptr: Tensor, *_: Any
) -> tuple[Tensor, ...]:
    shape = ptr.size(0) - 1, *query.shape[:2], (keys if values is None else values).size(2)
    logits = query.size(0), keys.size(0), query.size(1)
    return tuple(keys.new_empty(size) for size in (shape, shape[:3], shape[:3], logits))


def _gradient_shapes(
    grad_total: Any, grad_norm: Any, keys: Tensor, values: Tensor | None, query: Tensor, *rest: Any
) -> tuple[Tensor, ...]:
    logits = query.size(0), keys.size(0), query.size(1)
    weight = keys.shape[:1] if rest[-1] else (0,)
    sizes = keys.shape, (0,) if values is None else values.shape, query.shape, logits, weight
    return tuple(keys.new_empty(size) for size in sizes)


def _setup_context(ctx: Any, inputs: tuple, output: tuple[Tensor, ...]) -> None:
    ctx.settings, divide = inputs[6:], inputs[-1]
    ctx.save_for_backward(*inputs[:6], *output)
    ctx.mark_non_differentiable(*output[1 if divide else 2 :])
    ctx.set_materialize_grads(False)  # zeros for the logits would be a pass over them


def _backward(
    ctx: Any, grad_total: Tensor | None, grad_norm: Tensor | None, *_: None
) -> tuple[Tensor | None, ...]:
    keys, values, query, offset, weight, ptr, total, norm, peak, logits = ctx.saved_tensors
    if ctx.settings[-1]:  # with `divide` it is not read, so it need not be zeros
        grad_norm = norm
    grads = (
        torch.zeros_like(total) if grad_total is None else grad_total,
        torch.zeros_like(norm) if grad_norm is None else grad_norm,
    )
    if torch.is_grad_enabled():  # create_graph=True
        inputs = [keys, values, query, offset, weight]
        return *_differentiable_backward(inputs, ptr, ctx.settings, grads), *[None] * 4
    of_weight = weight is not None and ctx.needs_input_grad[4]
    grad_keys, grad_values, grad_query, grad_logits, grad_weight = _sums_backward(
        *grads,
        keys,
        values,
        query,
        weight,
        ptr,
        total,
        norm,
        peak,
        logits,
        *ctx.settings,
        of_weight,
    )
    grad_values, grad_weight = (
        None if values is None else grad_values,
        grad_weight if of_weight else None,
    )
    grad_offset = None if offset is None else grad_logits.sum(1)
    return grad_keys, grad_values, grad_query, grad_offset, grad_weight, *[None] * 4


def _differentiable_backward(
    inputs: list[Any], ptr: Tensor, settings: tuple, grads: tuple[Tensor, Tensor]
) -> list[Tensor | None]:
    count = 1 if settings[-1] else 2  # of the outputs that have a gradient

    def outputs(*given: Tensor) -> tuple[Tensor, ...]:
        return by_reference(*fill_in(given), ptr, *settings)[:count]  # type: ignore[call-arg]

    def fill_in(tensors: tuple[Tensor, ...]) -> list[Any]:
        rest = iter(tensors)
        return [None if tensor is None else next(rest) for tensor in inputs]

    with without_autocast(ptr):
        return fill_in(pull_back(outputs, [t for t in inputs if t is not None], grads[:count]))


_SETTINGS = "SymInt slots, str activation, bool divide"
_sums = define(
    f"attention_sums(Tensor keys, Tensor? values, Tensor query, Tensor? offset, Tensor? weight, "
    f"Tensor ptr, {_SETTINGS}) -> (Tensor, Tensor, Tensor, Tensor)",
    lambda *arguments: launcher("attend", "triton").forward(*arguments),
    _shapes,
    check=_check,
    autograd=(_setup_context, _backward),
)
_sums_backward = define(
    f"attention_sums_backward(Tensor grad_total, Tensor grad_norm, Tensor keys, Tensor? values, "
    f"Tensor query, Tensor? weight, Tensor ptr, Tensor total, Tensor norm, Tensor peak, "
    f"Tensor logits, {_SETTINGS}, bool of_weight) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    lambda *arguments: launcher("attend", "triton").backward(*arguments),
    _gradient_shapes,
)
