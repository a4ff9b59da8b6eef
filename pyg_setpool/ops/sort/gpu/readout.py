"""Maps sorted values to pooled ones or to knots, and their gradients back, piece by piece.

Every tensor is contiguous, with the channels last: a table is ``[knots, C]``.
"""

import math

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.gpu.jit import kernel
from pyg_setpool.ops.sort.gpu.pieces import cell_of, next_piece, power_of, take_part
from pyg_setpool.ops.sort.gpu.sorting import WARP
from pyg_setpool.ops.sort.gpu.walk import Strip, walk

_LN_2 = tl.constexpr(math.log(2))


@kernel
def weigh_pieces(
    values: tensor,
    table: tensor,
    sums: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    part_bits: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
) -> None:
    """Each piece's sum of its values under their ranks' weights: ``sums`` ``[pieces, C]``."""
    part, channel, at, stop = take_part(num_rows, part_bits, channels)
    real, one = channel < channels, tl.full((WARP,), 1, values.dtype.element_ty)
    strip = Strip(channels, real, one, table + channel, values + channel, None, None, None, None)
    while at < stop:
        piece, at = next_piece(ptr, owner, at, stop)
        total = walk(piece, strip, knots, rule)
        tl.store(sums + (piece.own + part) * channels + channel, total, real)


@kernel
def weigh_backward(
    grad: tensor,
    values: tensor,
    rows: tensor,
    table: tensor,
    offset: tensor,
    exponent: tensor,
    grad_x: tensor,
    sums: tensor,
    has_offset: tensor,
    has_exponent: tensor,
    of_x: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    part_bits: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
) -> None:
    """Writes ``grad_x`` if ``of_x``, and to ``sums`` ``[parts, knots + 2, C]`` each part's terms
    of the gradients of the table, the offset and the exponent."""
    part, channel, at, stop = take_part(num_rows, part_bits, channels)
    real, zero = channel < channels, tl.zeros((WARP,), grad.dtype.element_ty)
    values, rows, table = values + channel, rows + channel, table + channel
    sums += part * (knots + 2) * channels + channel
    fill_knots(sums, knots, channels, real, zero)
    offset = tl.load(offset + channel, real & (has_offset == 1), 0)
    power, slope = power_of(tl.load(exponent + channel, real & (has_exponent == 1), 0))
    grad_offset, grad_power = zero, zero
    while at < stop:
        piece, at = next_piece(ptr, owner, at, stop)
        upstream, logarithm = tl.load(grad + piece.own * channels + channel, real, 0), zero
        if has_exponent == 1:
            logarithm += tl.log2(piece.n.to(zero.dtype))
            upstream *= tl.exp2(logarithm * power)
        scale = tl.where(has_offset == 1, -upstream, upstream)
        strip = Strip(channels, real, scale, table, values, rows, grad_x + channel, of_x == 1, sums)
        total = walk(piece, strip, knots, rule)
        once_per_set = tl.where(piece.first == 0, upstream, 0)
        grad_offset += once_per_set
        grad_power += (once_per_set * offset + scale * total) * logarithm
    ln_2 = tl.full((), _LN_2, zero.dtype)
    tl.store(sums + knots * channels, grad_offset, real)
    tl.store(sums + (knots + 1) * channels, grad_power * slope * ln_2, real)


@kernel
def resample_pieces(
    values: tensor,
    sums: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    part_bits: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
) -> None:
    """What each knot takes from each piece: ``sums`` ``[pieces, knots, C]``."""
    part, channel, at, stop = take_part(num_rows, part_bits, channels)
    real, one = channel < channels, tl.full((WARP,), 1, values.dtype.element_ty)
    values += channel
    while at < stop:
        piece, at = next_piece(ptr, owner, at, stop)
        # A NaN must show even if no knot reads its rank, which is the first or the last.
        first = tl.load(values + cell_of(piece, 0, channels), real, 0)
        last = tl.load(values + cell_of(piece, piece.n - 1, channels), real, 0)
        blank = tl.where(first != first, first, tl.where(last != last, last, 0))
        own_sums = sums + (piece.own + part) * knots * channels + channel
        fill_knots(own_sums, knots, channels, real, blank)
        strip = Strip(channels, real, one, None, values, None, None, None, own_sums)
        walk(piece, strip, knots, rule)


@kernel
def resample_backward(
    grad: tensor,
    rows: tensor,
    grad_x: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    part_bits: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
) -> None:
    """Writes ``grad_x``. Each set's table is its part of ``grad`` ``[sets, knots, C]``."""
    _, channel, at, stop = take_part(num_rows, part_bits, channels)
    real, one = channel < channels, tl.full((WARP,), 1, grad.dtype.element_ty)
    rows, grad_x = rows + channel, grad_x + channel
    while at < stop:
        piece, at = next_piece(ptr, owner, at, stop)
        table = grad + piece.own * knots * channels + channel
        walk(piece, Strip(channels, real, one, table, None, rows, grad_x, real, None), knots, rule)


@triton.jit
def fill_knots(sums: tensor, knots: tensor, channels: tensor, real: tensor, value: tensor) -> None:
    for knot in range(knots):
        tl.store(sums + knot * channels, value, real)
