"""Launches ``attend/pma.py``. The projections' gradients are written directly into one buffer."""

import torch
import triton.language as tl
from torch import Tensor
from triton.language import tensor

from pyg_setpool.ops.attend.gpu import launch
from pyg_setpool.ops.gpu.jit import kernel, start
from pyg_setpool.ops.precision import without_autocast


def forward(
    x: Tensor, seeds: Tensor, weight: Tensor, bias: Tensor, ptr: Tensor, heads: int
) -> tuple[Tensor, ...]:
    """Returns the result, followed by what the backward pass needs.

    That is the scaled queries ``[K, C]``, their products with the key projection
    ``[1, K * heads, C]``, the fields of ``Sums``, and the logits.
    """
    count, channels = seeds.shape
    folded = x.new_empty(1, count * heads, channels)
    launch.check_operands(x[:, None], x[:, None], folded, None, len(ptr) - 1)
    query_weight, key_weight, value_weight = weight.view(3, heads, -1, channels)
    query_bias, _, value_bias = bias.view(3, heads, 1, -1)  # softmax cancels the keys' bias
    scale = (channels // heads) ** -0.5
    with without_autocast(x):
        query_weight = query_weight.flatten(0, 1)
        query = torch.addmm(query_bias.flatten(), seeds, query_weight.T, beta=scale, alpha=scale)
        torch.bmm(_by_head(query, heads, split=True), key_weight, out=_by_head(folded, heads))
        saved = launch.few_forward(x[:, None], None, folded, None, ptr, divide=True, relu=True)
        out = x.new_empty(len(ptr) - 1, count, channels)
        means = _by_head(saved[0], heads)
        torch.baddbmm(value_bias, means, value_weight.mT, out=_by_head(out, heads, split=True))
    return out, query, folded, *saved


def backward(
    grad: Tensor,
    x: Tensor,
    seeds: Tensor,
    weight: Tensor,
    ptr: Tensor,
    query: Tensor,
    folded: Tensor,
    total: Tensor,
    norm: Tensor,
    peak: Tensor,
    logits: Tensor,
    heads: int,
) -> tuple[Tensor, ...]:
    """Returns the gradients of ``x``, the seeds, the weight and the bias."""
    count, channels = seeds.shape
    query_weight, key_weight, value_weight = weight.contiguous().chunk(3)
    grad_weight, grad_bias = weight.new_empty(weight.shape), weight.new_empty(3 * channels)
    grad_total, grad_query = total.new_empty(total.shape), query.new_empty(query.shape)
    grad = grad.contiguous()
    with without_autocast(x):
        by_head, shape = _by_head(grad, heads, split=True), (heads, -1, channels)
        torch.bmm(by_head, value_weight.view(shape), out=_by_head(grad_total, heads))
        torch.bmm(by_head.mT, _by_head(total, heads), out=grad_weight[2 * channels :].view(shape))
        torch.sum(grad, (0, 1), out=grad_bias[2 * channels :])

        rows, saved = x[:, None], (total, norm, peak, logits)
        grad_x, _, grad_folded = launch.few_backward(
            grad_total, None, rows, None, folded, None, ptr, saved, relu=True
        )
        inputs = grad_folded, query.contiguous(), seeds.contiguous(), key_weight
        outputs = grad_weight, grad_bias, grad_query
        scale = (channels // heads) ** -0.5  # a constant, since arguments have single precision
        block = 1 << (count - 1).bit_length()
        constants = {"SCALE": scale, "SEEDS": block, "COLUMNS": 128, "num_warps": 1}
        start(
            projections_backward, channels, *inputs, *outputs, count, heads, channels, **constants
        )
        return grad_x[:, 0], grad_query @ query_weight, grad_weight, grad_bias


def _by_head(rows: Tensor, heads: int, split: bool = False) -> Tensor:
    """Views rows as ``[heads, *, width]``.

    With ``split``, each row is divided among the heads. Otherwise the rows cycle through the heads.
    """
    width = rows.size(-1) // heads if split else rows.size(-1)
    return rows.view(rows.numel() // (heads * width), heads, width).transpose(0, 1)


@kernel
def projections_backward(
    grad_folded: tensor,
    query: tensor,
    seeds: tensor,
    key_weight: tensor,
    grad_weight: tensor,
    grad_bias: tensor,
    grad_query: tensor,
    count: tensor,
    heads: tensor,
    channels: tensor,
    SCALE: tl.constexpr,
    SEEDS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Writes the gradients of one row of the query and key projections, and of its queries."""
    row, width = tl.program_id(0), channels // heads
    seed = tl.arange(0, SEEDS)[:, None]
    queries = tl.load(query + seed * channels + row, seed < count, 0)
    grad_folded += (seed * heads + row // width) * channels

    products = tl.zeros((SEEDS, COLUMNS), queries.dtype)
    for offset in range(0, channels, COLUMNS):
        column = offset + tl.arange(0, COLUMNS)[None, :]
        cell, mask = row * channels + column, column < channels
        grads = tl.load(grad_folded + column, mask & (seed < count), 0)
        products += grads * tl.load(key_weight + cell, mask, 0)
        key_grad = tl.sum(grads * queries, 0, keep_dims=True)
        tl.store(grad_weight + channels * channels + cell, key_grad, mask)
    query_grads = tl.sum(products, 1, keep_dims=True) * tl.full((), SCALE, queries.dtype)

    for offset in range(0, channels, COLUMNS):
        column = offset + tl.arange(0, COLUMNS)[None, :]
        cell, mask = row * channels + column, column < channels
        entries = tl.load(seeds + seed * channels + column, mask & (seed < count), 0)
        tl.store(grad_weight + cell, tl.sum(query_grads * entries, 0, keep_dims=True), mask)
    tl.store(grad_query + seed * channels + row, query_grads, seed < count)
    tl.store(grad_bias + row, tl.sum(tl.where(seed < count, query_grads, 0)))
    tl.store(grad_bias + channels + row, 0.0)
