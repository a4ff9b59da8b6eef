"""Two matrix products on variable-size sets.

Each is the other's derivative, so both can be differentiated any number of times, and save only
their inputs. Exported programs refer to their operators, so the schemas must not change.
"""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool import _onnx
from pyg_setpool.ops.attend.cpu import launch
from pyg_setpool.ops.attend.tiles import Tiles
from pyg_setpool.ops.gradients import allows_custom_backward, save_inputs
from pyg_setpool.ops.precision import without_autocast
from pyg_setpool.segments import Segments, values_are_readable


def weighted_sums(weights: Tensor, values: Tensor, tiles: Tiles) -> Tensor:
    """Returns ``out[s, g, k] = sum of weights[i, g, k] * values[i, g]`` over the rows of set s."""
    if tiles.deferred:
        return _weighted_sums_operator(weights, values, tiles.ptr)
    product = _WeightedSums.apply if allows_custom_backward() else _weighted_sums
    return product(weights, values, tiles)


def set_products(x: Tensor, matrices: Tensor, tiles: Tiles) -> Tensor:
    """Returns ``out[i, g] = matrices[s, g] @ x[i, g]``, where ``s`` is the set of row ``i``."""
    if tiles.deferred:
        return _set_products_operator(x, matrices, tiles.ptr)
    return (_SetProducts.apply if allows_custom_backward() else _set_products)(x, matrices, tiles)


def _rows(x: Tensor, dim: int, rows: slice) -> Tensor:
    """Slices rows. Indexing all of them would call ``alias``, which batched gradients lack."""
    return x.narrow(dim, rows.start, rows.stop - rows.start)


def _weighted_sums(weights: Tensor, values: Tensor, tiles: Tiles) -> Tensor:
    if tiles.use_kernel and launch.supports(weights, values):
        return launch.weighted_sums(weights, values, tiles.ptr)
    with without_autocast(values):
        if tiles.spans is not None:
            left, right = weights.permute(1, 2, 0), values.transpose(0, 1)
            return torch.stack(
                [_rows(left, 2, rows) @ _rows(right, 1, rows) for rows in tiles.spans]
            )
        left = tiles.cut(weights)
        if tiles.uniform:
            return left.mT @ tiles.cut(values)
        parts = left.masked_fill_(tiles.padding[:, None, :, None], 0).mT @ tiles.cut(values)
    out = parts.new_zeros(tiles.num_sets + 1, *parts.shape[1:])
    return _onnx.add_rows(out, tiles.owner, parts)[:-1]


def _set_products(x: Tensor, matrices: Tensor, tiles: Tiles) -> Tensor:
    if tiles.use_kernel and launch.supports(x, matrices):
        return launch.set_products(x, matrices, tiles.ptr)
    with without_autocast(x):
        if tiles.spans is None:
            if not tiles.uniform:
                matrices = matrices.index_select(0, tiles.owner.clamp(max=tiles.num_sets - 1))
            return tiles.join(tiles.cut(x) @ matrices.mT)
        left, right = x.transpose(0, 1), matrices.mT
        if x.size(1) > 1 or not (values_are_readable(x) and values_are_readable(matrices)):
            parts = [_rows(left, 1, rows) @ right[s] for s, rows in enumerate(tiles.spans)]
            return torch.cat([part.transpose(0, 1) for part in parts])
        out = x.new_empty(x.size(0), 1, matrices.size(2))
        for s, rows in enumerate(tiles.spans):
            torch.mm(x[rows, 0], right[s, 0], out=out[rows, 0])
        return out


def _weighted_sums_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (weights, values, *ptr), needed = ctx.saved_tensors, ctx.needs_input_grad
    products, sets = (_set_products_operator, ptr[0]) if ptr else (set_products, ctx.tiles)
    return (
        products(values, grad, sets) if needed[0] else None,
        products(weights, grad.mT, sets) if needed[1] else None,
        None,
    )


def _set_products_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, matrices, *ptr), needed = ctx.saved_tensors, ctx.needs_input_grad
    products, sets = (_set_products_operator, ptr[0]) if ptr else (set_products, ctx.tiles)
    sums: Any = _weighted_sums_operator if ptr else weighted_sums
    return (
        products(grad, matrices.mT, sets) if needed[0] else None,
        sums(grad, x, sets) if needed[1] else None,
        None,
    )


class _WeightedSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, values: Tensor, tiles: Tiles) -> Tensor:
        ctx.save_for_backward(weights, values)
        ctx.tiles = tiles
        return _weighted_sums(weights, values, tiles)

    backward = staticmethod(_weighted_sums_backward)


class _SetProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrices: Tensor, tiles: Tiles) -> Tensor:
        ctx.save_for_backward(x, matrices)
        ctx.tiles = tiles
        return _set_products(x, matrices, tiles)

    backward = staticmethod(_set_products_backward)


@torch.library.custom_op("pyg_setpool::weighted_sums", mutates_args=())
def _weighted_sums_operator(weights: Tensor, values: Tensor, ptr: Tensor) -> Tensor:
    return _weighted_sums(weights, values, Tiles(Segments(ptr, None), len(values))).contiguous()


@torch.library.custom_op("pyg_setpool::set_products", mutates_args=())
def _set_products_operator(x: Tensor, matrices: Tensor, ptr: Tensor) -> Tensor:
    return _set_products(x, matrices, Tiles(Segments(ptr, None), len(x))).contiguous()


@_weighted_sums_operator.register_fake
def _weighted_sums_shape(weights: Tensor, values: Tensor, ptr: Tensor) -> Tensor:
    return values.new_empty(ptr.size(0) - 1, *weights.shape[1:], values.size(2))


@_set_products_operator.register_fake
def _set_products_shape(x: Tensor, matrices: Tensor, ptr: Tensor) -> Tensor:
    return x.new_empty(x.size(0), *matrices.shape[1:3])


_weighted_sums_operator.register_autograd(_weighted_sums_backward, setup_context=save_inputs)
_set_products_operator.register_autograd(_set_products_backward, setup_context=save_inputs)
