"""The forward and backward kernels. Each works through one thread's share of a plan.

An item of work is a run of equally large sets and one vector's width of channels. The sets of a run
share a table of one weight a rank. Scratch space is a few planes, each a vector for every row.
"""

from typing import Any

from pyg_setpool.ops.native.jit import kernel
from pyg_setpool.ops.native.simd import (
    add,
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
from pyg_setpool.ops.sort.cpu.keys import as_keys, load_keys, store_keys
from pyg_setpool.ops.sort.cpu.networks import sort_rows
from pyg_setpool.ops.sort.cpu.taps import FSPOOL, fill_taps, knots_to_ranks, ranks_to_knots

FORWARD_PLANES = 2
BACKWARD_PLANES = 5


@kernel
def forward(x: Any, weight: Any, rule: int, sets: Any, items: Any, scratch: Any, out: Any) -> None:
    knots, channels = weight.shape
    ptr, order, by_size, runs = (
        pointer(sets[0]),
        pointer(sets[1]),
        pointer(sets[2]),
        pointer(sets[3]),
    )
    planes, taps = (
        pointer(scratch[0]),
        (pointer(scratch[1]), pointer(scratch[2]), pointer(scratch[3])),
    )
    step = lanes(planes)
    blocks = (channels + step - 1) // step
    sign = -1.0 if rule == FSPOOL else 1.0

    n = 0
    for item in range(items[0], items[1]):
        run, column = item // blocks, item % blocks * step
        width = min(step, channels - column)
        size = ptr[by_size[runs[run]] + 1] - ptr[by_size[runs[run]]]
        if size != n:
            n = size
            fill_taps(taps, rule, n, knots)
        source, values, table = shift(pointer(x), column), planes, shift(planes, n * step)
        knots_to_ranks(taps, n, knots, shift(pointer(weight), column), channels, width, table)

        for place in range(runs[run], runs[run + 1]):
            s = by_size[place]
            rows = shift(order, ptr[s])
            for j in range(n):
                prefetch(source, rows[j] * channels + 2 * step)
                store(values, j * step, mul(load_part(source, rows[j] * channels, width), sign))
            sort_rows(values, n)

            # Every rank is multiplied, if only by zero, so a NaN always shows.
            total = widen(zeros(values))
            for j in range(n):
                total = add(total, widen(mul(load(values, j * step), load(table, j * step))))
            store_part(pointer(out), s * channels + column, width, narrow(mul(total, sign), values))


@kernel
def backward(
    x: Any,
    weight: Any,
    rule: int,
    sets: Any,
    items: Any,
    scratch: Any,
    grad: Any,
    grad_x: Any,
    grad_weight: Any,
) -> None:
    knots, channels = weight.shape
    ptr, order, by_size, runs = (
        pointer(sets[0]),
        pointer(sets[1]),
        pointer(sets[2]),
        pointer(sets[3]),
    )
    planes, taps = (
        pointer(scratch[0]),
        (pointer(scratch[1]), pointer(scratch[2]), pointer(scratch[3])),
    )
    origins = pointer(scratch[4])
    step = lanes(planes)
    blocks = (channels + step - 1) // step
    descending = rule == FSPOOL

    n = 0
    for item in range(items[0], items[1]):
        run, column = item // blocks, item % blocks * step
        width = min(step, channels - column)
        size = ptr[by_size[runs[run]] + 1] - ptr[by_size[runs[run]]]
        if size != n:
            n = size
            fill_taps(taps, rule, n, knots)
        source, target = shift(pointer(x), column), shift(pointer(grad_x), column)
        keys, table, grad_table = (
            as_keys(planes),
            shift(planes, 2 * n * step),
            shift(planes, 3 * n * step),
        )
        by_rank = shift(planes, 4 * n * step)
        knots_to_ranks(taps, n, knots, shift(pointer(weight), column), channels, width, table)
        for j in range(n):
            store(grad_table, j * step, zeros(planes))

        for place in range(runs[run], runs[run + 1]):
            s = by_size[place]
            rows = shift(order, ptr[s])
            for j in range(n):
                prefetch(source, rows[j] * channels + 2 * step)
                store_keys(keys, n, j, load_part(source, rows[j] * channels, width), descending)
            for half in range(step // lanes(keys)):
                sort_rows(shift(keys, half * n * lanes(keys)), n)

            upstream = load_part(pointer(grad), s * channels + column, width)
            for j in range(n):
                at = j * step
                value = load_keys(keys, n, j, descending, origins)
                store(grad_table, at, add(load(grad_table, at), mul(value, upstream)))
                store(by_rank, at, mul(load(table, at), upstream))

            # Undo the sort in the keys' place, where scattered writes hit the cache.
            for j in range(n):
                for lane in range(step):
                    planes[origins[j * step + lane]] = by_rank[j * step + lane]
            for j in range(n):
                prefetch(target, rows[j] * channels + 2 * step)
                store_part(target, rows[j] * channels, width, load(planes, j * step))
        ranks_to_knots(
            taps, knots, grad_table, shift(pointer(grad_weight), column), channels, width
        )
