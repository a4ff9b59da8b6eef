"""The kernels that pool the sorted values of weighted sets, span by span, in float64.

A value's position is the total weight before it. So ``sum_weights`` and ``scan_spans`` first
compute each channel's ``starts`` ``[spans, 2, C]`` and ``totals`` ``[sets, 2, C]``: the weight and
the number of positive weights, before each span and in each set.
"""

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.gpu.jit import kernel
from pyg_setpool.ops.sort.gpu.integrals import (
    EXTREMES,
    FOURIER,
    WeightSum,
    add_to_bands,
    value_interval,
)
from pyg_setpool.ops.sort.gpu.kernels import fill_knots
from pyg_setpool.ops.sort.gpu.sorting import WARP
from pyg_setpool.ops.sort.gpu.spans import next_span, program_tile, row_offset


@kernel
def sum_weights(
    rows: tensor,
    weight: tensor,
    sums: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    tile_bits: tensor,
    channels: tensor,
) -> None:
    """Writes each span's weight and number of positive weights to ``sums`` ``[spans, 2, C]``."""
    tile, channel, pos, stop = program_tile(num_rows, tile_bits, channels)
    mask, zero = channel < channels, tl.zeros((WARP,), tl.float64)
    while pos < stop:
        span, pos = next_span(ptr, owner, pos, stop)
        weight_sum = WeightSum(zero, zero)
        for rank in range(span.first, span.end):
            row = tl.load(rows + row_offset(span, rank, channels) + channel, mask, 0)
            weight_sum = _add_weight(weight_sum, tl.load(weight + row, mask, 0))
        _store_pair(
            sums, span.set_id + tile, channel, channels, weight_sum.mass, weight_sum.positive
        )


@kernel
def integrate_spans(
    values: tensor,
    rows: tensor,
    weight: tensor,
    table: tensor,
    starts: tensor,
    totals: tensor,
    sums: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    tile_bits: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
) -> None:
    """Writes each span's sum of values times their factors to ``sums`` ``[spans, C]``."""
    tile, channel, pos, stop = program_tile(num_rows, tile_bits, channels)
    mask, table = channel < channels, table + channel
    while pos < stop:
        span, pos = next_span(ptr, owner, pos, stop)
        before = _load_weight_sum(starts, span.set_id + tile, channel, channels)
        set_total = _load_weight_sum(totals, span.set_id, channel, channels)
        total = tl.zeros((WARP,), tl.float64)
        for rank in range(span.first, span.end):
            cell = row_offset(span, rank, channels) + channel
            value, row = tl.load(values + cell, mask, 0), tl.load(rows + cell, mask, 0)
            after = _add_weight(before, tl.load(weight + row, mask, 0))
            interval = value_interval(
                value, before, after, set_total, table, mask, channels, knots, rule
            )
            total += interval.factor * value  # also where the factor is 0, so that a NaN shows
            before = after
        tl.store(sums + (span.set_id + tile) * channels + channel, total, mask)


