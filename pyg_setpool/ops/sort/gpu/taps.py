"""The rules of ``rules.py`` in closed form, for sets of ``n >= 1`` values.

``rank``, ``knot`` and ``n`` are int64. No division has a negative operand, since Triton rounds
those towards zero.
"""

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.sort.rules import Rule

FSPOOL, LINEAR = tl.constexpr(int(Rule.FSPOOL)), tl.constexpr(int(Rule.LINEAR))
EXTREMES = tl.constexpr(int(Rule.EXTREMES))


@triton.jit
def weigh_ranks(
    table: tensor, real: tensor, rule: tensor, rank: tensor, n: tensor, knots: tensor
) -> tensor:
    """The weight of each channel and ``rank``, given where the channels' knots start."""
    first, end = _knots_of(rule, rank, n, knots)
    total = tl.zeros(real.shape, table.dtype.element_ty)
    for step in range(tl.max(tl.where(rank < n, end - first, 0))):
        knot = first + step
        value = tl.load(table + knot, real & (knot < end), 0)
        total += _coefficient(rule, rank, knot, n, knots, total.dtype) * value
    return total


@triton.jit
def read_knots(
    values: tensor,
    real: tensor,
    rule: tensor,
    knot: tensor,
    n: tensor,
    knots: tensor,
    low: tensor,
    high: tensor,
) -> tensor:
    """What each channel and ``knot`` takes from the ranks ``low`` to ``high - 1`` of one set, given
    where the channels' sorted values start."""
    first, end = _ranks_of(rule, knot, n, knots)
    first, end = tl.maximum(first, low), tl.minimum(end, high)
    steps = tl.max(tl.where(knot < knots, end - first, 0))
    dtype: tl.constexpr = values.dtype.element_ty
    total, lost = tl.zeros(real.shape, dtype), tl.zeros(real.shape, dtype)
    for step in range(steps.to(tl.int32)):
        rank = first + step
        share = _coefficient(rule, rank, knot, n, knots, dtype)
        term = share * tl.load(values + rank, real & (rank < end) & (share != 0), 0) + lost
        # Kahan's sum, since a plain one drifts over a long band. An infinity loses nothing.
        lost = term - ((total + term) - total)
        total, lost = total + term, tl.where(tl.abs(lost) < float("inf"), lost, 0)
    return total


@triton.jit
def _coefficient(
    rule: tensor, rank: tensor, knot: tensor, n: tensor, knots: tensor, dtype: tl.constexpr
) -> tensor:
    """The share of the value at ``rank`` that ``knot`` takes."""
    if rule == FSPOOL:
        span = tl.maximum(n - 1, 1)
        share = tl.maximum(span - tl.abs(rank * (knots - 1) - knot * span), 0)
    elif rule == LINEAR:
        span = n * 0 + knots + 1
        left = _left_rank(knot, n, knots)
        past = tl.where(n > 1, (knot + 1) * (n + 1) - (left + 1) * span, 0)
        share = tl.where(rank == left, span - past, tl.where(rank == left + 1, past, 0))
    else:
        outer = (rule == EXTREMES).to(tl.int32)  # knots on either side of the bands
        span, band, bands = n, knot - outer, knots - 2 * outer
        end = tl.minimum((rank + 1) * bands, (band + 1) * n)
        share = tl.maximum(end - tl.maximum(rank * bands, band * n), 0)
        share = tl.where(((band < 0) & (rank == 0)) | ((band == bands) & (rank == n - 1)), n, share)
    return share.to(dtype) / span.to(dtype)


@triton.jit
def _knots_of(rule: tensor, rank: tensor, n: tensor, knots: tensor) -> tuple[tensor, tensor]:
    """The range of the knots that read ``rank``."""
    if rule == FSPOOL:
        first = rank * (knots - 1) // tl.maximum(n - 1, 1)
        end = first + 2
    elif rule == LINEAR:  # the outer pieces also serve the knots beyond them
        first = tl.where(rank <= 1, 0, (rank * (knots + 1) + n) // (n + 1) - 1)
        end = tl.where(rank >= n - 2, knots, ((rank + 2) * (knots + 1) + n) // (n + 1) - 1)
    else:
        outer = (rule == EXTREMES).to(tl.int32)
        bands = knots - 2 * outer
        first = tl.where(rank == 0, 0, rank * bands // n + outer)
        end = tl.where(rank == n - 1, knots, ((rank + 1) * bands + n - 1) // n + outer)
    return first, tl.minimum(end, knots)


@triton.jit
def _ranks_of(rule: tensor, knot: tensor, n: tensor, knots: tensor) -> tuple[tensor, tensor]:
    """The range of the ranks that ``knot`` reads."""
    if rule == FSPOOL:
        span = tl.maximum(n - 1, 1)
        first = tl.maximum(knot - 1, 0) * span // (knots - 1)
        end = ((knot + 1) * span + knots - 2) // (knots - 1)
    elif rule == LINEAR:
        first = _left_rank(knot, n, knots)
        end = first + 2
    else:
        outer = (rule == EXTREMES).to(tl.int32)
        band, bands = knot - outer, knots - 2 * outer
        first = tl.minimum(tl.maximum(band, 0) * n // bands, n - 1)
        end = tl.maximum(((band + 1) * n + bands - 1) // bands, 1)
    return first, tl.minimum(end, n)


@triton.jit
def _left_rank(knot: tensor, n: tensor, knots: tensor) -> tensor:
    return tl.maximum(tl.minimum((knot + 1) * (n + 1) // (knots + 1) - 1, n - 2), 0)
