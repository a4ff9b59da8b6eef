"""Two matrix products on ragged sets.

They are each other's derivatives, so they can be differentiated any number of times, and they store
their inputs only.
"""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.attend.tiles import Tiles
from pyg_setpool.ops.precision import without_autocast
from pyg_setpool.segments import values_are_readable


def weighted_sums(weights: Tensor, values: Tensor, tiles: Tiles) -> Tensor:
    """``out[s, g, k] = sum over the rows i of set s of weights[i, g, k] * values[i, g]``."""
    return (_WeightedSums.apply if _records() else _weighted_sums)(weights, values, tiles)


def set_products(x: Tensor, matrices: Tensor, tiles: Tiles) -> Tensor:
    """``out[i, g] = matrices[s, g] @ x[i, g]``, where ``s`` is the set of row ``i``."""
    return (_SetProducts.apply if _records() else _set_products)(x, matrices, tiles)


def _records() -> bool:
    """Whether plain autograd is recording. torch.func and compilers see through the products."""
    return torch.is_grad_enabled() and not (
        torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
    )


def _weighted_sums(weights: Tensor, values: Tensor, tiles: Tiles) -> Tensor:
    with without_autocast(values):
        if tiles.spans is not None:
            left, right = weights.permute(1, 2, 0), values.transpose(0, 1)
            return torch.stack([left[:, :, rows] @ right[:, rows] for rows in tiles.spans])
        left = tiles.cut(weights)
        if tiles.even:
            return left.mT @ tiles.cut(values)
        parts = left.masked_fill_(tiles.spare[:, None, :, None], 0).mT @ tiles.cut(values)
    out = parts.new_zeros(tiles.num_sets + 1, *parts.shape[1:])
    return out.index_add_(0, tiles.owner, parts)[:-1]


def _set_products(x: Tensor, matrices: Tensor, tiles: Tiles) -> Tensor:
    with without_autocast(x):
        if tiles.spans is None:
            if not tiles.even:
                matrices = matrices.index_select(0, tiles.owner.clamp(max=tiles.num_sets - 1))
            return tiles.join(tiles.cut(x) @ matrices.mT)
        left, right = x.transpose(0, 1), matrices.mT
        if x.size(1) > 1 or not (values_are_readable(x) and values_are_readable(matrices)):
            parts = [left[:, rows] @ right[s] for s, rows in enumerate(tiles.spans)]
            return torch.cat([part.transpose(0, 1) for part in parts])
        out = x.new_empty(x.size(0), 1, matrices.size(2))
        for s, rows in enumerate(tiles.spans):
            torch.mm(x[rows, 0], right[s, 0], out=out[rows, 0])
        return out


class _WeightedSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, values: Tensor, tiles: Tiles) -> Tensor:
        ctx.save_for_backward(weights, values)
        ctx.tiles = tiles
        return _weighted_sums(weights, values, tiles)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (weights, values), needed = ctx.saved_tensors, ctx.needs_input_grad
        return (
            set_products(values, grad, ctx.tiles) if needed[0] else None,
            set_products(weights, grad.mT, ctx.tiles) if needed[1] else None,
            None,
        )


class _SetProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrices: Tensor, tiles: Tiles) -> Tensor:
        ctx.save_for_backward(x, matrices)
        ctx.tiles = tiles
        return _set_products(x, matrices, tiles)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, matrices), needed = ctx.saved_tensors, ctx.needs_input_grad
        return (
            set_products(grad, matrices.mT, ctx.tiles) if needed[0] else None,
            weighted_sums(grad, x, ctx.tiles) if needed[1] else None,
            None,
        )
