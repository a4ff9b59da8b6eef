"""The rules of ``rules.py``, as walks along a set's ranks and knots together.

A walk reads each value and each knot once. It keeps its position as an int32 distance between a
rank and a knot, which is exact and needs no division in the loop.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.sort.gpu.pieces import Piece, cell_of
from pyg_setpool.ops.sort.rules import Rule

FSPOOL, LINEAR = tl.constexpr(int(Rule.FSPOOL)), tl.constexpr(int(Rule.LINEAR))
EXTREMES = tl.constexpr(int(Rule.EXTREMES))


class Strip(NamedTuple):
    """Pointers to a strip of channels, in the first row of tensors of ``channels`` columns.

    What needs a pointer that is None is not compiled.
    """

    channels: tensor
    real: tensor  # the mask of the channels that exist
    scale: tensor
    table: tensor | None  # a rank's weight is the sum of these knots, by their shares of it
    sorted_values: tensor | None
    rows: tensor | None
    grad_x: tensor | None  # gets scale times each rank's weight, in its entry of rows
    of_x: tensor | None  # whether grad_x is wanted in this call
    knot_sums: tensor | None  # gains scale times each knot's shares of the values


@triton.jit
def walk(piece: Piece, strip: Strip, knots: tensor, rule: tensor) -> tensor:
    """Updates ``grad_x`` and ``knot_sums``, and returns the sum of the values under their weights.

    Every value is multiplied, if only by 0, so that a NaN always shows in the sum.
    """
    if rule == FSPOOL:
        total = _walk_fspool(piece, strip, knots)
    elif rule == LINEAR:
        total = _walk_linear(piece, strip, knots)
    else:
        total = _walk_bands(piece, strip, knots, (rule == EXTREMES).to(tl.int32))
    return total


@triton.jit
def _walk_fspool(piece: Piece, strip: Strip, knots: tensor) -> tensor:
    """Rank ``j`` lies at ``j (knots - 1)``, knot ``k`` at ``k (n - 1)``. A rank is shared between
    the two knots around it, and is ``past`` the lower one."""
    span, zero = tl.maximum(piece.n - 1, 1), tl.zeros_like(strip.scale)
    knot, past = _locate(piece.first, knots - 1, span)
    unit, total = 1 / span.to(zero.dtype), zero
    low, high = _read_knot(strip, knot), _read_knot(strip, knot + 1)
    low_sum, high_sum = zero, zero
    for rank in range(piece.first, piece.end):
        value = _read_value(piece, strip, rank, strip.real)
        while past > span:
            _add_to_knot(strip, knot, low_sum)
            knot, past = knot + 1, past - span
            low, high, low_sum, high_sum = high, _read_knot(strip, knot + 1), high_sum, zero
        low_share, high_share = (span - past) * unit, past * unit
        low_sum, high_sum = _take(low_sum, low_share, value), _take(high_sum, high_share, value)
        weight = low_share * low + high_share * high
        _write_weight(piece, strip, rank, weight, strip.real)
        total, past = total + weight * value, past + (knots - 1)
    _add_to_knot(strip, knot, low_sum)
    _add_to_knot(strip, knot + 1, high_sum)
    return total


@triton.jit
def _walk_bands(piece: Piece, strip: Strip, knots: tensor, extremes: tensor) -> tensor:
    """Each rank is ``bands`` long and each band ``n``. A band takes the part of a rank that it
    covers, and has ``room`` left. With ``extremes``, the outer two knots are not bands."""
    bands, zero = knots - 2 * extremes, tl.zeros_like(strip.scale)
    band, past = _locate(piece.first, bands, piece.n)
    knot, room = band + extremes, piece.n - past
    unit, total = 1 / piece.n.to(zero.dtype), zero
    entry, band_sum = _read_knot(strip, knot), zero
    for rank in range(piece.first, piece.end):
        value, weight, rest = _read_value(piece, strip, rank, strip.real), zero, bands
        while rest > room:
            weight += room * unit * entry
            _add_to_knot(strip, knot, _take(band_sum, room * unit, value))
            knot, rest, room = knot + 1, rest - room, piece.n
            entry, band_sum = _read_knot(strip, knot), zero
        weight += rest * unit * entry
        band_sum, room = band_sum + rest * unit * value, room - rest
        if (extremes == 1) & (rank == 0):
            weight += _read_knot(strip, 0)
            _add_to_knot(strip, 0, value)
        if (extremes == 1) & (rank == piece.n - 1):
            weight += _read_knot(strip, knots - 1)
            _add_to_knot(strip, knots - 1, value)
        _write_weight(piece, strip, rank, weight, strip.real)
        total += weight * value
    _add_to_knot(strip, knot, band_sum)
    return total


@triton.jit
def _walk_linear(piece: Piece, strip: Strip, knots: tensor) -> tensor:
    """Rank ``j`` lies at ``(j + 1) (knots + 1)``, knot ``k`` at ``(k + 1) (n + 1)``. A knot reads
    the line through the two ranks around it, or the nearest two, and is ``past`` the lower one.

    So the walk starts a rank early, and values outside of the piece count as 0.
    """
    span, zero = knots + 1, tl.zeros_like(strip.scale)
    begin, knot, past = tl.maximum(piece.first - 1, 0), 0, piece.n - knots
    if begin > 0:
        knot, short = _locate(begin + 1, span, piece.n + 1)
        past = piece.n + 1 - short
    unit, total = 1 / span.to(zero.dtype), zero
    value, weight = _read_value(piece, strip, begin, strip.real & (piece.first == 0)), zero
    for rank in range(begin, piece.end):
        next_value = _read_value(piece, strip, rank + 1, strip.real & (rank + 1 < piece.end))
        next_weight = zero
        while (knot < knots) & ((past < span) | (rank >= piece.n - 2)):
            along, entry = tl.where(piece.n > 1, past, 0), _read_knot(strip, knot)
            share, next_share = (span - along) * unit, along * unit
            weight, next_weight = weight + share * entry, next_weight + next_share * entry
            _add_to_knot(strip, knot, _take(_take(zero, share, value), next_share, next_value))
            knot, past = knot + 1, past + (piece.n + 1)
        _write_weight(piece, strip, rank, weight, strip.real & (rank >= piece.first))
        total += weight * value
        value, weight, past = next_value, next_weight, past - span
    return total


@triton.jit
def _locate(count: tensor, step: tensor, span: tensor) -> tuple[tensor, tensor]:
    """``count * step`` as a number of spans, and a rest that is 0 only if ``count`` is."""
    spans, rest = 0, 0
    if count > 0:
        position = count.to(tl.int64) * step - 1
        spans, rest = (position // span).to(tl.int32), (position % span).to(tl.int32) + 1
    return spans, rest


@triton.jit
def _take(total: tensor, share: tensor, value: tensor) -> tensor:
    """A share of 0 adds nothing, even of an infinity."""
    return tl.where(share != 0, total + share * value, total)


@triton.jit
def _read_value(piece: Piece, strip: Strip, rank: tensor, mask: tensor) -> tensor:
    value = tl.zeros_like(strip.scale)
    if strip.sorted_values is not None:
        value = tl.load(strip.sorted_values + cell_of(piece, rank, strip.channels), mask, 0)
    return value


@triton.jit
def _write_weight(piece: Piece, strip: Strip, rank: tensor, weight: tensor, mask: tensor) -> None:
    if strip.grad_x is not None:
        mask &= strip.of_x
        row = tl.load(strip.rows + cell_of(piece, rank, strip.channels), mask, 0)
        tl.store(strip.grad_x + row.to(tl.int64) * strip.channels, strip.scale * weight, mask)


@triton.jit
def _read_knot(strip: Strip, knot: tensor) -> tensor:
    entry = tl.zeros_like(strip.scale)
    if strip.table is not None:
        entry = tl.load(strip.table + knot * strip.channels, strip.real, 0)
    return entry


@triton.jit
def _add_to_knot(strip: Strip, knot: tensor, term: tensor) -> None:
    if strip.knot_sums is not None:
        cell = strip.knot_sums + knot * strip.channels
        changes = strip.real & (term != 0)  # a small set skips most of FSPool's knots
        tl.store(cell, tl.load(cell, changes) + strip.scale * term, changes)
