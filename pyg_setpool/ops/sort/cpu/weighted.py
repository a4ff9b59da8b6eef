"""The kernel for weighted sets. One function runs both passes.

Each lane is a channel with its own order, so weights and bands are gathered lane by lane.
Everything after the sort runs in float64.
"""

import math
from typing import Any

from pyg_setpool.ops.cpu.jit import call_shared, helper, kernel, optimize_for_size
from pyg_setpool.ops.cpu.lanes import (
    gather,
    make_sine,
    offsets_to_rows,
    pair_offsets,
    reduce_add,
    scatter,
    scatter_add_pairs,
    where_positive,
)
from pyg_setpool.ops.cpu.simd import (
    LANES,
    add,
    advance,
    align,
    as_int32,
    div,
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
from pyg_setpool.ops.sort.cpu.kernels import prefetch_offsets
from pyg_setpool.ops.sort.cpu.plan import unpack_plan
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted.curves import EDGE_FACTOR, SINE

EXTREMES, FOURIER = Rule.EXTREMES.value, Rule.FOURIER.value
FORWARD, BACKWARD, WITH_WEIGHTS = range(3)  # the modes; the last also gives the weights' gradient
_sine = make_sine(SINE)


@kernel
def integrate(
    x: Any,
    curves: Any,
    ends: Any,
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
    doubles: Any,
    pooled: Any,
    grad_x: Any,
    grad_curves: Any,
    grad_ends: Any,
    grad_weight: Any,
) -> None:
    """Writes the result to ``pooled``, or in a backward pass reads its gradient from there.

    ``curves`` comes from ``make_curves``, and ``ends`` ``[C, 2]`` holds the coefficients of the
    minimum and the maximum. Both are padded to a multiple of ``LANES`` channels. Their gradients
    and that of ``weight`` are accumulated.
    """
    optimize_for_size()
    channels, bands, planes = x.shape[1], curves.shape[1], align(line_pointer(scratch))
    blocks = (channels + LANES - 1) // LANES
    buckets, sets, all_rows, _, _ = unpack_plan(plan)
    values, origins = advance(planes, pitch), as_int32(advance(planes, 2 * pitch))
    shares, weight_terms = advance(planes, 3 * pitch), advance(planes, 4 * pitch)
    cells, lines = as_int32(advance(planes, 5 * pitch)), line_pointer(doubles)
    set_weights = advance(lines, LANES)

    for item in range(begin, end):
        bucket, column = advance(buckets, item // blocks * 4), item % blocks * LANES
        n, count, first_set, first_row = bucket[0], bucket[1], bucket[2], bucket[3]
        width, members = imin(LANES, channels - column), advance(sets, first_set)
        source, target = advance(line_pointer(x), column), advance(line_pointer(grad_x), column)
        curve = advance(line_pointer(curves), 2 * column * bands)
        grad_curve = advance(line_pointer(grad_curves), 2 * column * bands)
        channel_step, row_step, _ = prefetch_offsets(plan, bucket, column, channels)

        for member in range(count):
            rows, mass, size = advance(all_rows, first_row + member * n), 0.0, n
            for j in range(n):
                prefetch(source, rows[j + row_step] * channels + channel_step)
                store(planes, j * LANES, load_masked(source, rows[j] * channels, width))
                set_weights[j] = weight[rows[j]]
                mass += set_weights[j]
            if rule == FOURIER and mass < 1:
                store(planes, n * LANES, zeros(planes))
                set_weights[n], mass, size = 1 - mass, 1.0, n + 1
            call_shared(rank, (planes, pitch, sort, width, size, 0))

            cell, scale = members[member] * channels + column, bands / mass if mass > 0 else 0.0
            ranked = values, origins, set_weights, size
            if mode == FORWARD:
                total = _forward(ranked, curve, bands, rule, scale)
                store(lines, 0, total)
                for lane in range(width if rule == EXTREMES and mass > 0 else 0):
                    for side in range(2):
                        end_pos = _extreme(ranked, lane, side)
                        lines[lane] += ends[column + lane, side] * values[end_pos]
                store_masked(line_pointer(pooled), cell, width, narrow(load(lines, 0), values))
                continue

            upstream = load_masked(line_pointer(pooled), cell, width)
            buffers = cells, shares, weight_terms, grad_curve
            common = _backward(ranked, curve, bands, rule, scale, widen(upstream), mode, buffers)
            for lane in range(width if rule == EXTREMES and mass > 0 else 0):
                for side in range(2):
                    end_pos = _extreme(ranked, lane, side)
                    shares[end_pos] += ends[column + lane, side]
                    grad_ends[column + lane, side] += (
                        line_pointer(pooled)[cell + lane] * values[end_pos]
                    )

            for j in range(size):
                scatter(planes, advance(origins, j * LANES), load(shares, j * LANES))
            for j in range(n):
                prefetch(target, rows[j + row_step] * channels + channel_step)
                store_masked(
                    target, rows[j] * channels, width, mul(load(planes, j * LANES), upstream)
                )
            if mode == WITH_WEIGHTS:
                for j in range(size):
                    scatter(planes, advance(origins, j * LANES), load(weight_terms, j * LANES))
                if size > n:  # more weight shrinks the value that tops up the set
                    common = -reduce_add(load(planes, n * LANES))
                for j in range(n):
                    grad_weight[rows[j]] += (reduce_add(load(planes, j * LANES)) + common) * scale


@helper
def _weights(ranked: Any, j: int) -> Any:
    """Returns the weights of the values of rank ``j``."""
    _, origins, set_weights, _ = ranked
    return gather(set_weights, offsets_to_rows(load(origins, j * LANES)))


@helper
def _forward(ranked: Any, curve: Any, bands: int, rule: int, scale: float) -> Any:
    """Returns the integral, without the terms for the extremes."""
    values = ranked[0]
    total = running = height = widen(zeros(values))
    frequency = gather(curve, pair_offsets(total, bands))  # unused if there are bands
    for j in range(ranked[3]):
        running = add(running, _weights(ranked, j))
        t, before = mul(running, scale), height
        if rule == FOURIER:
            height = _sine(mul(t, frequency))
        else:
            band = pair_offsets(t, bands)
            height = add(gather(curve, band), mul(gather(advance(curve, 1), band), t))
        # Every value is multiplied, if only by zero, so a NaN always shows.
        total = add(total, mul(widen(load(values, j * LANES)), sub(height, before)))
    return div(total, mul(frequency, math.pi)) if rule == FOURIER else total


@helper
def _backward(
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
    (values, _, _, size), (cells, shares, weight_terms, grad_curve) = ranked, scratch
    zero = widen(zeros(values))
    t = running = height = moved = stretched = grad_frequency = zero
    band = pair_offsets(zero, bands)
    frequency, slope = gather(curve, band), gather(advance(curve, 1), band)
    amplitude = div(add(zero, 1 / math.pi), frequency)
    if rule == FOURIER:
        slope = add(zero, 2.0)
    pending = zero  # the term whose end is at t

    for j in range(size + 1):
        term = present = weight = zero
        if j < size:
            term, weight = mul(widen(load(values, j * LANES)), upstream), _weights(ranked, j)
            present = where_positive(weight, term)  # a value of weight 0 must not round the others
        if rule != FOURIER:  # F(t) counts for the value that ends at t, and against the next
            change, pending = sub(pending, present), present
            store(cells, 0, band)
            scatter_add_pairs(grad_curve, cells, change, mul(change, t))
        if j == size:
            break

        running = add(running, weight)
        start, start_height, start_slope, t = t, height, slope, mul(running, scale)
        if rule == FOURIER:
            turns = mul(t, frequency)
            height, slope = mul(_sine(turns), amplitude), mul(_sine(add(turns, 0.25)), 2.0)
        else:
            band = pair_offsets(mul(t, EDGE_FACTOR), bands)
            slope = gather(advance(curve, 1), band)
            height = add(gather(curve, band), mul(slope, t))
        share = sub(height, start_height)
        store(shares, j * LANES, narrow(share, values))
        stretch = sub(mul(slope, t), mul(start_slope, start))
        grad_frequency = add(grad_frequency, mul(term, sub(stretch, share)))
        if mode == WITH_WEIGHTS:
            moved = add(moved, mul(term, sub(slope, start_slope)))
            stretched = add(stretched, mul(term, stretch))
            store(weight_terms, j * LANES, narrow(sub(mul(term, slope), moved), values))

    if rule == FOURIER:  # the gradient times the frequency
        store(cells, 0, band)
        scatter_add_pairs(grad_curve, cells, grad_frequency, zero)
    return reduce_add(sub(moved, mul(stretched, 1 / bands)))


@helper
def _extreme(ranked: Any, lane: int, side: int) -> int:
    """Returns the offset of a lane's lowest (``side`` 0) or highest value of positive weight."""
    _, origins, set_weights, size = ranked
    pos = side * (size - 1) * LANES + lane
    for _ in range(size - 1):
        if set_weights[origins[pos] // LANES] > 0:
            break
        pos += (1 - 2 * side) * LANES
    return pos
