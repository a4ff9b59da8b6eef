"""The rules of ``sort/rules.py`` for one set size, and their products with rows of vectors.

Under every rule, either each rank touches two neighbouring knots, or each knot touches two
neighbouring ranks. So entry ``i`` of one side touches entries ``left`` and ``left + 1`` of the
other, with the coefficients ``low`` and ``high``. ``taps`` holds these three numbers for each
``i``, the first as an int32. The two knots for the extremes have no taps.
"""

from typing import Any

from pyg_setpool.ops.cpu.jit import helper, inline, optimize_for_size
from pyg_setpool.ops.cpu.simd import (
    LANES,
    add,
    advance,
    as_int32,
    imin,
    load,
    mul,
    store,
    zeros,
)
from pyg_setpool.ops.sort.rules import Rule

FSPOOL, LINEAR, EXTREMES = Rule.FSPOOL.value, Rule.LINEAR.value, Rule.EXTREMES.value


@inline
def taps_size(pitch: int, knots: int) -> int:
    """Returns the size, in whole lines, of the taps of any set that fits a plane."""
    return (pitch // LANES + knots) * 3 + LANES & -LANES


@helper
def fill_taps(taps: Any, rule: int, n: int, knots: int) -> None:
    """Writes the taps of a set of ``n`` elements."""
    optimize_for_size()
    knots -= 2 * (rule == EXTREMES)
    count, other = (n, knots) if _by_rank(rule, n, knots) else (knots, n)
    for i in range(count):
        if rule == FSPOOL:
            whole = span = n - 1 if n > 1 else 1
            left = imin(i * (knots - 1) // span, knots - 2)
            past = i * (knots - 1) - left * span
        elif rule == LINEAR:
            whole = span = knots + 1
            position = (i + 1) * (n + 1) - span
            left = _clip(position // span, n - 2)
            past = position - left * span if n > 1 else 0
        else:  # entry i covers [i, i + 1] * other, and entry j of the other side [j, j + 1] * count
            whole, span = other, n
            left = _clip(i * other // count, other - 2)
            past = _clip((i + 1) * other - (left + 1) * count, other)
        tap = advance(taps, 3 * i)
        as_int32(tap)[0], tap[1], tap[2] = left, (whole - past) / span, past / span


@helper
def knots_to_ranks(taps: Any, rule: int, n: int, knots: int, weight: Any, table: Any) -> None:
    """Sets ``table`` to one weight per rank."""
    outer = 1 if rule == EXTREMES else 0
    inner, count = advance(weight, outer * LANES), knots - 2 * outer
    if _by_rank(rule, n, count):
        _interpolate(taps, inner, count, table, n, False)
    else:
        clear(table, n)
        _spread(taps, inner, count, table, n)
    if outer:
        _add_ends(weight, knots, table, n)


@helper
def ranks_to_knots(taps: Any, rule: int, n: int, knots: int, table: Any, weight: Any) -> None:
    """Applies the transpose of ``knots_to_ranks`` to ``table``, and adds it to ``weight``."""
    outer = 1 if rule == EXTREMES else 0
    inner, count = advance(weight, outer * LANES), knots - 2 * outer
    if _by_rank(rule, n, count):
        _spread(taps, table, n, inner, count)
    else:
        _interpolate(taps, table, n, inner, count, True)
    if outer:
        _add_ends(table, n, weight, knots)


@helper
def _add_ends(source: Any, sources: int, target: Any, targets: int) -> None:
    """Adds the first and the last row of ``source`` to those of ``target``."""
    for side in range(2):
        pos, target_pos = side * (sources - 1) * LANES, side * (targets - 1) * LANES
        store(target, target_pos, add(load(target, target_pos), load(source, pos)))


@helper
def clear(target: Any, rows: int) -> None:
    for j in range(rows):
        store(target, j * LANES, zeros(target))


@inline
def _clip(value: int, high: int) -> int:
    return -imin(-imin(value, high), 0)


@inline
def _by_rank(rule: int, n: int, knots: int) -> bool:
    """Returns whether there is one tap per rank, as opposed to one per knot."""
    return rule == FSPOOL or (rule != LINEAR and n >= knots)


@helper
def _interpolate(
    taps: Any, source: Any, sources: int, target: Any, targets: int, accumulate: bool
) -> None:
    """Sets or increments each row of ``target`` by a mix of two rows of ``source``."""
    right = LANES if sources > 1 else 0
    for i in range(targets):
        tap = advance(taps, 3 * i)
        pos = as_int32(tap)[0] * LANES
        value = add(mul(load(source, pos), tap[1]), mul(load(source, pos + right), tap[2]))
        store(target, i * LANES, add(value, load(target, i * LANES)) if accumulate else value)


@helper
def _spread(taps: Any, source: Any, sources: int, target: Any, targets: int) -> None:
    """Adds each row of ``source`` to two rows of ``target``."""
    right = LANES if targets > 1 else 0
    first = second = zeros(source)
    for i in range(sources):
        value, tap = load(source, i * LANES), advance(taps, 3 * i)
        first, second = add(first, mul(value, tap[1])), add(second, mul(value, tap[2]))
        left = as_int32(tap)[0]
        # Flushing at least every 256 terms limits the rounding error.
        if i + 1 == sources or as_int32(advance(tap, 3))[0] != left or i & 255 == 255:
            pos = left * LANES
            store(target, pos, add(load(target, pos), first))
            store(target, pos + right, add(load(target, pos + right), second))
            first = second = zeros(source)
