"""PMA's attention as one operator, for a GPU.

Small batches are bound by the host, and autograd would take some 30 operators to differentiate the
projections around the attention. The ReLU before it would cost more memory traffic than the rest.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool.ops.attend.autograd import by_reference
from pyg_setpool.ops.attend.sums import has_few_queries
from pyg_setpool.ops.backend import require_backend, takes_triton
from pyg_setpool.ops.gradients import pull_back
from pyg_setpool.ops.operators import define, launcher
from pyg_setpool.ops.precision import COMPUTED_IN, widen, without_autocast
from pyg_setpool.segments import Segments, check_ptr


def can_attend_seeds(x: Tensor, segments: Segments, num_queries: int) -> bool:
    dtype = COMPUTED_IN.get(x.dtype, torch.float32)
    return (
        segments.weight is None
        and takes_triton(x, "attend", dtype)
        and has_few_queries(num_queries, (x.size(1),), dtype)
    )


def attend_seeds(
    x: Tensor, seeds: Tensor, weight: Tensor, bias: Tensor, ptr: Tensor, heads: int
) -> Tensor:
    """Multihead attention of ``seeds`` ``[K, C]`` over each set of ``relu(x)``: ``[sets, K, C]``.

    ``weight`` and ``bias`` are the input projections of ``torch.nn.MultiheadAttention``. The result
    is in at least float32, and precedes the output projection. Empty sets' rows mean nothing.
    """
    return _attend(widen(x), widen(seeds), widen(weight), widen(bias), ptr, heads)[0]


def seeds_by_reference(
    x: Tensor, seeds: Tensor, weight: Tensor, bias: Tensor, ptr: Tensor, heads: int
) -> Tensor:
    """The same in plain torch, which can be differentiated twice."""
    weights, biases, shape = weight.chunk(3), bias.chunk(3), (heads, x.size(1) // heads)
    query = F.linear(seeds, weights[0], biases[0]).unflatten(1, shape) / shape[1] ** 0.5
    keys, values = (F.linear(x.relu(), weights[i]).unflatten(1, shape) for i in (1, 2))
    settings = seeds.size(0), "softmax", True
    means = by_reference(keys, values, query.transpose(0, 1), None, None, ptr, *settings).total
    return means.transpose(1, 2).flatten(2) + biases[2]


def _check(x: Tensor, seeds: Any, weight: Any, bias: Any, ptr: Tensor, heads: int) -> None:
    require_backend("triton", x.device)
    check_ptr(ptr, x.size(0), None)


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
    x, seeds, weight, bias, ptr, *kept = ctx.saved_tensors
    if grad is None:
        return (None,) * 6
    if torch.is_grad_enabled():  # create_graph=True
        with without_autocast(x):
            reference = partial(seeds_by_reference, ptr=ptr, heads=ctx.heads)
            return *pull_back(reference, [x, seeds, weight, bias], [grad]), None, None
    return *_attend_backward(grad, x, seeds, weight, ptr, *kept, ctx.heads), None, None


_attend = define(
    "attend_seeds(Tensor x, Tensor seeds, Tensor weight, Tensor bias, Tensor ptr, SymInt heads) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    lambda *arguments: launcher("attend", "triton", "seeds").forward(*arguments),
    _shapes,
    check=_check,
    autograd=(_setup_context, _backward),
)
_attend_backward = define(
    "attend_seeds_backward(Tensor grad, Tensor x, Tensor seeds, Tensor weight, Tensor ptr, "
    "Tensor query, Tensor folded, Tensor total, Tensor norm, Tensor peak, Tensor logits, "
    "SymInt heads) -> (Tensor, Tensor, Tensor, Tensor)",
    lambda *arguments: launcher("attend", "triton", "seeds").backward(*arguments),
    _gradient_shapes,
)
