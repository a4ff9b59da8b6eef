"""The kernels for sets without weights. Each call does one thread's share of the work.

The sets of a run share a table of one weight per rank. Scratch space is a few planes, each with one
line for every row of a set, and one line for every knot of each block that the thread keeps.
"""

from typing import Any

from pyg_setpool.ops.native.jit import as_written, call, helper, inline, kernel
from pyg_setpool.ops.native.lanes import put
from pyg_setpool.ops.native.simd import (
    LANES,
    add,
    align,
    as_integers,
    bit_width,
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
from pyg_setpool.ops.native.transpose import transpose
from pyg_setpool.ops.sort.cpu.bitonic import place
from pyg_setpool.ops.sort.cpu.keys import key_of, value_of
from pyg_setpool.ops.sort.cpu.plan import parts_of
from pyg_setpool.ops.sort.cpu.taps import (
    FSPOOL,
    clear,
    fill_taps,
    knots_to_ranks,
    ranks_to_knots,
    taps_room,
)

_SHORT_SUM = 32  # this many terms are added in the input's precision, and their sums in float64
# The rows of a run are prefetched while the item before is sorted. Those of a larger set would not
# stay cached, so they are prefetched a few rows before their turn.
_CACHED, _NEAR = 1024, 32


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
    """float32 values are their own keys, so they need no ``rank``."""
    as_written()
    channels, knots = weight.shape
    blocks, sign = (channels + LANES - 1) // LANES, -1.0 if rule == FSPOOL else 1.0
    runs, sets, all_rows, num_sets, num_rows = parts_of(plan)
    taps = align(line_pointer(scratch))
    weights = shift(taps, taps_room(pitch, knots))
    table = shift(weights, slots * knots * LANES)
    planes = shift(table, pitch)
    keys, direct, filled = as_integers(planes), bit_width(planes) == 32, 0

    for item in range(begin, end):
        run, column = shift(runs, item // blocks * 4), item % blocks * LANES
        n, count, width = run[0], run[1], least(LANES, channels - column)
        if n != filled:
            fill_taps(taps, rule, n, knots)
        slot, filled = shift(weights, (item - begin) % slots * knots * LANES), n
        if item < begin + blocks:
            load_columns(shift(line_pointer(weight), column * knots), knots, width, slot)
        knots_to_ranks(taps, rule, n, knots, slot, table)
        source, last = shift(line_pointer(x), column), column + LANES >= channels
        onward, skip, hop = ahead(run, column, last, num_sets, num_rows)

        for member in range(run[2], run[2] + count):
            rows = shift(all_rows, run[3] + (member - run[2]) * n)
            prefetch(line_pointer(out), sets[member + hop] * channels + column + onward)
            for j in range(n):
                prefetch(source, rows[j + skip] * channels + onward)
                value = mul(load_part(source, rows[j] * channels, width), sign)
                if direct:
                    store(keys, place(j) * LANES, key_of(value))
                else:
                    store(planes, j * LANES, value)
            if direct:
                call(sort, (keys, width, n))
            else:
                call(rank, (planes, pitch, sort, width, n, 0))

            # Every rank is multiplied, if only by zero, so a NaN always shows.
            total = widen(zeros(table))
            for start in range(0, n, _SHORT_SUM):
                part = zeros(table)
                for j in range(start, least(start + _SHORT_SUM, n)):
                    if direct:
                        value = narrow(value_of(load(keys, place(j) * LANES)), table)
                    else:
                        value = load(planes, pitch + j * LANES)
                    part = add(part, mul(value, load(table, j * LANES)))
                total = add(total, widen(part))
            at = sets[member] * channels + column
            store_part(line_pointer(out), at, width, mul(narrow(total, table), sign))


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
    early: bool,
) -> None:
    """With ``early``, it runs in place of ``forward``, on runs of one set.

    Then it writes the result to ``grad``, the gradients are those for a ``grad`` of ones, and each
    set has a ``grad_weight`` of its own.
    """
    as_written()
    channels, knots = weight.shape
    blocks, sign = (channels + LANES - 1) // LANES, -1.0 if rule == FSPOOL else 1.0
    runs, sets, all_rows, num_sets, num_rows = parts_of(plan)
    taps = align(line_pointer(scratch))
    weights, kept = shift(taps, taps_room(pitch, knots)), slots * knots * LANES
    table = shift(weights, 2 * kept)
    grad_table, planes = shift(table, pitch), shift(table, 2 * pitch)
    origins, filled = as_integers(shift(planes, 2 * pitch)), 0

    for item in range(begin, end):
        run, column = shift(runs, item // blocks * 4), item % blocks * LANES
        n, count, width = run[0], run[1], least(LANES, channels - column)
        if n != filled:
            fill_taps(taps, rule, n, knots)
        slot, filled = shift(weights, (item - begin) % slots * knots * LANES), n
        if item < begin + blocks:
            load_columns(shift(line_pointer(weight), column * knots), knots, width, slot)
        if early or item < begin + blocks:
            clear(shift(slot, kept), knots)
        knots_to_ranks(taps, rule, n, knots, slot, table)
        source, target = shift(line_pointer(x), column), shift(line_pointer(grad_x), column)
        onward, skip, hop = ahead(run, column, column + LANES >= channels, num_sets, num_rows)

        for member in range(run[2], run[2] + count):
            rows = shift(all_rows, run[3] + (member - run[2]) * n)
            prefetch(line_pointer(grad), sets[member + hop] * channels + column + onward)
            upstream = load_part(line_pointer(grad), sets[member] * channels + column, width)
            if early:
                upstream = add(zeros(table), 1.0)
            for j in range(n):
                if n > _CACHED:
                    prefetch(source, rows[j + skip] * channels)
                store(planes, j * LANES, mul(load_part(source, rows[j] * channels, width), sign))
            call(rank, (planes, pitch, sort, width, n, 1 if rule == FSPOOL else 0))

            # Undo the sort in scratch space, where scattered writes hit the cache.
            factor = mul(upstream, sign)
            for j in range(n):
                if n <= _CACHED:
                    prefetch(source, rows[j + skip] * channels + onward)
                    prefetch(target, rows[j + skip] * channels + onward)
                at = j * LANES
                earlier = load(grad_table, at) if member > run[2] else zeros(table)
                store(grad_table, at, add(earlier, mul(load(planes, pitch + at), factor)))
                put(planes, shift(origins, at), load(table, at))
            for j in range(n):
                if n > _CACHED:
                    prefetch(target, rows[j + skip] * channels)
                store_part(
                    target, rows[j] * channels, width, mul(load(planes, j * LANES), upstream)
                )
        ranks_to_knots(taps, rule, n, knots, grad_table, shift(slot, kept))
        first = sets[run[2]] * channels + column if early else column
        if early:
            total = widen(zeros(table))
            for start in range(0, n * LANES, _SHORT_SUM * LANES):
                part = zeros(table)
                for at in range(start, least(start + _SHORT_SUM * LANES, n * LANES), LANES):
                    part = add(part, mul(load(grad_table, at), load(table, at)))
                total = add(total, widen(part))
            store_part(line_pointer(grad), first, width, narrow(total, table))
        if early or item + blocks >= end:
            gradients = shift(line_pointer(grad_weight), first * knots)
            transpose(shift(slot, kept), LANES, gradients, knots, knots, width)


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
    as_written()
    channels, planes = x.shape[1], align(line_pointer(scratch))
    blocks, origins = (channels + LANES - 1) // LANES, as_integers(shift(planes, 2 * pitch))
    runs, sets, all_rows, _, _ = parts_of(plan)

    for item in range(begin, end):
        run, column = shift(runs, item // blocks * 4), item % blocks * LANES
        n, width = run[0], least(LANES, channels - column)
        for member in range(run[1]):
            rows = shift(all_rows, run[3] + member * n)
            target = shift(line_pointer(out), ptr[sets[run[2] + member]] * channels + column)
            for j in range(n):
                value = load_part(line_pointer(x), rows[j] * channels + column, width)
                store(planes, j * LANES, value)
            call(rank, (planes, pitch, sort, width, n, 0))
            for j in range(n):
                for lane in range(width):
                    target[j * channels + lane] = rows[origins[j * LANES + lane] // LANES]


@inline
def load_columns(source: Any, knots: int, width: int, block: Any) -> None:
    """Turns ``width`` rows of ``knots`` values into lanes."""
    if width < LANES:  # stray subnormal numbers in unused lanes would be slow
        clear(block, knots)
    transpose(source, knots, block, LANES, width, knots)


@helper
def ahead(run: Any, column: int, last: bool, num_sets: int, num_rows: int) -> Any:
    """What to prefetch: how many channels, rows and sets on from those in use."""
    if run[0] > _CACHED:
        return 0, _NEAR, 0
    if not last:
        return LANES, 0, 0
    rows = run[0] * run[1]
    return -column, least(rows, num_rows - run[3] - rows), least(run[1], num_sets - run[2] - run[1])
