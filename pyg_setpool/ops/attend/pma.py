"""PMA's ReLU, projections and attention as one GPU operator.

Small batches are bound by the host, and autograd would need some 30 operators to differentiate the
projections. A separate ReLU would cause more memory traffic than all the rest.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.attend import reference
from pyg_setpool.ops.attend.sums import has_few_queries
from pyg_setpool.ops.backend import uses_triton
from pyg_setpool.ops.gradients import vjp
from pyg_setpool.ops.operators import check_triton_call, define, launcher
from pyg_setpool.ops.precision import compute_dtype, upcast, without_autocast
from pyg_setpool.segments import Segments


def can_attend_seeds(x: Tensor, segments: Segments, num_queries: int) -> bool:
    """Returns whether ``attend_seeds`` supports this input."""
    dtype = compute_dtype(x.dtype)
    return (
        segments.weight is None
        and uses_triton(x, "attend", dtype)
        and has_few_queries(num_queries, (x.size(1),), dtype)
    )


def attend_seeds(
    x: Tensor, seeds: Tensor, weight: Tensor, bias: Tensor, ptr: Tensor, heads: int
) -> Tensor:
    """Computes multihead attention of ``seeds`` ``[K, C]`` over each set of ``relu(x)``.

    ``weight`` and ``bias`` are the input projections of ``torch.nn.MultiheadAttention``. Returns
    ``[sets, K, C]`` in at least float32, before the output projection. The rows of empty sets are
    meaningless.
    """
    return _attend(upcast(x), upcast(seeds), upcast(weight), upcast(bias), ptr, heads)[0]


def _shapes(
    x: Tensor, seeds: Tensor, weight: Any, bias: Any, ptr: Tensor, heads: int
) -> tuple[Tensor, ...]:
    num_sets, (count, channels) = ptr.size(0) - 1, seeds.shape
    folded, norm = (1, count * heads, channels), (num_sets, 1, count * heads)
    sums, logits = ((*norm, channels), norm, norm), (1, x.size(0), count * heads)
    shapes = (num_sets, count, channels), seeds.shape, folded, *sums, logits
    return tuple(x.new_empty(shape) for shape in shapes)


def _gradient_shapes(
    grad: Any, x: Tensor, seeds: Tensor, weight: Tensor, *_: Any
) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(s) for s in (x.shape, seeds.shape, weight.shape, weight.shape[:1]))


def _setup_context(ctx: Any, inputs: tuple, output: tuple[Tensor, ...]) -> None:
    ctx.heads = inputs[5]
    ctx.save_for_backward(*inputs[:5], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    x, seeds, weight, bias, ptr, *saved = ctx.saved_tensors
    if grad is None:
        return (None,) * 6
    if torch.is_grad_enabled():  # create_graph=True
        with without_autocast(x):
            attend = partial(reference.attend_seeds, ptr=ptr, heads=ctx.heads)
            return *vjp(attend, [x, seeds, weight, bias], [grad]), None, None
    return *_attend_backward(grad, x, seeds, weight, ptr, *saved, ctx.heads), None, None


_attend = define(
    "attend_seeds(Tensor x, Tensor seeds, Tensor weight, Tensor bias, Tensor ptr, SymInt heads) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    lambda *arguments: launcher("attend", "triton", "pma").forward(*arguments),
    _shapes,
    check=lambda x, seeds, weight, bias, ptr, heads: check_triton_call(x, ptr),
    autograd=(_setup_context, _backward),
)
_attend_backward = define(
    "attend_seeds_backward(Tensor grad, Tensor x, Tensor seeds, Tensor weight, Tensor ptr, "
    "Tensor query, Tensor folded, Tensor total, Tensor norm, Tensor peak, Tensor logits, "
    "SymInt heads) -> (Tensor, Tensor, Tensor, Tensor)",
    lambda *arguments: launcher("attend", "triton", "pma").backward(*arguments),
    _gradient_shapes,
)
