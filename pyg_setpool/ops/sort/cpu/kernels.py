"""The kernels for unweighted sets. Each call processes one thread's range of items.

The sets of a bucket share a ``table`` of one weight per rank. Scratch space holds a few planes,
each with one line per row of a set, and one line per knot for each of the ``slots`` blocks that the
thread caches. ``sort`` and ``rank`` come from ``sort_address`` and ``rank_address``.
"""

from typing import Any

from pyg_setpool.ops.cpu.jit import call_shared, inline, kernel, optimize_for_size
from pyg_setpool.ops.cpu.lanes import in_lanes, scatter, transpose
from pyg_setpool.ops.cpu.simd import (
    LANES,
    add,
    advance,
    align,
    as_int32,
    bit_width,
    imin,
    line_pointer,
    load,
    load_masked,
    mul,
    narrow,
    prefetch,
    store,
    store_masked,
    widen,
    zeros,
)
from pyg_setpool.ops.sort.cpu.bitonic import padded_row
from pyg_setpool.ops.sort.cpu.keys import decode, encode, load_keys
from pyg_setpool.ops.sort.cpu.plan import MAX_CACHED_ROWS, SHORT_SUM, prefetch_offsets, unpack_plan
from pyg_setpool.ops.sort.cpu.ranking import set_line, sorted_line
from pyg_setpool.ops.sort.cpu.rules import (
    FSPOOL,
    clear,
    fill_taps,
    knots_to_ranks,
    ranks_to_knots,
    taps_size,
)