@kernel
def integrate_backward(
    grad: tensor,
    values: tensor,
    rows: tensor,
    weight: tensor,
    table: tensor,
    starts: tensor,
    totals: tensor,
    grad_x: tensor,
    sums: tensor,
    terms: tensor,
    moves: tensor,
    needs_grad_weight: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    tile_bits: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
) -> None:
    """Writes ``grad_x``, and each tile's term of the table's gradient to ``sums``.

    ``sums`` is ``[tiles, knots, C]``. A weight moves the end of its own interval, both ends of the
    later ones, and the set's mass. If the weights need a gradient, ``moves`` ``[spans, 2, C]``
    receives each span's sums of the last two effects, and ``terms`` ``[N, C]`` the first effect
    minus the running sum of the second. ``finish_weight_gradient`` adds the rest.
    """
    tile, channel, pos, stop = program_tile(num_rows, tile_bits, channels)
    mask, zero, table = channel < channels, tl.zeros((WARP,), tl.float64), table + channel
    sums += tile * knots * channels + channel
    fill_knots(sums, knots, channels, mask, zero)
    grad_first, grad_last = zero, zero  # of the frequency, or of the extremes
    while pos < stop:
        span, pos = next_span(ptr, owner, pos, stop)
        before = _load_weight_sum(starts, span.set_id + tile, channel, channels)
        set_total = _load_weight_sum(totals, span.set_id, channel, channels)
        upstream = tl.load(grad + span.set_id * channels + channel, mask, 0).to(tl.float64)
        d_shift, d_mass = zero, zero
        for rank in range(span.first, span.end):
            cell = row_offset(span, rank, channels) + channel
            value, row = tl.load(values + cell, mask, 0), tl.load(rows + cell, mask, 0)
            after = _add_weight(before, tl.load(weight + row, mask, 0))
            interval = value_interval(
                value, before, after, set_total, table, mask, channels, knots, rule
            )
            tl.store(
                grad_x + row.to(tl.int64) * channels + channel, upstream * interval.factor, mask
            )
            before, term = after, upstream * value
            if rule == FOURIER:
                grad_first += term * interval.d_frequency
            else:
                add_to_bands(sums, interval, term, mask, channels, knots, rule)
                grad_first += tl.where(interval.is_lowest, term, 0)
                grad_last += tl.where(interval.is_highest, term, 0)
            if needs_grad_weight == 1:
                d_shift, d_mass = d_shift + term * interval.d_shift, d_mass + term * interval.d_mass
                tl.store(terms + cell, term * interval.d_end - d_shift, mask)
        if needs_grad_weight == 1:
            _store_pair(moves, span.set_id + tile, channel, channels, d_shift, d_mass)
    tl.store(sums, grad_first, mask & ((rule == FOURIER) | (rule == EXTREMES)))
    tl.store(sums + (knots - 1) * channels, grad_last, mask & (rule == EXTREMES))


@kernel
def finish_weight_gradient(
    terms: tensor,
    rows: tensor,
    earlier: tensor,
    totals: tensor,
    out: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    tile_bits: tensor,
    channels: tensor,
) -> None:
    """Writes each channel's term of each weight's gradient to ``out`` ``[N, C]``, in input order.

    ``earlier`` and ``totals`` are the scan of ``moves``.
    """
    tile, channel, pos, stop = program_tile(num_rows, tile_bits, channels)
    mask = channel < channels
    while pos < stop:
        span, pos = next_span(ptr, owner, pos, stop)
        earlier_shift, _ = _load_pair(earlier, span.set_id + tile, channel, channels)
        d_shift, d_mass = _load_pair(totals, span.set_id, channel, channels)
        for rank in range(span.first, span.end):
            cell = row_offset(span, rank, channels) + channel
            term = tl.load(terms + cell, mask, 0) + (d_shift - earlier_shift + d_mass)
            row = tl.load(rows + cell, mask, 0)
            tl.store(out + row.to(tl.int64) * channels + channel, term, mask)


@triton.jit
def _add_weight(weight_sum: WeightSum, weight: tensor) -> WeightSum:
    return WeightSum(weight_sum.mass + weight, weight_sum.positive + tl.where(weight > 0, 1.0, 0.0))


@triton.jit
def _load_weight_sum(pairs: tensor, number: tensor, channel: tensor, channels: tensor) -> WeightSum:
    mass, count = _load_pair(pairs, number, channel, channels)
    return WeightSum(mass, count)


@triton.jit
def _load_pair(
    pairs: tensor, number: tensor, channel: tensor, channels: tensor
) -> tuple[tensor, tensor]:
    cell, mask = pairs + number * 2 * channels + channel, channel < channels
    return tl.load(cell, mask, 0), tl.load(cell + channels, mask, 0)


@triton.jit
def _store_pair(
    pairs: tensor, number: tensor, channel: tensor, channels: tensor, first: tensor, second: tensor
) -> None:
    cell, mask = pairs + number * 2 * channels + channel, channel < channels
    tl.store(cell, first, mask)
    tl.store(cell + channels, second, mask)
