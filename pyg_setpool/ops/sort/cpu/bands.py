"""The kernels for learned quantiles of large sets, in float32, with or without weights.

An element's coefficient depends only on its band. So the forward pass sorts without tracking rows,
and saves a summary of each set. The backward pass compares each value with the edges of the bands,
in input order. A summary has these lines:

- the minimum, the mean of each band and the maximum, like the columns of the table;
- the rows of the minimum and the maximum;
- two for each edge between bands: the code of the value there, and its quota, which is how many of
  the elements with that value lie below the edge. The last of them may do so only in part.
"""

import math
from typing import Any

from pyg_setpool.ops.cpu.jit import call_shared, helper, inline, kernel, optimize_for_size
from pyg_setpool.ops.cpu.lanes import gather
from pyg_setpool.ops.cpu.masks import all_lanes, any_lane, equal, greater, less, where
from pyg_setpool.ops.cpu.simd import (
    LANES,
    add,
    advance,
    align,
    as_float64,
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
from pyg_setpool.ops.sort.cpu.bitonic import padded_row
from pyg_setpool.ops.sort.cpu.kernels import load_columns
from pyg_setpool.ops.sort.cpu.keys import decode, encode, load_keys, store_keys
from pyg_setpool.ops.sort.cpu.plan import SHORT_SUM, prefetch_offsets, unpack_plan
from pyg_setpool.ops.sort.cpu.rules import clear

PLANES = 6  # the weights, two of keys, the counts of equal elements, and two of float64 positions


@inline
def summary_lines(bands: int) -> int:
    return 3 * bands + 2


@kernel
def pool(
    x: Any,
    table: Any,
    weight: Any,
    plan: Any,
    begin: int,
    end: int,
    scratch: Any,
    pitch: int,
    sort: int,
    rank: int,
    summaries: Any,
    pooled: Any,
    grad_x: Any,
    grad_table: Any,
    backward: bool,
) -> None:
    """Writes the result to ``pooled``, or in a backward pass reads its gradient from there.

    ``weight`` is empty for unweighted sets. ``summaries`` has one for each block of each set.
    The gradient of ``table`` ``[C, bands + 2]`` is accumulated.
    """
    optimize_for_size()
    channels, knots, weighted = x.shape[1], table.shape[1], len(weight) > 0
    blocks, bands = (channels + LANES - 1) // LANES, knots - 2
    buckets, sets, all_rows, _, _ = unpack_plan(plan)
    planes = align(line_pointer(scratch))
    columns = advance(planes, PLANES * pitch)

    for item in range(begin, end):
        bucket, column = advance(buckets, item // blocks * 4), item % blocks * LANES
        n, count, first_set, first_row = bucket[0], bucket[1], bucket[2], bucket[3]
        width, mass = imin(LANES, channels - column), float(n)
        load_columns(advance(line_pointer(table), column * knots), knots, width, columns)
        source, target = advance(line_pointer(x), column), advance(line_pointer(grad_x), column)
        ahead = prefetch_offsets(plan, bucket, column, channels)

        for member in range(count):
            rows, index = advance(all_rows, first_row + member * n), sets[first_set + member]
            slot = first_set * blocks + item % blocks * count + member  # in the order of visits
            cell = index * channels + column
            summary = advance(line_pointer(summaries), slot * summary_lines(bands) * LANES)
            for pos in range(0, summary_lines(bands) * LANES, LANES):
                prefetch(summary, summary_lines(bands) * LANES + pos)
            elements = source, rows, channels, width, n, ahead, weighted
            if weighted:
                mass = 0.0
                for j in range(n):
                    planes[j] = line_pointer(weight)[rows[j]]
                    mass += planes[j]

            total = upstream = load_masked(line_pointer(pooled), cell, width)
            if backward:
                for lane in range(width):
                    for k in range(knots):
                        term = line_pointer(pooled)[cell + lane] * summary[k * LANES + lane]
                        line_pointer(grad_table)[(column + lane) * knots + k] += term
            elif mass == 0:
                clear(summary, summary_lines(bands))
            else:
                _load_keys_and_extremes(elements, planes, pitch, bands, summary)
                if weighted:
                    call_shared(rank, (planes, pitch, sort, width, n, 0))
                    _summarize_weighted(planes, pitch, n, mass, bands, summary)
                else:
                    call_shared(sort, (as_int32(planes), width, n, 0))
                    _summarize(as_int32(planes), n, bands, summary)
                for pos in range(0, knots * LANES, LANES):
                    total = add(total, mul(load(columns, pos), load(summary, pos)))
            # An infinite extreme times a coefficient of 0 is NaN, where the mean is infinite. So
            # a result that is not finite is computed again, element by element.
            if backward or mass == 0 or not all_lanes(equal(mul(total, 0.0), 0.0)):
                results = target, upstream, backward
                total = _visit(elements, planes, mass, columns, bands, summary, results)
            if not backward:
                store_masked(line_pointer(pooled), cell, width, total)


@helper
def _load_keys_and_extremes(
    elements: Any, planes: Any, pitch: int, bands: int, summary: Any
) -> None:
    optimize_for_size()
    source, rows, channels, width, n, ahead, weighted = elements
    keys = as_int32(planes)
    low, high = add(zeros(keys), 2**31 - 1), add(zeros(keys), -(2**31))
    low_row = high_row = zeros(keys)
    for j in range(n):
        prefetch(source, rows[j + ahead[1]] * channels + ahead[0])
        code = encode(load_masked(source, rows[j] * channels, width), 0, 0)
        if weighted:
            store_keys(planes, pitch, j, code, j)
            if planes[j] == 0:
                continue
        else:
            store(keys, padded_row(j) * LANES, code)
        lower, not_higher = less(code, low), less(code, high)
        low, low_row = where(lower, code, low), where(lower, j, low_row)
        high, high_row = where(not_higher, high, code), where(not_higher, high_row, j)
    store(summary, 0, decode(low, 0))
    store(summary, (bands + 1) * LANES, decode(high, 0))
    store(as_int32(summary), (bands + 2) * LANES, low_row)
    store(as_int32(summary), (bands + 3) * LANES, high_row)


@inline
def _edge(summary: Any, bands: int, k: int) -> Any:
    return advance(summary, (bands + 4 + 2 * k) * LANES)


@helper
def _summarize(keys: Any, n: int, bands: int, summary: Any) -> None:
    """Writes the bands and edges of an unweighted set, given its sorted codes."""
    optimize_for_size()
    j, code, ties, below = 0, load(keys, 0), zeros(summary), zeros(summary)
    for k in range(bands):
        rank, past = divmod((k + 1) * n, bands)
        total = widen(mul(below, -1.0))  # the part of the first element in earlier bands
        while j < rank:
            partial_sum, stop = zeros(summary), imin(j + SHORT_SUM, rank)
            while j < stop:
                partial_sum, j = add(partial_sum, decode(code, 0)), j + 1
                previous, code = code, load(keys, padded_row(j) * LANES)
                ties = where(equal(code, previous), add(ties, 1), 0)
            total = add(total, widen(partial_sum))
        if k + 1 < bands:
            below = mul(decode(code, 0), past / bands)
            total = add(total, widen(below))
            store(as_int32(_edge(summary, bands, k)), 0, code)
            store(_edge(summary, bands, k), LANES, add(ties, past / bands))
        store(summary, (k + 1) * LANES, narrow(mul(total, bands / n), summary))


@helper
def _summarize_weighted(
    planes: Any, pitch: int, n: int, mass: float, bands: int, summary: Any
) -> None:
    """Writes the bands and edges of a weighted set, given its sorted keys.

    Each lane crosses an edge at a different rank, so the bands' ranges of ranks overlap.
    """
    optimize_for_size()
    counts, bounds = advance(planes, 3 * pitch), as_float64(advance(planes, 4 * pitch))
    code, ties, end = load_keys(planes, pitch, 0)[0], add(zeros(counts), -1), zeros(bounds)
    store(bounds, 0, end)
    for j in range(n):
        previous, (code, rows) = code, load_keys(planes, pitch, j)
        ties, end = (
            where(equal(code, previous), add(ties, 1), 0),
            add(end, widen(gather(planes, rows))),
        )
        store(counts, j * LANES, ties)
        store(bounds, (j + 1) * LANES, end)

    first, high = 0, 0.0
    for k in range(bands):
        low, high = high, (k + 1) * mass / bands if k + 1 < bands else math.inf
        total = edge_start = edge_end = zeros(bounds)
        for j in range(first, n):
            start, end = load(bounds, j * LANES), load(bounds, (j + 1) * LANES)
            past, beyond = greater(start, high), greater(end, high)
            inside = sub(where(beyond, high, end), where(greater(start, low), start, low))
            current = load_keys(planes, pitch, j)[0]
            # Every value is multiplied, if only by zero, so a NaN always shows.
            total = add(total, mul(widen(decode(current, 0)), where(greater(inside, 0), inside, 0)))
            code, ties = where(past, code, current), where(past, ties, load(counts, j * LANES))
            edge_start, edge_end = where(past, edge_start, start), where(past, edge_end, end)
            first += not any_lane(beyond)
            if all_lanes(beyond):
                break
        store(summary, (k + 1) * LANES, narrow(mul(total, bands / mass), summary))
        if k + 1 < bands:
            fraction = div(sub(edge_start, high), sub(edge_start, edge_end))
            store(as_int32(_edge(summary, bands, k)), 0, code)
            store(_edge(summary, bands, k), LANES, add(ties, narrow(fraction, summary)))


@helper
def _visit(
    elements: Any, weights: Any, mass: float, columns: Any, bands: int, summary: Any, results: Any
) -> Any:
    """Computes each element's coefficient. Writes the gradient, or returns the pooled values.

    A coefficient starts as that of the last band, and changes by a step at each edge above it.
    """
    optimize_for_size()
    (source, rows, channels, width, n, ahead, weighted), (target, upstream, backward) = (
        elements,
        results,
    )
    edges = advance(columns, (bands + 2) * LANES)  # three lines each: code, quota left and step
    for k in range(bands - 1):
        edge, saved = advance(edges, 3 * k * LANES), _edge(summary, bands, k)
        store(as_int32(edge), 0, load(as_int32(saved), 0))
        store(edge, LANES, load(saved, LANES))
        store(edge, 2 * LANES, sub(load(columns, (k + 1) * LANES), load(columns, (k + 2) * LANES)))
    extremes, scale = advance(as_int32(summary), (bands + 2) * LANES), bands / mass if mass else 0.0
    low_row, high_row = load(extremes, 0), load(extremes, LANES)
    lowest, last_band, highest = (
        mul(load(columns, 0), mass > 0),
        load(columns, bands * LANES),
        mul(load(columns, (bands + 1) * LANES), mass > 0),
    )

    total = widen(zeros(edges))
    for j in range(n):
        prefetch(source, rows[j + ahead[1]] * channels + ahead[0])
        prefetch(target, rows[j + ahead[1]] * channels + ahead[0])
        value, share, edge = load_masked(source, rows[j] * channels, width), last_band, edges
        code = encode(value, 0, 0)
        for _ in range(bands - 1):
            threshold, quota = load(as_int32(edge), 0), load(edge, LANES)
            taken = where(equal(code, threshold), where(less(quota, 1), quota, 1), 0)
            store(edge, LANES, sub(quota, taken))
            share = fma(share, where(less(code, threshold), 1, taken), load(edge, 2 * LANES))
            edge = advance(edge, 3 * LANES)
        share = mul(share, scale * weights[j] if weighted else scale)
        share = where(equal(low_row, j), add(share, lowest), share)
        share = where(equal(high_row, j), add(share, highest), share)
        if backward:
            store_masked(target, rows[j] * channels, width, mul(share, upstream))
        else:
            total = add(total, widen(mul(value, share)))
    return narrow(total, edges)
