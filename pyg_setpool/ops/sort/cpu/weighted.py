"""The kernel for weighted sets. One function runs both passes.

Each lane is a channel with its own order, so weights and bands are gathered lane by lane. Positions
and integrals are in float64.
"""

import math
from typing import Any

from pyg_setpool.ops.cpu.jit import call_shared, helper, kernel, optimize_for_size
from pyg_setpool.ops.cpu.lanes import (
    gather,
    gather_pairs,
    in_lanes,
    make_sine,
    pair_offsets,
    reduce_add,
    scatter,
    scatter_add_pairs,
)
from pyg_setpool.ops.cpu.masks import any_lane, greater, where
from pyg_setpool.ops.cpu.simd import (
    LANES,
    add,
    advance,
    align,
    as_int32,
    div,
    fma,
    imin,
    line_pointer,
    load,
    load_masked,
    mul,
    narrow,
    prefetch,
    store,
    store_masked,
    sub,
    widen,
    zeros,
)
from pyg_setpool.ops.sort.cpu.plan import prefetch_offsets, unpack_plan
from pyg_setpool.ops.sort.cpu.ranking import set_line, sorted_line
from pyg_setpool.ops.sort.cpu.rules import clear
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted.curves import EDGE_FACTOR, MIN_FREQUENCY, SINE

EXTREMES, FOURIER = Rule.EXTREMES.value, Rule.FOURIER.value
FORWARD, BACKWARD, WITH_WEIGHTS = range(3)  # the modes; the last also gives the weights' gradient
PLANES = 8  # those of the sort, and the ranked values, weights and offsets, and the given weights
_sine = make_sine(SINE)


