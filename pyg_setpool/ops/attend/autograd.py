"""Connects the Triton attention kernels to autograd and to torch's compilers."""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.attend import reference
from pyg_setpool.ops.attend.sums import Sums
from pyg_setpool.ops.operators import check_triton_call, define, launcher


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
    """Computes ``reference.attention_sums`` with the Triton kernels."""
    return Sums(*_sums(keys, values, query, offset, weight, ptr, slots, activation, divide)[:3])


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
    ctx.set_materialize_grads(False)  # a zero gradient for the logits would cost a pass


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
        return *reference.attention_sums_backward(grads, inputs, ptr, *ctx.settings), *[None] * 4
    needs_grad_weight = weight is not None and ctx.needs_input_grad[4]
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
        needs_grad_weight,
    )
    grad_values = None if values is None else grad_values
    grad_weight = grad_weight if needs_grad_weight else None
    grad_offset = None if offset is None else grad_logits.sum(1)
    return grad_keys, grad_values, grad_query, grad_offset, grad_weight, *[None] * 4


_SETTINGS = "SymInt slots, str activation, bool divide"
_sums = define(
    f"attention_sums(Tensor keys, Tensor? values, Tensor query, Tensor? offset, Tensor? weight, "
    f"Tensor ptr, {_SETTINGS}) -> (Tensor, Tensor, Tensor, Tensor)",
    lambda *arguments: launcher("attend", "triton").forward(*arguments),
    _shapes,
    check=lambda keys, values, query, offset, weight, ptr, *_: check_triton_call(keys, ptr),
    autograd=(_setup_context, _backward),
)
_sums_backward = define(
    f"attention_sums_backward(Tensor grad_total, Tensor grad_norm, Tensor keys, Tensor? values, "
    f"Tensor query, Tensor? weight, Tensor ptr, Tensor total, Tensor norm, Tensor peak, "
    f"Tensor logits, {_SETTINGS}, bool of_weight) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    lambda *arguments: launcher("attend", "triton").backward(*arguments),
    _gradient_shapes,
)
