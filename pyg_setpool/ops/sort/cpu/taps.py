"""The rules of ``rules.py`` for one set size at a time, and their products with rows of vectors.

Under every rule either each rank touches two neighbouring knots, or each knot two neighbouring
ranks. So entry ``i`` of the one side touches entries ``left`` and ``left + 1`` of the other, with
the coefficients ``low`` and ``high``. ``taps`` holds these three for each ``i``, the first as an
int32. The two knots for the extremes have no taps.
"""

from typing import Any

from pyg_setpool.ops.native.jit import as_written, helper, inline
from pyg_setpool.ops.native.simd import (
    LANES,
    add,
    as_integers,
    least,
    load,
    mul,
    shift,
    store,
    zeros,
)
from pyg_setpool.ops.sort.rules import Rule

FSPOOL, LINEAR, EXTREMES = Rule.FSPOOL.value, Rule.LINEAR.value, Rule.EXTREMES.value


@inline
def taps_room(pitch: int, knots: int) -> int:
    """Whole lines that hold the taps of sets that fit a plane."""
    return (pitch // LANES + knots) * 3 + LANES & -LANES


@helper
def fill_taps(taps: Any, rule: int, n: int, knots: int) -> None:
    as_written()
    knots -= 2 * (rule == EXTREMES)
    count, other = (n, knots) if _by_rank(rule, n, knots) else (knots, n)
    for i in range(count):
        if rule == FSPOOL:
            whole = span = n - 1 if n > 1 else 1
            left = least(i * (knots - 1) // span, knots - 2)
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
        tap = shift(taps, 3 * i)
        as_integers(tap)[0], tap[1], tap[2] = left, (whole - past) / span, past / span


@helper
def knots_to_ranks(taps: Any, rule: int, n: int, knots: int, weight: Any, table: Any) -> None:
    """Sets ``table`` to one weight per rank."""
    outer = 1 if rule == EXTREMES else 0
    inner, count = shift(weight, outer * LANES), knots - 2 * outer
    if _by_rank(rule, n, count):
        _interpolate(taps, inner, count, table, n, False)
    else:
        clear(table, n)
        _spread(taps, inner, count, table, n)
    if outer:
        _add_ends(weight, knots, table, n)


@helper
def ranks_to_knots(taps: Any, rule: int, n: int, knots: int, table: Any, weight: Any) -> None:
    """The transpose of ``knots_to_ranks``, added to ``weight``."""
    outer = 1 if rule == EXTREMES else 0
    inner, count = shift(weight, outer * LANES), knots - 2 * outer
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
        at, onto = side * (sources - 1) * LANES, side * (targets - 1) * LANES
        store(target, onto, add(load(target, onto), load(source, at)))


@helper
def clear(target: Any, rows: int) -> None:
    for j in range(rows):
        store(target, j * LANES, zeros(target))


@inline
def _clip(value: int, most: int) -> int:
    return -least(-least(value, most), 0)


@inline
def _by_rank(rule: int, n: int, knots: int) -> bool:
    return rule == FSPOOL or (rule != LINEAR and n >= knots)


@helper
def _interpolate(
    taps: Any, source: Any, sources: int, target: Any, targets: int, onto: bool
) -> None:
    """Each row of ``target`` reads two rows of ``source``, and with ``onto`` keeps what it held."""
    right = LANES if sources > 1 else 0
    for i in range(targets):
        tap = shift(taps, 3 * i)
        at = as_integers(tap)[0] * LANES
        value = add(mul(load(source, at), tap[1]), mul(load(source, at + right), tap[2]))
        store(target, i * LANES, add(value, load(target, i * LANES)) if onto else value)


@helper
def _spread(taps: Any, source: Any, sources: int, target: Any, targets: int) -> None:
    """Each row of ``source`` adds to two rows of ``target``."""
    right = LANES if targets > 1 else 0
    first = second = zeros(source)
    for i in range(sources):
        value, tap = load(source, i * LANES), shift(taps, 3 * i)
        first, second = add(first, mul(value, tap[1])), add(second, mul(value, tap[2]))
        left = as_integers(tap)[0]
        # Short sums round less.
        if i + 1 == sources or as_integers(shift(tap, 3))[0] != left or i & 255 == 255:
            at = left * LANES
            store(target, at, add(load(target, at), first))
            store(target, at + right, add(load(target, at + right), second))
            first = second = zeros(source)
