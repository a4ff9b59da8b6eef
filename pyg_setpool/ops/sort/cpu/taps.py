"""The rules of ``rules.py`` for one set size at a time, and their products with vectors.

Knot ``k`` takes the consecutive ranks from ``first[k]`` on, with the coefficients
``coef[start[k]:start[k + 1]]``. No rule has more than ``2 * (n + knots)`` taps.
"""

from typing import Any

from pyg_setpool.ops.native.jit import helper
from pyg_setpool.ops.native.simd import (
    add,
    lanes,
    load,
    load_part,
    mul,
    narrow,
    store,
    store_part,
    widen,
    zeros,
)
from pyg_setpool.ops.sort.rules import Rule

FSPOOL, LINEAR = Rule.FSPOOL.value, Rule.LINEAR.value


@helper
def fill_taps(taps: Any, rule: int, n: int, knots: int) -> None:
    first, start, coef = taps
    t = 0
    for k in range(knots):
        start[k] = t
        if rule == FSPOOL:
            span, pieces = max(n - 1, 1), knots - 1
            first[k] = max((k - 1) * span // pieces + 1, 0)
            for j in range(first[k], min(((k + 1) * span - 1) // pieces + 1, n)):
                coef[t] = (span - abs(j * pieces - k * span)) / span
                t += 1
        elif rule == LINEAR and n > 1:
            span = knots + 1
            position = (k + 1) * (n + 1) - span
            first[k] = min(max(position // span, 0), n - 2)
            past = position - first[k] * span
            coef[t], coef[t + 1] = (span - past) / span, past / span
            t += 2
        else:  # with one element, the linear rule is the barycentric one
            first[k] = k * n // knots
            for j in range(first[k], ((k + 1) * n - 1) // knots + 1):
                coef[t] = (min((j + 1) * knots, (k + 1) * n) - max(j * knots, k * n)) / n
                t += 1
    start[knots] = t


@helper
def knots_to_ranks(
    taps: Any, n: int, knots: int, weight: Any, pitch: int, width: int, table: Any
) -> None:
    """Sets ``table`` to one weight a rank. The rows of ``weight`` are ``pitch`` apart."""
    first, start, coef = taps
    step = lanes(table)
    for j in range(n):
        store(table, j * step, zeros(table))
    for k in range(knots):
        knot, at = load_part(weight, k * pitch, width), first[k] * step
        for t in range(start[k], start[k + 1]):
            store(table, at, add(load(table, at), mul(knot, coef[t])))
            at += step


@helper
def ranks_to_knots(taps: Any, knots: int, table: Any, weight: Any, pitch: int, width: int) -> None:
    """The transpose of ``knots_to_ranks``, added to ``weight``."""
    first, start, coef = taps
    step = lanes(table)
    for k in range(knots):
        total, at = widen(load_part(weight, k * pitch, width)), first[k] * step
        for t in range(start[k], start[k + 1]):
            total = add(total, widen(mul(load(table, at), coef[t])))
            at += step
        store_part(weight, k * pitch, width, narrow(total, weight))
