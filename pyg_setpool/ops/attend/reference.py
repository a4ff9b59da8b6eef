"""The attend primitive in plain torch: any activation, device and order of derivative."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool.ops.attend.products import weighted_sums
from pyg_setpool.ops.attend.sums import ACTIVATIONS, Activation, Sums, finite_peak
from pyg_setpool.ops.attend.tiles import Tiles
from pyg_setpool.ops.attend.weights import weighted_exp
from pyg_setpool.ops.gradients import vjp
from pyg_setpool.ops.precision import without_autocast
from pyg_setpool.segments import Segments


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
    """Returns the ``Sums`` under the logits ``keys @ query.mT + offset``, as ``[sets, G, K, *]``.

    Args:
        keys: ``[N, G, D]``.
        values: ``[N, G, *]``, or None if the keys are the values.
        query: ``[G, K, D]``.
        offset: ``[G, K]``.
        weight: The elements' weights, ``[N]``.
        ptr: Where the sets start.
        slots: How many consecutive queries belong to one head.
        activation: A key of ``ACTIVATIONS``.
        divide: Whether to divide the total by the norm. Then only the total has a gradient.
    """
    logits, tiles = compute_logits(keys, query), Tiles(Segments(ptr, None), keys.size(0))
    logits = logits if offset is None else logits + offset
    by_head = logits.reshape(keys.size(0), query.size(0) * query.size(1) // slots, slots)
    source = keys if values is None else values
    sums = sums_from_logits(by_head, source, weight, tiles, ACTIVATIONS[activation])
    shape = tiles.num_sets, *query.shape[:2], source.size(2)
    total = sums.mean() if divide else sums.total
    return Sums(total.reshape(shape), sums.norm.reshape(shape[:3]), sums.peak.reshape(shape[:3]))


def attention_sums_backward(
    grads: Sequence[Tensor],
    inputs: Sequence[Tensor | None],
    ptr: Tensor,
    slots: int,
    activation: str,
    divide: bool,
) -> tuple[Any, ...]:
    """Returns the gradients of the first five arguments of ``attention_sums``, the ``inputs``.

    ``grads`` are those of the total and the norm. The kernels' backward passes call this when their
    result must be differentiable or batched.
    """
    count = 1 if divide else 2  # of the outputs that have a gradient

    def outputs(keys: Tensor, values: Any, query: Tensor, offset: Any, weight: Any) -> Any:
        sums = attention_sums(keys, values, query, offset, weight, ptr, slots, activation, divide)
        return sums[:count]

    with without_autocast(ptr):
        return vjp(outputs, inputs, grads[:count])


def attend_seeds(
    x: Tensor, seeds: Tensor, weight: Tensor, bias: Tensor, ptr: Tensor, heads: int
) -> Tensor:
    """Computes ``pma.attend_seeds``."""
    weights, biases, shape = weight.chunk(3), bias.chunk(3), (heads, x.size(1) // heads)
    query = F.linear(seeds, weights[0], biases[0]).unflatten(1, shape) / shape[1] ** 0.5
    keys, values = (F.linear(x.relu(), weights[i]).unflatten(1, shape) for i in (1, 2))
    settings = seeds.size(0), "softmax", True
    means = attention_sums(keys, values, query.transpose(0, 1), None, None, ptr, *settings).total
    return means.transpose(1, 2).flatten(2) + biases[2]


def sums_from_logits(
    logits: Tensor, values: Tensor, weight: Tensor | None, tiles: Tiles, activation: Activation
) -> Sums:
    """Returns the ``Sums`` of ``values`` ``[N, G, D]`` under ``logits`` ``[N, heads, slots]``.

    ``G`` is the number of heads, or 1 if they share the values. ``weight`` ``[N]`` holds the
    elements' weights.
    """
    log_weight, shape = activation.log_weight(logits), (tiles.num_sets, *logits.shape[1:])
    if not activation.divided:
        peak, shares = logits.new_zeros(shape), log_weight.exp()
        shares = shares if weight is None else shares * weight[:, None, None]
    elif weight is None:
        peak = tiles.max(log_weight.detach())
        shares = tiles.subtract(log_weight, finite_peak(peak)).exp_()
    else:
        peak = tiles.max(log_weight.detach() + weight.detach().log()[:, None, None])
        shares = weighted_exp(tiles.subtract(log_weight, finite_peak(peak)), weight)
    groups = values.size(1)
    by_group = shares.flatten(1).unflatten(1, (groups, shape[1] * shape[2] // groups))
    total = weighted_sums(by_group, values, tiles).reshape(*shape, values.size(2))
    return Sums(total, tiles.sum(shares), peak)


def compute_logits(keys: Tensor, query: Tensor) -> Tensor:
    """Multiplies ``keys`` ``[N, G, D]`` by ``query`` ``[G, K, D]`` to ``[N, G, K]``."""
    if query.shape[:2] == (1, 1) and torch.compiler.is_compiling():
        # Inductor branches on the size of an outer product, which the gradient of a matmul is here.
        return (keys * query).sum(2, keepdim=True)
    if keys.size(1) == 1:
        return (keys.squeeze(1) @ query[0].T)[:, None]
    return (keys.transpose(0, 1) @ query.mT).transpose(0, 1)