@kernel
def integrate(
    x: Any,
    table: Any,
    weight: Any,
    plan: Any,
    rule: int,
    mode: int,
    begin: int,
    end: int,
    scratch: Any,
    pitch: int,
    sort: int,
    rank: int,
    curves: Any,
    pooled: Any,
    grad_x: Any,
    grad_table: Any,
    grad_weight: Any,
) -> None:
    """Writes the result to ``pooled``, or in a backward pass reads its gradient from there.

    ``curves`` is float64 scratch space, ``[slots, 2, size]``, for the curves of the blocks that the
    thread caches and for their gradients. The gradient of ``weight`` is accumulated.
    """
    optimize_for_size()
    (channels, knots), (slots, _, curve_size) = table.shape, curves.shape
    blocks, bands = (channels + LANES - 1) // LANES, knots - 2 * (rule == EXTREMES)
    planes = align(line_pointer(scratch))
    buckets, sets, all_rows, _, _ = unpack_plan(plan)
    values, weights = advance(planes, 4 * pitch), advance(planes, 5 * pitch)
    offsets, given = as_int32(advance(planes, 6 * pitch)), advance(planes, 7 * pitch)
    shares, weight_terms = advance(planes, pitch), advance(planes, 2 * pitch)  # after the sort

    for item in range(begin, end):
        bucket, column = advance(buckets, item // blocks * 4), item % blocks * LANES
        n, count, first_set, first_row = bucket[0], bucket[1], bucket[2], bucket[3]
        width = imin(LANES, channels - column)
        source, target = advance(line_pointer(x), column), advance(line_pointer(grad_x), column)
        curve = advance(line_pointer(curves), (item - begin) % slots * 2 * curve_size)
        grad_curve = advance(curve, curve_size)
        if item < begin + blocks:
            _load_curves(advance(line_pointer(table), column * knots), knots, rule, width, curve)
            clear(grad_curve, 0 if mode == FORWARD else curve_size // LANES)
        channel_step, row_step, set_step = prefetch_offsets(plan, bucket, column, channels)

        for member in range(first_set, first_set + count):
            rows, mass, size = advance(all_rows, first_row + (member - first_set) * n), 0.0, n
            prefetch(
                line_pointer(pooled), sets[member + set_step] * channels + column + channel_step
            )
            for j in range(n):
                prefetch(source, rows[j + row_step] * channels + channel_step)
                set_line(planes, pitch, j, load_masked(source, rows[j] * channels, width), 0)
                given[j] = line_pointer(weight)[rows[j]]
                mass += given[j]
            gap = 0.0  # the weight that -1 stands for, since float32 would round it
            if rule == FOURIER and mass < 1:  # the set is topped up with the value 0
                set_line(planes, pitch, n, zeros(planes), 0)
                given[n], gap, mass, size = -1, 1 - mass, 1.0, n + 1
            call_shared(rank, (planes, pitch, sort, width, size, 0))
            for j in range(size):
                value, origin = sorted_line(planes, pitch, j, 0)
                store(values, j * LANES, value)
                store(weights, j * LANES, gather(given, origin))
                store(offsets, j * LANES, in_lanes(origin))

            cell, scale = sets[member] * channels + column, bands / mass if mass > 0 else 0.0
            upstream = load_masked(line_pointer(pooled), cell, width)
            ranked = values, weights, size, gap
            buffers = as_int32(planes), shares, weight_terms, grad_curve
            common = _shares(ranked, curve, bands, rule, scale, widen(upstream), mode, buffers)
            for side in range(2 if rule == EXTREMES and mass > 0 else 0):
                at = (2 * bands + side) * LANES
                extreme = _add_to_extreme(ranked, side, narrow(load(curve, at), values), shares)
                if mode != FORWARD:
                    sums = advance(grad_curve, at)
                    store(sums, 0, add(load(sums, 0), widen(mul(extreme, upstream))))

            if mode == FORWARD:
                total = widen(zeros(values))
                for pos in range(0, size * LANES, LANES):  # even times zero, so a NaN always shows
                    total = fma(total, widen(load(values, pos)), widen(load(shares, pos)))
                store_masked(line_pointer(pooled), cell, width, narrow(total, values))
                continue

            for pos in range(0, size * LANES, LANES):
                scatter(planes, advance(offsets, pos), advance(shares, pos))
            for j in range(n):
                prefetch(target, rows[j + row_step] * channels + channel_step)
                store_masked(
                    target, rows[j] * channels, width, mul(load(planes, j * LANES), upstream)
                )
            if mode == WITH_WEIGHTS:
                for pos in range(0, size * LANES, LANES):
                    scatter(planes, advance(offsets, pos), advance(weight_terms, pos))
                if size > n:  # more weight shrinks the value that tops up the set
                    common = -reduce_add(load(planes, n * LANES))
                for j in range(n):
                    grad_weight[rows[j]] += (reduce_add(load(planes, j * LANES)) + common) * scale
        if mode != FORWARD and item + blocks >= end:
            gradients = advance(line_pointer(grad_table), column * knots)
            _store_gradients(grad_curve, knots, rule, width, gradients)


@helper
def _load_curves(table: Any, knots: int, rule: int, width: int, curve: Any) -> None:
    """Writes each lane's intercepts and slopes, or its frequency, and then the extremes' lines."""
    optimize_for_size()
    outer = 1 if rule == EXTREMES else 0
    bands = knots - 2 * outer
    for lane in range(LANES):
        row, height = advance(table, imin(lane, width - 1) * knots), 0.0
        pairs, ends = advance(curve, 2 * lane * bands), advance(curve, 2 * LANES * bands + lane)
        for k in range(bands):
            slope = row[k + outer] + 0.0
            pairs[2 * k], pairs[2 * k + 1] = height - k * slope, slope
            height += slope
        if rule == FOURIER:
            pairs[0] = MIN_FREQUENCY if row[0] < MIN_FREQUENCY else row[0]
        ends[0], ends[LANES] = row[0], row[knots - 1]


@helper
def _store_gradients(grad_curve: Any, knots: int, rule: int, width: int, grad_table: Any) -> None:
    """Applies the transpose of ``_load_curves``. A frequency's gradient is copied."""
    optimize_for_size()
    outer = 1 if rule == EXTREMES else 0
    bands = knots - 2 * outer
    for lane in range(width):
        row, pairs = advance(grad_table, lane * knots), advance(grad_curve, 2 * lane * bands)
        ends, later = advance(grad_curve, 2 * LANES * bands + lane), 0.0
        row[0], row[knots - 1] = ends[0], ends[LANES]
        for k in range(bands - 1, -1, -1):
            row[k + outer] = later - k * pairs[2 * k] + pairs[2 * k + 1]
            later += pairs[2 * k]
        if rule == FOURIER:
            row[0] = later


@helper
def _shares(
    ranked: Any,
    curve: Any,
    bands: int,
    rule: int,
    scale: float,
    upstream: Any,
    mode: int,
    scratch: Any,
) -> float:
    """Writes each value's coefficient to ``shares``, and accumulates the gradient of the curves.

    Moving the end of a value's interval by dt changes the result by value * slope * dt, and moving
    its start by minus that. A weight moves its own end and all later intervals. Through the total
    weight, it also rescales all intervals. The terms that differ between weights go to
    ``weight_terms``, and the common term is returned. Both still need the factor ``scale``.
    """
    optimize_for_size()
    (values, weights, size, gap), (cells, shares, weight_terms, grad_curve) = ranked, scratch
    zero = widen(zeros(values))
    t = running = height = moved = stretched = grad_frequency = zero
    pending = zero  # the term whose end is at t
    store(cells, 0, pair_offsets(zero, bands))
    frequency, slope = gather_pairs(curve, cells)
    amplitude = zero
    if rule == FOURIER:
        amplitude, slope = div(add(zero, 1 / math.pi), frequency), add(zero, 2.0)

    for j in range(size + 1):
        term = weight = zero
        if j < size:
            term, weight = (
                mul(widen(load(values, j * LANES)), upstream),
                widen(load(weights, j * LANES)),
            )
        if rule != FOURIER and mode != FORWARD:
            # F(t) counts for the value that ends at t, and against the next. A value of weight 0
            # must not round the others.
            present = where(greater(weight, 0), term, 0)
            change, pending = sub(pending, present), present
            scatter_add_pairs(grad_curve, cells, change, mul(change, t))
        if j == size:
            break

        running = add(running, where(greater(weight, -1), weight, gap) if gap else weight)
        start, start_height, start_slope, t = t, height, slope, mul(running, scale)
        if rule == FOURIER:
            turns = mul(t, frequency)
            height = mul(_sine(turns), amplitude)
            if mode != FORWARD:
                slope = mul(_sine(add(turns, 0.25)), 2.0)
        else:
            store(cells, 0, pair_offsets(mul(t, EDGE_FACTOR), bands))
            intercept, slope = gather_pairs(curve, cells)
            height = add(intercept, mul(slope, t))
        share = sub(height, start_height)
        store(shares, j * LANES, narrow(share, values))
        if mode == WITH_WEIGHTS or (rule == FOURIER and mode != FORWARD):
            stretch = sub(mul(slope, t), mul(start_slope, start))
            grad_frequency = add(grad_frequency, mul(term, sub(stretch, share)))
            moved = add(moved, mul(term, sub(slope, start_slope)))
            stretched = add(stretched, mul(term, stretch))
            store(weight_terms, j * LANES, narrow(sub(mul(term, slope), moved), values))

    if rule == FOURIER and mode != FORWARD:  # the gradient times the frequency
        scatter_add_pairs(grad_curve, cells, grad_frequency, zero)
    return reduce_add(sub(moved, mul(stretched, 1 / bands))) if mode == WITH_WEIGHTS else 0.0


@helper
def _add_to_extreme(ranked: Any, side: int, coefficient: Any, shares: Any) -> Any:
    """Adds to the share of the lowest (``side`` 0) or highest value of positive weight.

    Returns that value.
    """
    values, weights, size, _ = ranked
    extreme, missing, pos = zeros(values), add(zeros(values), 1), side * (size - 1) * LANES
    for _ in range(size):
        found = greater(mul(missing, load(weights, pos)), 0)
        store(shares, pos, add(load(shares, pos), where(found, coefficient, 0)))
        extreme, missing = where(found, load(values, pos), extreme), where(found, 0, missing)
        if not any_lane(greater(missing, 0)):
            break
        pos += (1 - 2 * side) * LANES
    return extreme