@kernel
def forward(
    x: Any,
    weight: Any,
    plan: Any,
    rule: int,
    begin: int,
    end: int,
    scratch: Any,
    pitch: int,
    slots: int,
    sort: int,
    rank: int,
    out: Any,
) -> None:
    """Writes the pooled values to ``out``. float32 is sorted directly, without ``rank``."""
    optimize_for_size()
    channels, knots = weight.shape
    blocks, flip = (channels + LANES - 1) // LANES, -1 if rule == FSPOOL else 0
    buckets, sets, all_rows, _, _ = unpack_plan(plan)
    taps = align(line_pointer(scratch))
    weights = advance(taps, taps_size(pitch, knots))
    table = advance(weights, slots * knots * LANES)
    planes = advance(table, pitch)
    keys, direct, taps_rows = as_int32(planes), bit_width(planes) == 32, 0

    for item in range(begin, end):
        bucket, column = advance(buckets, item // blocks * 4), item % blocks * LANES
        n, count, first_set, first_row = bucket[0], bucket[1], bucket[2], bucket[3]
        width = imin(LANES, channels - column)
        if n != taps_rows:
            fill_taps(taps, rule, n, knots)
        slot, taps_rows = advance(weights, (item - begin) % slots * knots * LANES), n
        if item < begin + blocks:
            load_columns(advance(line_pointer(weight), column * knots), knots, width, slot)
        knots_to_ranks(taps, rule, n, knots, slot, table)
        source = advance(line_pointer(x), column)
        channel_step, row_step, set_step = prefetch_offsets(plan, bucket, column, channels)

        for member in range(first_set, first_set + count):
            rows = advance(all_rows, first_row + (member - first_set) * n)
            prefetch(line_pointer(out), sets[member + set_step] * channels + column + channel_step)
            for j in range(n):
                prefetch(source, rows[j + row_step] * channels + channel_step)
                value = load_masked(source, rows[j] * channels, width)
                if direct:
                    store(keys, padded_row(j) * LANES, encode(value, flip, 0))
                else:
                    set_line(planes, pitch, j, value, flip)
            if direct:
                call_shared(sort, (keys, width, n, 0))
            else:
                call_shared(rank, (planes, pitch, sort, width, n, flip))

            # Every rank is multiplied, if only by zero, so a NaN always shows.
            total = widen(zeros(table))
            for start in range(0, n, SHORT_SUM):
                partial_sum = zeros(table)
                for j in range(start, imin(start + SHORT_SUM, n)):
                    if direct:
                        value = narrow(decode(load(keys, padded_row(j) * LANES), flip), table)
                    else:
                        value = load(planes, 3 * pitch + j * LANES)
                    partial_sum = add(partial_sum, mul(value, load(table, j * LANES)))
                total = add(total, widen(partial_sum))
            pos = sets[member] * channels + column
            store_masked(line_pointer(out), pos, width, narrow(total, table))


@kernel
def backward(
    x: Any,
    weight: Any,
    plan: Any,
    rule: int,
    begin: int,
    end: int,
    scratch: Any,
    pitch: int,
    slots: int,
    sort: int,
    rank: int,
    grad: Any,
    grad_x: Any,
    grad_weight: Any,
    jacobian: bool,
) -> None:
    """Writes ``grad_x`` and ``grad_weight``.

    With ``jacobian``, this replaces ``forward``, and each bucket must hold one set. It then writes
    the pooled values to ``grad``, computes the gradients for a ``grad`` of ones, and writes a
    separate ``grad_weight`` for each set.
    """
    optimize_for_size()
    channels, knots = weight.shape
    blocks, flip = (channels + LANES - 1) // LANES, -1 if rule == FSPOOL else 0
    buckets, sets, all_rows, _, _ = unpack_plan(plan)
    taps = align(line_pointer(scratch))
    weights, grad_offset = advance(taps, taps_size(pitch, knots)), slots * knots * LANES
    table = advance(weights, 2 * grad_offset)
    grad_table, planes = advance(table, pitch), advance(table, 2 * pitch)
    offsets, taps_rows = as_int32(advance(planes, 4 * pitch)), 0

    for item in range(begin, end):
        bucket, column = advance(buckets, item // blocks * 4), item % blocks * LANES
        n, count, first_set, first_row = bucket[0], bucket[1], bucket[2], bucket[3]
        width = imin(LANES, channels - column)
        if n != taps_rows:
            fill_taps(taps, rule, n, knots)
        slot, taps_rows = advance(weights, (item - begin) % slots * knots * LANES), n
        if item < begin + blocks:
            load_columns(advance(line_pointer(weight), column * knots), knots, width, slot)
        if jacobian or item < begin + blocks:
            clear(advance(slot, grad_offset), knots)
        knots_to_ranks(taps, rule, n, knots, slot, table)
        source, target = advance(line_pointer(x), column), advance(line_pointer(grad_x), column)
        channel_step, row_step, set_step = prefetch_offsets(plan, bucket, column, channels)

        for member in range(first_set, first_set + count):
            rows = advance(all_rows, first_row + (member - first_set) * n)
            prefetch(line_pointer(grad), sets[member + set_step] * channels + column + channel_step)
            upstream = load_masked(line_pointer(grad), sets[member] * channels + column, width)
            if jacobian:
                upstream = add(zeros(table), 1.0)
            for j in range(n):
                if n > MAX_CACHED_ROWS:
                    prefetch(source, rows[j + row_step] * channels)
                set_line(planes, pitch, j, load_masked(source, rows[j] * channels, width), flip)
            call_shared(rank, (planes, pitch, sort, width, n, flip))

            # Undo the sort in scratch space, where scattered writes hit the cache.
            for j in range(n):
                if n <= MAX_CACHED_ROWS:
                    prefetch(source, rows[j + row_step] * channels + channel_step)
                    prefetch(target, rows[j + row_step] * channels + channel_step)
                pos, (value, origin) = j * LANES, sorted_line(planes, pitch, j, flip)
                earlier = load(grad_table, pos) if member > first_set else zeros(table)
                store(grad_table, pos, add(earlier, mul(value, upstream)))
                store(offsets, 0, in_lanes(origin))
                scatter(planes, offsets, advance(table, pos))
            for j in range(n):
                if n > MAX_CACHED_ROWS:
                    prefetch(target, rows[j + row_step] * channels)
                store_masked(
                    target, rows[j] * channels, width, mul(load(planes, j * LANES), upstream)
                )
        ranks_to_knots(taps, rule, n, knots, grad_table, advance(slot, grad_offset))
        first = sets[first_set] * channels + column if jacobian else column
        if jacobian:
            total = widen(zeros(table))
            for start in range(0, n * LANES, SHORT_SUM * LANES):
                partial_sum = zeros(table)
                for pos in range(start, imin(start + SHORT_SUM * LANES, n * LANES), LANES):
                    partial_sum = add(partial_sum, mul(load(grad_table, pos), load(table, pos)))
                total = add(total, widen(partial_sum))
            store_masked(line_pointer(grad), first, width, narrow(total, table))
        if jacobian or item + blocks >= end:
            gradients = advance(line_pointer(grad_weight), first * knots)
            transpose(advance(slot, grad_offset), LANES, gradients, knots, knots, width)


@kernel
def sorted_rows(
    x: Any,
    ptr: Any,
    plan: Any,
    begin: int,
    end: int,
    scratch: Any,
    pitch: int,
    sort: int,
    rank: int,
    out: Any,
) -> None:
    """Writes the argsort of each set and channel to ``out``."""
    optimize_for_size()
    channels, planes = x.shape[1], align(line_pointer(scratch))
    blocks, origins = (channels + LANES - 1) // LANES, as_int32(planes)
    buckets, sets, all_rows, _, _ = unpack_plan(plan)

    for item in range(begin, end):
        bucket, column = advance(buckets, item // blocks * 4), item % blocks * LANES
        n, count, first_set, first_row = bucket[0], bucket[1], bucket[2], bucket[3]
        width = imin(LANES, channels - column)
        for member in range(count):
            rows = advance(all_rows, first_row + member * n)
            target = advance(line_pointer(out), ptr[sets[first_set + member]] * channels + column)
            for j in range(n):
                value = load_masked(line_pointer(x), rows[j] * channels + column, width)
                set_line(planes, pitch, j, value, 0)
            call_shared(rank, (planes, pitch, sort, width, n, 0))
            for j in range(n):
                store(origins, 0, load_keys(planes, pitch, j)[1])
                for lane in range(width):
                    target[j * channels + lane] = rows[origins[lane]]


@inline
def load_columns(source: Any, knots: int, width: int, block: Any) -> None:
    """Transposes ``width`` rows of ``knots`` values into the lanes of ``block``."""
    if width < LANES:  # stray subnormal numbers in unused lanes would be slow
        clear(block, knots)
    transpose(source, knots, block, LANES, width, knots)
