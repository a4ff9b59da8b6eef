"""The forward and backward kernels. None uses atomics, so results repeat exactly.

``sets`` lists the sets that a launch serves, each of 1 to ``LENGTH`` elements. ``weight`` is
``[knots, channels]``, and every matrix is contiguous.
"""

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.sort.gpu.keys import reorder, sorted_values
from pyg_setpool.ops.sort.gpu.taps import FSPOOL, coefficient, knots_of, ranks_of

# Triton would otherwise compile again whenever one of these is 1 or a multiple of 16.
_VARYING = ("sets", "num_sets", "num_parts", "knots", "rule")
_kernel = triton.jit(do_not_specialize=_VARYING)


@_kernel
def forward(
    x: tensor,
    weight: tensor,
    ptr: tensor,
    order: tensor,
    sets: tensor,
    out: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
    LENGTH: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    own, start, n, channel = _task(ptr, sets, channels, WIDTH)
    rank = tl.arange(0, LENGTH)[None, :]
    real = (rank < n) & (channel < channels)
    values = tl.load(x + _rows(order, start, rank, n) * channels + channel, real, 0)
    values = sorted_values(values, rank < n, rule == FSPOOL)
    by_rank = _weights(weight, rule, rank, channel, n, knots, channels)
    total = tl.sum(tl.where(real, values * by_rank, 0), 1, keep_dims=True)
    tl.store(out + own * channels + channel, total, channel < channels)


@_kernel
def backward(
    x: tensor,
    weight: tensor,
    ptr: tensor,
    order: tensor,
    sets: tensor,
    grad: tensor,
    grad_x: tensor,
    ranked: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
    LENGTH: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Also writes the sorted values times the gradient to ``ranked``, for ``backward_weight``."""
    own, start, n, channel = _task(ptr, sets, channels, WIDTH)
    rank = tl.arange(0, LENGTH)[None, :]
    real = (rank < n) & (channel < channels)
    values, place = tl.load(x + _rows(order, start, rank, n) * channels + channel, real, 0), rank
    if values.dtype == tl.float64:
        place = reorder(place, values, rank < n, rule == FSPOOL, LOW_HALF=True)
        values = tl.load(x + _rows(order, start, place, n) * channels + channel, real, 0)
    place = reorder(place, values, rank < n, rule == FSPOOL, LOW_HALF=False)
    source = _rows(order, start, place, n) * channels + channel
    upstream = tl.load(grad + own * channels + channel, channel < channels, 0)
    by_rank = _weights(weight, rule, rank, channel, n, knots, channels)
    tl.store(grad_x + source, by_rank * upstream, real)
    values = tl.load(x + source, real, 0)
    tl.store(ranked + (start + rank) * channels + channel, values * upstream, real)


@_kernel
def backward_weight(
    ranked: tensor,
    ptr: tensor,
    sets: tensor,
    parts: tensor,
    num_sets: tensor,
    num_parts: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
    WIDTH: tl.constexpr,
) -> None:
    """A program adds up one knot's gradient over a share of the sets.

    ``parts`` is ``[num_parts, knots, channels]``.
    """
    row, channel = _split_program(channels, WIDTH)
    knot = row % knots
    total = tl.zeros((WIDTH,), parts.dtype.element_ty)
    for i in range(row // knots, num_sets, num_parts):
        _, start, n = _set(ptr, sets, i)
        first, end = ranks_of(rule, knot, n, knots)
        for rank in range(first, end):
            values = tl.load(ranked + (start + rank) * channels + channel, channel < channels, 0)
            total += coefficient(rule, rank, knot, n, knots, total.dtype) * values
    tl.store(parts + row.to(tl.int64) * channels + channel, total, channel < channels)


@triton.jit
def _split_program(channels: tensor, WIDTH: tl.constexpr) -> tuple[tensor, tensor]:
    blocks = (channels + WIDTH - 1) // WIDTH
    return tl.program_id(0) // blocks, tl.program_id(0) % blocks * WIDTH + tl.arange(0, WIDTH)


@triton.jit
def _set(ptr: tensor, sets: tensor, i: tensor) -> tuple[tensor, tensor, tensor]:
    own = tl.load(sets + i)
    start = tl.load(ptr + own)
    return own, start, (tl.load(ptr + own + 1) - start).to(tl.int32)


@triton.jit
def _task(
    ptr: tensor, sets: tensor, channels: tensor, WIDTH: tl.constexpr
) -> tuple[tensor, tensor, tensor, tensor]:
    """This program's set, its first row and size, and a column of channels."""
    i, channel = _split_program(channels, WIDTH)
    own, start, n = _set(ptr, sets, i)
    return own, start, n, channel[:, None]


@triton.jit
def _rows(order: tensor, start: tensor, place: tensor, n: tensor) -> tensor:
    return tl.load(order + start + place, place < n, 0)


@triton.jit
def _weights(
    weight: tensor,
    rule: tensor,
    rank: tensor,
    channel: tensor,
    n: tensor,
    knots: tensor,
    channels: tensor,
) -> tensor:
    """The weight of each channel and rank."""
    first, end = knots_of(rule, rank, n, knots)
    end = tl.where(rank < n, end, first)
    total = tl.zeros((channel.shape[0], rank.shape[1]), weight.dtype.element_ty)
    for step in range(tl.max(end - first)):
        knot = first + step
        wanted = (knot < end) & (channel < channels)
        value = tl.load(weight + knot.to(tl.int64) * channels + channel, wanted, 0)
        total += coefficient(rule, rank, knot, n, knots, total.dtype) * value
    return total
