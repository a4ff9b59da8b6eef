"""The kernel for weighted sets. One function makes both passes.

Each lane is a channel with an order of its own, so weights and bands are looked up lane by lane.
What follows the sort runs in float64.
"""

import math
from typing import Any

from pyg_setpool.ops.native.jit import as_written, call, helper, kernel
from pyg_setpool.ops.native.lanes import (
    add_lanes,
    add_pairs,
    div,
    gather,
    make_sine,
    pairs_at,
    put,
    rows_of,
    sub,
    where_positive,
)
from pyg_setpool.ops.native.simd import (
    LANES,
    add,
    align,
    as_integers,
    least,
    line_pointer,
    load,
    load_part,
    mul,
    narrow,
    prefetch,
    shift,
    store,
    store_part,
    widen,
    zeros,
)
from pyg_setpool.ops.sort.cpu.kernels import ahead
from pyg_setpool.ops.sort.cpu.plan import parts_of
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted.curves import NUDGE, SINE

EXTREMES, FOURIER = Rule.EXTREMES.value, Rule.FOURIER.value
FORWARD, BACKWARD, WITH_WEIGHTS = range(3)  # the passes
_sine = make_sine(SINE)


@kernel
def integrate(
    x: Any,
    curves: Any,
    ends: Any,
    weight: Any,
    plan: Any,
    rule: int,
    which: int,
    begin: int,
    end: int,
    scratch: Any,
    pitch: int,
    sort: int,
    rank: int,
    doubles: Any,
    pooled: Any,
    grad_x: Any,
    grad_curves: Any,
    grad_ends: Any,
    grad_weight: Any,
) -> None:
    """Writes the result to ``pooled``, or in a backward pass reads its gradient from there.

    ``curves`` is ``curves_of`` the table, and ``ends`` ``[C, 2]`` weighs the minimum and the
    maximum. Both go on to a whole number of vectors. Their gradients and the weights' are added to.
    """
    as_written()
    channels, bands, planes = x.shape[1], curves.shape[1], align(line_pointer(scratch))
    blocks, (runs, sets, all_rows, num_sets, num_rows) = (
        (channels + LANES - 1) // LANES,
        parts_of(plan),
    )
    values, origins = shift(planes, pitch), as_integers(shift(planes, 2 * pitch))
    shares, of_weights = shift(planes, 3 * pitch), shift(planes, 4 * pitch)
    cells, lines = as_integers(shift(planes, 5 * pitch)), line_pointer(doubles)
    local = shift(lines, LANES)

    for item in range(begin, end):
        run, column = shift(runs, item // blocks * 4), item % blocks * LANES
        n, width, members = run[0], least(LANES, channels - column), shift(sets, run[2])
        source, target = shift(line_pointer(x), column), shift(line_pointer(grad_x), column)
        curve = shift(line_pointer(curves), 2 * column * bands)
        grad_curve = shift(line_pointer(grad_curves), 2 * column * bands)
        onward, skip, _ = ahead(run, column, column + LANES >= channels, num_sets, num_rows)

        for member in range(run[1]):
            rows, mass, size = shift(all_rows, run[3] + member * n), 0.0, n
            for j in range(n):
                prefetch(source, rows[j + skip] * channels + onward)
                store(planes, j * LANES, load_part(source, rows[j] * channels, width))
                local[j] = weight[rows[j]]
                mass += local[j]
            if rule == FOURIER and mass < 1:
                store(planes, n * LANES, zeros(planes))
                local[n], mass, size = 1 - mass, 1.0, n + 1
            call(rank, (planes, pitch, sort, width, size, 0))

            cell, scale = members[member] * channels + column, bands / mass if mass > 0 else 0.0
            ranked = values, origins, local, size
            if which == FORWARD:
                total = _add_up(ranked, curve, bands, rule, scale)
                store(lines, 0, total)
                for lane in range(width if rule == EXTREMES and mass > 0 else 0):
                    for side in range(2):
                        at_end = _extreme(ranked, lane, side)
                        lines[lane] += ends[column + lane, side] * values[at_end]
                store_part(line_pointer(pooled), cell, width, narrow(load(lines, 0), values))
                continue

            upstream = load_part(line_pointer(pooled), cell, width)
            spare = cells, shares, of_weights, grad_curve
            common = _pull(ranked, curve, bands, rule, scale, widen(upstream), which, spare)
            for lane in range(width if rule == EXTREMES and mass > 0 else 0):
                for side in range(2):
                    at_end = _extreme(ranked, lane, side)
                    shares[at_end] += ends[column + lane, side]
                    grad_ends[column + lane, side] += (
                        line_pointer(pooled)[cell + lane] * values[at_end]
                    )

            for j in range(size):
                put(planes, shift(origins, j * LANES), load(shares, j * LANES))
            for j in range(n):
                prefetch(target, rows[j + skip] * channels + onward)
                store_part(
                    target, rows[j] * channels, width, mul(load(planes, j * LANES), upstream)
                )
            if which == WITH_WEIGHTS:
                for j in range(size):
                    put(planes, shift(origins, j * LANES), load(of_weights, j * LANES))
                if size > n:  # what fills the set up makes way
                    common = -add_lanes(load(planes, n * LANES))
                for j in range(n):
                    grad_weight[rows[j]] += (add_lanes(load(planes, j * LANES)) + common) * scale


@helper
def _weights(ranked: Any, j: int) -> Any:
    """Those of the values of rank ``j``."""
    _, origins, local, _ = ranked
    return gather(local, rows_of(load(origins, j * LANES)))


@helper
def _add_up(ranked: Any, curve: Any, bands: int, rule: int, scale: float) -> Any:
    values = ranked[0]
    total = running = height = widen(zeros(values))
    frequency = gather(curve, pairs_at(total, bands))  # unused if there are bands
    for j in range(ranked[3]):
        running = add(running, _weights(ranked, j))
        t, before = mul(running, scale), height
        if rule == FOURIER:
            height = _sine(mul(t, frequency))
        else:
            band = pairs_at(t, bands)
            height = add(gather(curve, band), mul(gather(shift(curve, 1), band), t))
        # Every value is multiplied, if only by zero, so a NaN always shows.
        total = add(total, mul(widen(load(values, j * LANES)), sub(height, before)))
    return div(total, mul(frequency, math.pi)) if rule == FOURIER else total


@helper
def _pull(
    ranked: Any,
    curve: Any,
    bands: int,
    rule: int,
    scale: float,
    upstream: Any,
    which: int,
    scratch: Any,
) -> float:
    """Writes each value's share of the result, and adds to the gradient of the curves.

    Moving the end of a value by dt moves the result by value * slope * dt, and moving its start by
    minus that. A weight moves its own end, and all that follows; through the total weight it also
    moves everything back. What holds for some weights only goes to ``of_weights``, and what
    holds for all is returned. Both lack the factor ``scale``.
    """
    (values, _, _, size), (cells, shares, of_weights, grad_curve) = ranked, scratch
    blank = widen(zeros(values))
    t = running = height = moved = stretched = of_frequency = blank
    band = pairs_at(blank, bands)
    frequency, slope = gather(curve, band), gather(shift(curve, 1), band)
    amplitude = div(add(blank, 1 / math.pi), frequency)
    if rule == FOURIER:
        slope = add(blank, 2.0)
    pending = blank  # the term whose end is at t

    for j in range(size + 1):
        term = present = weight = blank
        if j < size:
            term, weight = mul(widen(load(values, j * LANES)), upstream), _weights(ranked, j)
            present = where_positive(weight, term)  # a value of weight 0 must not round the others
        if rule != FOURIER:  # F(t) counts for the value that ends at t, and against the next
            change, pending = sub(pending, present), present
            store(cells, 0, band)
            add_pairs(grad_curve, cells, change, mul(change, t))
        if j == size:
            break

        running = add(running, weight)
        start, start_height, start_slope, t = t, height, slope, mul(running, scale)
        if rule == FOURIER:
            turns = mul(t, frequency)
            height, slope = mul(_sine(turns), amplitude), mul(_sine(add(turns, 0.25)), 2.0)
        else:
            band = pairs_at(mul(t, NUDGE), bands)
            slope = gather(shift(curve, 1), band)
            height = add(gather(curve, band), mul(slope, t))
        share = sub(height, start_height)
        store(shares, j * LANES, narrow(share, values))
        stretch = sub(mul(slope, t), mul(start_slope, start))
        of_frequency = add(of_frequency, mul(term, sub(stretch, share)))
        if which == WITH_WEIGHTS:
            moved = add(moved, mul(term, sub(slope, start_slope)))
            stretched = add(stretched, mul(term, stretch))
            store(of_weights, j * LANES, narrow(sub(mul(term, slope), moved), values))

    if rule == FOURIER:  # the gradient times the frequency
        store(cells, 0, band)
        add_pairs(grad_curve, cells, of_frequency, blank)
    return add_lanes(sub(moved, mul(stretched, 1 / bands)))


@helper
def _extreme(ranked: Any, lane: int, side: int) -> int:
    """Where a lane's lowest value of positive weight lies, or for ``side`` 1 its highest."""
    _, origins, local, size = ranked
    at = side * (size - 1) * LANES + lane
    for _ in range(size - 1):
        if local[origins[at] // LANES] > 0:
            break
        at += (1 - 2 * side) * LANES
    return at
