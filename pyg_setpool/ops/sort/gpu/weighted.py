"""The kernels for weighted sets, piece by piece. They compute in float64.

A value's place is the total weight before it. So ``sum_weights`` and ``scan_pieces`` first find,
in each channel, the ``starts`` ``[pieces, 2, C]`` and the ``totals`` ``[sets, 2, C]``: the weight
and the number of positive weights, before each piece and in each set.
"""

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.gpu.jit import kernel
from pyg_setpool.ops.sort.gpu.cover import EXTREMES, FOURIER, Tally, add_to_bands, cover_of
from pyg_setpool.ops.sort.gpu.pieces import cell_of, next_piece, take_part
from pyg_setpool.ops.sort.gpu.readout import fill_knots
from pyg_setpool.ops.sort.gpu.sorting import WARP


@kernel
def sum_weights(
    rows: tensor,
    weight: tensor,
    sums: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    part_bits: tensor,
    channels: tensor,
) -> None:
    """Each piece's weight and number of positive weights: ``sums`` ``[pieces, 2, C]``."""
    part, channel, at, stop = take_part(num_rows, part_bits, channels)
    real, zero = channel < channels, tl.zeros((WARP,), tl.float64)
    while at < stop:
        piece, at = next_piece(ptr, owner, at, stop)
        tally = Tally(zero, zero)
        for rank in range(piece.first, piece.end):
            row = tl.load(rows + cell_of(piece, rank, channels) + channel, real, 0)
            tally = _count_in(tally, tl.load(weight + row, real, 0))
        _store_pair(sums, piece.own + part, channel, channels, tally.mass, tally.positive)


@kernel
def integrate_pieces(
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
    part_bits: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
) -> None:
    """Each piece's sum of its values times their factors: ``sums`` ``[pieces, C]``."""
    part, channel, at, stop = take_part(num_rows, part_bits, channels)
    real, table = channel < channels, table + channel
    while at < stop:
        piece, at = next_piece(ptr, owner, at, stop)
        before = _load_tally(starts, piece.own + part, channel, channels)
        whole = _load_tally(totals, piece.own, channel, channels)
        total = tl.zeros((WARP,), tl.float64)
        for rank in range(piece.first, piece.end):
            cell = cell_of(piece, rank, channels) + channel
            value, row = tl.load(values + cell, real, 0), tl.load(rows + cell, real, 0)
            after = _count_in(before, tl.load(weight + row, real, 0))
            cover = cover_of(value, before, after, whole, table, real, channels, knots, rule)
            total += cover.factor * value  # also where the factor is 0, so that a NaN shows
            before = after
        tl.store(sums + (piece.own + part) * channels + channel, total, real)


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
    of_weight: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    part_bits: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
) -> None:
    """Writes ``grad_x``, and each part's term of the table's gradient to ``sums``
    ``[parts, knots, C]``.

    A weight moves the end of its own value, both ends of the later values, and the set's mass. If
    ``of_weight``, ``moves`` ``[pieces, 2, C]`` gets each piece's sums for the last two effects, and
    ``terms`` ``[N, C]`` the first, less the second's sum so far. ``finish_terms`` adds the rest.
    """
    part, channel, at, stop = take_part(num_rows, part_bits, channels)
    real, zero, table = channel < channels, tl.zeros((WARP,), tl.float64), table + channel
    sums += part * knots * channels + channel
    fill_knots(sums, knots, channels, real, zero)
    grad_first, grad_last = zero, zero  # of the frequency, or of the extremes
    while at < stop:
        piece, at = next_piece(ptr, owner, at, stop)
        before = _load_tally(starts, piece.own + part, channel, channels)
        whole = _load_tally(totals, piece.own, channel, channels)
        upstream = tl.load(grad + piece.own * channels + channel, real, 0).to(tl.float64)
        by_shift, by_mass = zero, zero
        for rank in range(piece.first, piece.end):
            cell = cell_of(piece, rank, channels) + channel
            value, row = tl.load(values + cell, real, 0), tl.load(rows + cell, real, 0)
            after = _count_in(before, tl.load(weight + row, real, 0))
            cover = cover_of(value, before, after, whole, table, real, channels, knots, rule)
            tl.store(grad_x + row.to(tl.int64) * channels + channel, upstream * cover.factor, real)
            before, term = after, upstream * value
            if rule == FOURIER:
                grad_first += term * cover.by_frequency
            else:
                add_to_bands(sums, cover, term, real, channels, knots, rule)
                grad_first += tl.where(cover.is_lowest, term, 0)
                grad_last += tl.where(cover.is_highest, term, 0)
            if of_weight == 1:
                by_shift, by_mass = by_shift + term * cover.by_shift, by_mass + term * cover.by_mass
                tl.store(terms + cell, term * cover.by_end - by_shift, real)
        if of_weight == 1:
            _store_pair(moves, piece.own + part, channel, channels, by_shift, by_mass)
    tl.store(sums, grad_first, real & ((rule == FOURIER) | (rule == EXTREMES)))
    tl.store(sums + (knots - 1) * channels, grad_last, real & (rule == EXTREMES))


@kernel
def finish_terms(
    terms: tensor,
    rows: tensor,
    earlier: tensor,
    totals: tensor,
    out: tensor,
    ptr: tensor,
    owner: tensor,
    num_rows: tensor,
    part_bits: tensor,
    channels: tensor,
) -> None:
    """Each channel's term of each weight's gradient, in the rows of ``x``: ``out`` ``[N, C]``.

    ``earlier`` and ``totals`` are the scan of ``moves``.
    """
    part, channel, at, stop = take_part(num_rows, part_bits, channels)
    real = channel < channels
    while at < stop:
        piece, at = next_piece(ptr, owner, at, stop)
        earlier_shift, _ = _load_pair(earlier, piece.own + part, channel, channels)
        by_shift, by_mass = _load_pair(totals, piece.own, channel, channels)
        for rank in range(piece.first, piece.end):
            cell = cell_of(piece, rank, channels) + channel
            term = tl.load(terms + cell, real, 0) + (by_shift - earlier_shift + by_mass)
            row = tl.load(rows + cell, real, 0)
            tl.store(out + row.to(tl.int64) * channels + channel, term, real)


@triton.jit
def _count_in(tally: Tally, weight: tensor) -> Tally:
    return Tally(tally.mass + weight, tally.positive + tl.where(weight > 0, 1.0, 0.0))


@triton.jit
def _load_tally(pairs: tensor, number: tensor, channel: tensor, channels: tensor) -> Tally:
    mass, count = _load_pair(pairs, number, channel, channels)
    return Tally(mass, count)


@triton.jit
def _load_pair(
    pairs: tensor, number: tensor, channel: tensor, channels: tensor
) -> tuple[tensor, tensor]:
    cell, real = pairs + number * 2 * channels + channel, channel < channels
    return tl.load(cell, real, 0), tl.load(cell + channels, real, 0)


@triton.jit
def _store_pair(
    pairs: tensor, number: tensor, channel: tensor, channels: tensor, first: tensor, second: tensor
) -> None:
    cell, real = pairs + number * 2 * channels + channel, channel < channels
    tl.store(cell, first, real)
    tl.store(cell + channels, second, real)
