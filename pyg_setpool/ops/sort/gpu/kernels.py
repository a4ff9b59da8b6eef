"""The kernels that pool or resample the sorted values of unweighted sets, span by span.

Every tensor is contiguous, with the channels last: a table is ``[knots, C]``.
"""

import math

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.gpu.jit import kernel
from pyg_setpool.ops.sort.gpu.rules import Strip, apply_rule
from pyg_setpool.ops.sort.gpu.sorting import WARP
from pyg_setpool.ops.sort.gpu.spans import next_span, program_tile, row_offset, triangle_wave

_LN_2 = tl.constexpr(math.log(2))


@kernel
def pool_spans(
    values: tensor,
    table: tensor,
    sums: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    tile_bits: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
) -> None:
    """Writes each span's sum of values times rank weights to ``sums`` ``[spans, C]``."""
    tile, channel, pos, stop = program_tile(num_rows, tile_bits, channels)
    mask, one = channel < channels, tl.full((WARP,), 1, values.dtype.element_ty)
    strip = Strip(channels, mask, one, table + channel, values + channel, None, None, None, None)
    while pos < stop:
        span, pos = next_span(ptr, owner, pos, stop)
        total = apply_rule(span, strip, knots, rule)
        tl.store(sums + (span.set_id + tile) * channels + channel, total, mask)


@kernel
def pool_backward(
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
    needs_grad_x: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    tile_bits: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
) -> None:
    """Writes ``grad_x`` if it is needed, and each tile's terms of the other gradients.

    ``sums`` ``[tiles, knots + 2, C]`` receives those of the table, the offset and the exponent.
    """
    tile, channel, pos, stop = program_tile(num_rows, tile_bits, channels)
    mask, zero = channel < channels, tl.zeros((WARP,), grad.dtype.element_ty)
    values, rows, table = values + channel, rows + channel, table + channel
    sums += tile * (knots + 2) * channels + channel
    fill_knots(sums, knots, channels, mask, zero)
    offset = tl.load(offset + channel, mask & (has_offset == 1), 0)
    power, slope = triangle_wave(tl.load(exponent + channel, mask & (has_exponent == 1), 0))
    grad_offset, grad_power = zero, zero
    while pos < stop:
        span, pos = next_span(ptr, owner, pos, stop)
        upstream, logarithm = tl.load(grad + span.set_id * channels + channel, mask, 0), zero
        if has_exponent == 1:
            logarithm += tl.log2(span.n.to(zero.dtype))
            upstream *= tl.exp2(logarithm * power)
        scale = tl.where(has_offset == 1, -upstream, upstream)
        strip = Strip(
            channels, mask, scale, table, values, rows, grad_x + channel, needs_grad_x == 1, sums
        )
        total = apply_rule(span, strip, knots, rule)
        once_per_set = tl.where(span.first == 0, upstream, 0)
        grad_offset += once_per_set
        grad_power += (once_per_set * offset + scale * total) * logarithm
    ln_2 = tl.full((), _LN_2, zero.dtype)
    tl.store(sums + knots * channels, grad_offset, mask)
    tl.store(sums + (knots + 1) * channels, grad_power * slope * ln_2, mask)


@kernel
def resample_spans(
    values: tensor,
    sums: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    tile_bits: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
) -> None:
    """Writes each span's contribution to each knot to ``sums`` ``[spans, knots, C]``."""
    tile, channel, pos, stop = program_tile(num_rows, tile_bits, channels)
    mask, one = channel < channels, tl.full((WARP,), 1, values.dtype.element_ty)
    values += channel
    while pos < stop:
        span, pos = next_span(ptr, owner, pos, stop)
        # A NaN must show even if no knot reads its rank, which is the first or the last.
        first = tl.load(values + row_offset(span, 0, channels), mask, 0)
        last = tl.load(values + row_offset(span, span.n - 1, channels), mask, 0)
        initial = tl.where(first != first, first, tl.where(last != last, last, 0))
        span_sums = sums + (span.set_id + tile) * knots * channels + channel
        fill_knots(span_sums, knots, channels, mask, initial)
        strip = Strip(channels, mask, one, None, values, None, None, None, span_sums)
        apply_rule(span, strip, knots, rule)


@kernel
def resample_backward(
    grad: tensor,
    rows: tensor,
    grad_x: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    tile_bits: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
) -> None:
    """Writes ``grad_x``, using each set's row of ``grad`` ``[sets, knots, C]`` as its table."""
    _, channel, pos, stop = program_tile(num_rows, tile_bits, channels)
    mask, one = channel < channels, tl.full((WARP,), 1, grad.dtype.element_ty)
    rows, grad_x = rows + channel, grad_x + channel
    while pos < stop:
        span, pos = next_span(ptr, owner, pos, stop)
        table = grad + span.set_id * knots * channels + channel
        apply_rule(
            span, Strip(channels, mask, one, table, None, rows, grad_x, mask, None), knots, rule
        )


@triton.jit
def fill_knots(sums: tensor, knots: tensor, channels: tensor, mask: tensor, value: tensor) -> None:
    for knot in range(knots):
        tl.store(sums + knot * channels, value, mask)
