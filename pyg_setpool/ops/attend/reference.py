"""Attention sums for any activation and device, in differentiable torch."""

import torch
from torch import Tensor

from pyg_setpool.ops.attend.products import weighted_sums
from pyg_setpool.ops.attend.sums import Activation, Sums
from pyg_setpool.ops.attend.tiles import Tiles


def attention_sums(logits: Tensor, values: Tensor, tiles: Tiles, activation: Activation) -> Sums:
    """Takes ``logits`` ``[N, heads, slots]``, and ``values`` ``[N, G, D]`` with a row for each
    head, or with one that all heads share."""
    log_weight, shape = activation.log_weight(logits), (tiles.num_sets, *logits.shape[1:])
    if activation.divided:
        peak = tiles.max(log_weight.detach())
        weight = tiles.subtract(log_weight, peak).exp_()
    else:
        peak, weight = logits.new_zeros(shape), log_weight.exp()
    groups = values.size(1)
    by_group = weight.flatten(1).unflatten(1, (groups, shape[1] * shape[2] // groups))
    total = weighted_sums(by_group, values, tiles).reshape(*shape, values.size(2))
    return Sums(total, tiles.sum(weight), peak)


def logits_of(keys: Tensor, query: Tensor) -> Tensor:
    """``keys`` ``[N, G, D]`` and ``query`` ``[G, K, D]`` give ``[N, G, K]``."""
    if query.shape[:2] == (1, 1) and torch.compiler.is_compiling():
        # Inductor branches on the size of an outer product, which the gradient of a matmul is here.
        return (keys * query).sum(2, keepdim=True)
    if keys.size(1) == 1:
        return (keys.squeeze(1) @ query[0].T)[:, None]
    return (keys.transpose(0, 1) @ query.mT).transpose(0, 1)
