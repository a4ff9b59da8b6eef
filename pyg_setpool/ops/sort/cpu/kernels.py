"""The forward and backward kernels. Each call works through one thread's share of the plan.

The sets of a run share a table of one weight a rank. Scratch space is a few planes, each with one
vector for every row of a set, and one vector for every knot of each block that the thread meets.
"""

from typing import Any

import numpy as np

from pyg_setpool.ops.native.jit import helper, kernel
from pyg_setpool.ops.native.simd import (
    add,
    align,
    as_bits,
    keep_alive,
    lanes,
    load,
    load_part,
    mul,
    narrow,
    pointer,
    prefetch,
    shift,
    store,
    store_part,
    widen,
    zeros,
)
from pyg_setpool.ops.sort.cpu.bitonic import buffer_rows, place, sort_rows
from pyg_setpool.ops.sort.cpu.keys import as_keys, load_keys, store_keys
from pyg_setpool.ops.sort.cpu.plan import make_plan
from pyg_setpool.ops.sort.cpu.taps import FSPOOL, fill_taps, knots_to_ranks, ranks_to_knots

_SHORT_SUM = 32  # this many terms are added in the input's precision, and their sums in float64


@kernel
def forward(
    x: Any, weight: Any, ptr: Any, order: Any, rule: int, thread: int, threads: int, out: Any
) -> None:
    (channels, knots), step = weight.shape, lanes(pointer(x))
    blocks = (channels + step - 1) // step
    sets, all_rows, runs, begin, end, largest = make_plan(ptr, order, blocks, thread, threads)
    scratch, table, weights, taps = _prepare(weight, 2 * buffer_rows(largest), largest, begin, end)
    sign = -1.0 if rule == FSPOOL else 1.0

    for item in range(begin, end):
        run, column = item // blocks, item % blocks * step
        n, count, width = runs[run, 0], runs[run, 1], min(step, channels - column)
        if item == begin or (column == 0 and n != runs[run - 1, 0]):
            fill_taps(taps, rule, n, knots)
        knots_to_ranks(
            taps, rule, n, knots, shift(weights, (item - begin) % blocks * knots * step), table
        )
        source, values = shift(pointer(x), column), shift(table, n * step)
        skip, onward = _next_item(runs, run, len(order), column, step, channels)

        for member in range(count):
            rows = shift(pointer(all_rows), runs[run, 3] + member * n)
            for j in range(n):
                prefetch(source, rows[j + skip] * channels + onward)
                value = load_part(source, rows[j] * channels, width)
                store(values, place(values, j) * step, mul(value, sign))
            sort_rows(values, n)

            # Every rank is multiplied, if only by zero, so a NaN always shows.
            total = widen(zeros(values))
            for start in range(0, n, _SHORT_SUM):
                part = zeros(values)
                for j in range(start, min(start + _SHORT_SUM, n)):
                    value = load(values, place(values, j) * step)
                    part = add(part, mul(value, load(table, j * step)))
                total = add(total, widen(part))
            at = sets[runs[run, 2] + member] * channels + column
            store_part(pointer(out), at, width, mul(narrow(total, values), sign))
    keep_alive((scratch, all_rows))


