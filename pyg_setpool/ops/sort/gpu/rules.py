"""The rules of ``sort/rules.py``, as loops that advance through ranks and knots together.

Each value and each knot is read once. The position is the int32 distance between a rank and a knot,
which is exact and needs no division in the loop.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.sort.gpu.spans import Span, row_offset
from pyg_setpool.ops.sort.rules import Rule

FSPOOL, LINEAR = tl.constexpr(int(Rule.FSPOOL)), tl.constexpr(int(Rule.LINEAR))
EXTREMES = tl.constexpr(int(Rule.EXTREMES))


class Strip(NamedTuple):
    """Pointers to a strip of channels, in the first row of tensors of ``channels`` columns.

    Code that needs a pointer is not compiled if that pointer is None.
    """

    channels: tensor
    mask: tensor  # the mask of the channels that exist
    scale: tensor
    table: tensor | None  # the knots' weights, from which a rank's weight is interpolated
    sorted_values: tensor | None
    rows: tensor | None
    grad_x: tensor | None  # receives scale times each rank's weight, at its entry of rows
    needs_grad_x: tensor | None  # whether grad_x is wanted in this call
    knot_sums: tensor | None  # accumulates scale times each knot's share of the values


@triton.jit
def apply_rule(span: Span, strip: Strip, knots: tensor, rule: tensor) -> tensor:
    """Returns the span's sum of values times rank weights. Updates ``grad_x`` and ``knot_sums``.

    Every value is multiplied, if only by 0, so that a NaN always shows in the sum.
    """
    if rule == FSPOOL:
        total = _fspool(span, strip, knots)
    elif rule == LINEAR:
        total = _linear(span, strip, knots)
    else:
        total = _bands(span, strip, knots, (rule == EXTREMES).to(tl.int32))
    return total


@triton.jit
def _fspool(span: Span, strip: Strip, knots: tensor) -> tensor:
    """Applies ``Rule.FSPOOL``. Rank ``j`` is at ``j (knots - 1)``, and knot ``k`` at ``k (n - 1)``.

    A rank is split between the two knots around it. ``past`` is its distance from the lower one.
    """
    period, zero = tl.maximum(span.n - 1, 1), tl.zeros_like(strip.scale)
    knot, past = _locate(span.first, knots - 1, period)
    unit, total = 1 / period.to(zero.dtype), zero
    low, high = _read_knot(strip, knot), _read_knot(strip, knot + 1)
    low_sum, high_sum = zero, zero
    for rank in range(span.first, span.end):
        value = _read_value(span, strip, rank, strip.mask)
        while past > period:
            _add_to_knot(strip, knot, low_sum)
            knot, past = knot + 1, past - period
            low, high, low_sum, high_sum = high, _read_knot(strip, knot + 1), high_sum, zero
        low_share, high_share = (period - past) * unit, past * unit
        low_sum, high_sum = (
            _add_share(low_sum, low_share, value),
            _add_share(high_sum, high_share, value),
        )
        weight = low_share * low + high_share * high
        _write_weight(span, strip, rank, weight, strip.mask)
        total, past = total + weight * value, past + (knots - 1)
    _add_to_knot(strip, knot, low_sum)
    _add_to_knot(strip, knot + 1, high_sum)
    return total


@triton.jit
def _bands(span: Span, strip: Strip, knots: tensor, extremes: tensor) -> tensor:
    """Applies the barycentric rules. Each rank is ``bands`` long, and each band ``n``.

    A band receives the part of a rank that it overlaps. ``remaining`` is the length left in the
    current band. With ``extremes``, the outer two knots are not bands.
    """
    bands, zero = knots - 2 * extremes, tl.zeros_like(strip.scale)
    band, past = _locate(span.first, bands, span.n)
    knot, remaining = band + extremes, span.n - past
    unit, total = 1 / span.n.to(zero.dtype), zero
    entry, band_sum = _read_knot(strip, knot), zero
    for rank in range(span.first, span.end):
        value, weight, rest = _read_value(span, strip, rank, strip.mask), zero, bands
        while rest > remaining:
            weight += remaining * unit * entry
            _add_to_knot(strip, knot, _add_share(band_sum, remaining * unit, value))
            knot, rest, remaining = knot + 1, rest - remaining, span.n
            entry, band_sum = _read_knot(strip, knot), zero
        weight += rest * unit * entry
        band_sum, remaining = band_sum + rest * unit * value, remaining - rest
        if (extremes == 1) & (rank == 0):
            weight += _read_knot(strip, 0)
            _add_to_knot(strip, 0, value)
        if (extremes == 1) & (rank == span.n - 1):
            weight += _read_knot(strip, knots - 1)
            _add_to_knot(strip, knots - 1, value)
        _write_weight(span, strip, rank, weight, strip.mask)
        total += weight * value
    _add_to_knot(strip, knot, band_sum)
    return total


@triton.jit
def _linear(span: Span, strip: Strip, knots: tensor) -> tensor:
    """Applies ``Rule.LINEAR``. Rank ``j`` is at ``(j + 1) (knots + 1)``, knot ``k`` at
    ``(k + 1) (n + 1)``.

    A knot lies on the line through the two ranks around it, or the nearest two. ``past`` is its
    distance from the lower one. The loop therefore starts one rank early, and counts values outside
    the span as 0.
    """
    period, zero = knots + 1, tl.zeros_like(strip.scale)
    begin, knot, past = tl.maximum(span.first - 1, 0), 0, span.n - knots
    if begin > 0:
        knot, short = _locate(begin + 1, period, span.n + 1)
        past = span.n + 1 - short
    unit, total = 1 / period.to(zero.dtype), zero
    value, weight = _read_value(span, strip, begin, strip.mask & (span.first == 0)), zero
    for rank in range(begin, span.end):
        next_value = _read_value(span, strip, rank + 1, strip.mask & (rank + 1 < span.end))
        next_weight = zero
        while (knot < knots) & ((past < period) | (rank >= span.n - 2)):
            along, entry = tl.where(span.n > 1, past, 0), _read_knot(strip, knot)
            share, next_share = (period - along) * unit, along * unit
            weight, next_weight = weight + share * entry, next_weight + next_share * entry
            _add_to_knot(
                strip, knot, _add_share(_add_share(zero, share, value), next_share, next_value)
            )
            knot, past = knot + 1, past + (span.n + 1)
        _write_weight(span, strip, rank, weight, strip.mask & (rank >= span.first))
        total += weight * value
        value, weight, past = next_value, next_weight, past - period
    return total


@triton.jit
def _locate(count: tensor, step: tensor, period: tensor) -> tuple[tensor, tensor]:
    """Returns ``divmod(count * step, period)``, with a remainder of 0 only if ``count`` is 0."""
    quotient, rest = 0, 0
    if count > 0:
        position = count.to(tl.int64) * step - 1
        quotient, rest = (position // period).to(tl.int32), (position % period).to(tl.int32) + 1
    return quotient, rest


@triton.jit
def _add_share(total: tensor, share: tensor, value: tensor) -> tensor:
    """Returns ``total + share * value``. A share of 0 adds nothing, even of an infinity."""
    return tl.where(share != 0, total + share * value, total)


@triton.jit
def _read_value(span: Span, strip: Strip, rank: tensor, mask: tensor) -> tensor:
    value = tl.zeros_like(strip.scale)
    if strip.sorted_values is not None:
        value = tl.load(strip.sorted_values + row_offset(span, rank, strip.channels), mask, 0)
    return value


@triton.jit
def _write_weight(span: Span, strip: Strip, rank: tensor, weight: tensor, mask: tensor) -> None:
    if strip.grad_x is not None:
        mask &= strip.needs_grad_x
        row = tl.load(strip.rows + row_offset(span, rank, strip.channels), mask, 0)
        tl.store(strip.grad_x + row.to(tl.int64) * strip.channels, strip.scale * weight, mask)


@triton.jit
def _read_knot(strip: Strip, knot: tensor) -> tensor:
    entry = tl.zeros_like(strip.scale)
    if strip.table is not None:
        entry = tl.load(strip.table + knot * strip.channels, strip.mask, 0)
    return entry


@triton.jit
def _add_to_knot(strip: Strip, knot: tensor, term: tensor) -> None:
    if strip.knot_sums is not None:
        cell = strip.knot_sums + knot * strip.channels
        changes = strip.mask & (term != 0)  # a small set skips most of FSPool's knots
        tl.store(cell, tl.load(cell, changes) + strip.scale * term, changes)
