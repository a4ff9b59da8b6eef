"""Attention sums for any activation and device, in differentiable torch."""

import torch
from torch import Tensor

from pyg_setpool.ops.attend.products import weighted_sums
from pyg_setpool.ops.attend.sums import Activation, Sums, finite_peak
from pyg_setpool.ops.attend.tiles import Tiles
from pyg_setpool.ops.attend.weights import weighted_exp


def attention_sums(
    logits: Tensor, values: Tensor, weight: Tensor | None, tiles: Tiles, activation: Activation
) -> Sums:
    """Takes ``logits`` ``[N, heads, slots]``, and ``values`` ``[N, G, D]`` with a row for each
    head, or with one that all heads share. ``weight`` ``[N]`` is the elements' own."""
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


def logits_of(keys: Tensor, query: Tensor) -> Tensor:
    """``keys`` ``[N, G, D]`` and ``query`` ``[G, K, D]`` give ``[N, G, K]``."""
    if query.shape[:2] == (1, 1) and torch.compiler.is_compiling():
        # Inductor branches on the size of an outer product, which the gradient of a matmul is here.
        return (keys * query).sum(2, keepdim=True)
    if keys.size(1) == 1:
        return (keys.squeeze(1) @ query[0].T)[:, None]
    return (keys.transpose(0, 1) @ query.mT).transpose(0, 1)