@kernel
def backward(
    x: Any,
    weight: Any,
    ptr: Any,
    order: Any,
    rule: int,
    thread: int,
    threads: int,
    grad: Any,
    grad_x: Any,
    grad_weight: Any,
) -> None:
    (channels, knots), step = weight.shape, lanes(pointer(x))
    blocks = (channels + step - 1) // step
    sets, all_rows, runs, begin, end, largest = make_plan(ptr, order, blocks, thread, threads)
    scratch, table, weights, taps = _prepare(weight, 4 * buffer_rows(largest), largest, begin, end)
    sums = np.zeros((min(end - begin, blocks) * knots + 1) * step, x.dtype)
    places = np.empty((largest + 2) * step, np.uint32)
    grad_weights, origins = align(pointer(sums)), align(pointer(places))
    descending = rule == FSPOOL

    for item in range(begin, end):
        run, column = item // blocks, item % blocks * step
        n, count, width = runs[run, 0], runs[run, 1], min(step, channels - column)
        if item == begin or (column == 0 and n != runs[run - 1, 0]):
            fill_taps(taps, rule, n, knots)
        slot = (item - begin) % blocks * knots * step
        knots_to_ranks(taps, rule, n, knots, shift(weights, slot), table)
        source, target = shift(pointer(x), column), shift(pointer(grad_x), column)
        grad_table, by_row = shift(table, n * step), shift(table, 2 * n * step)
        keys = as_keys(by_row)  # they are spent by the time that by_row is written
        gap = place(keys, n)
        skip, onward = _next_item(runs, run, len(order), column, step, channels)

        for member in range(count):
            rows = shift(pointer(all_rows), runs[run, 3] + member * n)
            at = sets[runs[run, 2] + member] * channels + column
            upstream = load_part(pointer(grad), at, width)
            for j in range(n):
                value = load_part(source, rows[j] * channels, width)
                store_keys(keys, gap, place(keys, j), descending, j, value)
            for half in range(step // lanes(keys)):
                sort_rows(shift(keys, half * gap * lanes(keys)), n)
            for j in range(n):
                prefetch(source, rows[j + skip] * channels + onward)
                value = load_keys(keys, gap, place(keys, j), descending, shift(origins, j * step))
                earlier = load(grad_table, j * step) if member > 0 else zeros(table)
                store(grad_table, j * step, add(earlier, mul(value, upstream)))

            # Undo the sort in scratch space, where scattered writes hit the cache.
            for j in range(n):
                prefetch(target, rows[j + skip] * channels + onward)
                for lane in range(step):
                    as_bits(by_row)[origins[j * step + lane]] = as_bits(table)[j * step + lane]
            for j in range(n):
                store_part(target, rows[j] * channels, width, mul(load(by_row, j * step), upstream))
        ranks_to_knots(taps, rule, n, knots, grad_table, shift(grad_weights, slot))

    for slot in range(min(end - begin, blocks)):
        column = (begin + slot) % blocks * step
        block = shift(grad_weights, slot * knots * step)
        _transpose(
            block,
            step,
            shift(pointer(grad_weight), column * knots),
            knots,
            knots,
            min(step, channels - column),
        )
    keep_alive((scratch, all_rows, sums, places))


@helper
def _prepare(weight: Any, rows: int, largest: int, begin: int, end: int) -> Any:
    """Allocates scratch space. Returns the arrays that own it, then pointers to ``rows`` spare
    vectors, to the weights of items ``begin`` on as ``[blocks, knots, lanes]``, and to taps."""
    (channels, knots), step = weight.shape, lanes(pointer(weight))
    blocks, num_taps = (channels + step - 1) // step, max(largest, knots)
    slots = min(end - begin, blocks)
    floats = np.empty((rows + slots * knots + 1) * step + 2 * num_taps, weight.dtype)
    left = np.zeros(num_taps, np.int64)
    spare = align(pointer(floats))
    weights, low = shift(spare, rows * step), shift(spare, (rows + slots * knots) * step)
    for slot in range(slots):
        column, block = (begin + slot) % blocks * step, shift(weights, slot * knots * step)
        if column + step > channels:  # stray subnormal numbers in unused lanes would be slow
            for k in range(knots):
                store(block, k * step, zeros(block))
        _transpose(
            shift(pointer(weight), column * knots),
            knots,
            block,
            step,
            min(step, channels - column),
            knots,
        )
    return (floats, left), spare, weights, (pointer(left), low, shift(low, num_taps))


@helper
def _transpose(
    source: Any, source_pitch: int, target: Any, target_pitch: int, rows: int, columns: int
) -> None:
    for top in range(0, rows, 64):  # in tiles, since either side may be long
        for first in range(0, columns, 64):
            for i in range(top, min(top + 64, rows)):
                for j in range(first, min(first + 64, columns)):
                    target[j * target_pitch + i] = source[i * source_pitch + j]


@helper
def _next_item(runs: Any, run: int, num_rows: int, column: int, step: int, channels: int) -> Any:
    """How many rows and channels further on the next item lies, for prefetching."""
    if column + step < channels:
        return 0, step
    length = runs[run, 0] * runs[run, 1]
    return min(length, num_rows - runs[run, 3] - length), -column
