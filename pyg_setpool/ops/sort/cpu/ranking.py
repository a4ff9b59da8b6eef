"""Sorts values stably and tells where each came from, with keys of only 32 bits.

Such keys sort up to four times as fast as keys that hold both a value and its row.

1. Each value gets a coarse code: its place within the range of its lane. The networks sort the
   codes with the row in their low bits. In a very large set the row leaves no room, and a radix
   sort takes their place.
2. Insertion moves the few values that shared a code and are out of order.
3. If they are not few, as beside an infinity or a far outlier, a radix sort of the exact bits ends
   the work.

Every step keeps equal values in their order.
"""

import functools
from typing import Any

import numpy as np
from numba import from_dtype, types, uint64

from pyg_setpool.ops.native.jit import address_of, as_written, call, helper, shared
from pyg_setpool.ops.native.lanes import div, pick, sub
from pyg_setpool.ops.native.simd import (
    LANES,
    Lines,
    add,
    as_integers,
    bit_width,
    least,
    load,
    log2,
    mul,
    shift,
    store,
    zeros,
)
from pyg_setpool.ops.sort.cpu.bitonic import place, sort_keys
from pyg_setpool.ops.sort.cpu.keys import (
    coarse_code,
    exact_code,
    no_bounds,
    origin_of,
    out_of_order,
    widen_bounds,
    with_row,
)
from pyg_setpool.ops.sort.cpu.radix import DIGIT, LEAST_ROWS, radix_sort

PLANES = 4  # that `rank` needs
_MOST_ROWS = 2**14  # beyond which the row leaves too little of a key
_FREE_MOVES, _MOVES_A_ROW = 20_000, 4  # together they cost about half of a radix sort


def plane_rows(n: int) -> int:
    """Room for ``n`` rows at their ``place``. It is odd, so that planes differ in cache sets."""
    return max(n + n // 8, LEAST_ROWS) | 1


@functools.cache
def sorter() -> int:
    """The address of ``sort_keys``."""
    return address_of(sort_keys, Lines(types.int32), types.int64, types.int64)


@functools.cache
def ranker(dtype: np.dtype) -> int:
    """The address of ``rank``."""
    return address_of(rank, Lines(from_dtype(dtype)), *[types.int64] * 5)


@shared
def rank(planes: Any, pitch: int, sort: int, width: int, n: int, negated: int) -> None:
    """Sorts the first ``width`` lanes of the ``n`` rows in plane 0, whose other lanes are zero.

    Planes are ``pitch`` scalars apart. Plane 1 gets the sorted values, and plane 2, as int32, their
    offsets in plane 0. Plane 3 is spare. ``negated`` is 1 if NaN comes first.
    """
    as_written()
    values, origins = shift(planes, pitch), as_integers(shift(planes, 2 * pitch))
    keys, bits, small = as_integers(shift(planes, 3 * pitch)), log2(n), n <= _MOST_ROWS
    bounds = no_bounds(zeros(planes))
    for j in range(n):
        bounds = widen_bounds(bounds, load(planes, j * LANES))
    (low, high), limit = bounds, (1 << (least(32 - bits, 24) if small else 2 * DIGIT)) - 1
    scale = div(add(zeros(planes), limit), sub(high, low))
    if small:
        for j in range(n):
            code = coarse_code(mul(sub(load(planes, j * LANES), low), scale), limit)
            store(keys, place(j) * LANES, with_row(code, bits, j))
        call(sort, (keys, width, n))
        for j in range(n):
            store(origins, j * LANES, origin_of(load(keys, place(j) * LANES), bits))
    else:
        for j in range(n):
            code = coarse_code(mul(sub(load(planes, j * LANES), low), scale), limit)
            store(keys, j * LANES, code)
            store(origins, j * LANES, origin_of(with_row(code, bits, j), bits))
        radix_sort(keys, origins, as_integers(values), width, n, 2)

    lowest = 0  # of the exact codes' bits that are still to be sorted by
    while True:
        for j in range(n):
            store(values, j * LANES, pick(planes, shift(origins, j * LANES)))
        if lowest == bit_width(planes) or (lowest == 0 and _insert(values, origins, n, negated)):
            return
        for at in range(n * LANES):
            keys[at] = exact_code(values[at], negated) >> uint64(lowest)
        radix_sort(keys, origins, as_integers(values), width, n, 3)
        lowest += 32


@helper
def _insert(values: Any, origins: Any, n: int, negated: int) -> bool:
    """Insertion sort, which gives up when it has moved too many values."""
    moves = _FREE_MOVES + _MOVES_A_ROW * n
    for row in range(LANES, n * LANES, LANES):
        wrong = out_of_order(load(values, row - LANES), load(values, row))
        while wrong:
            at, wrong = row + log2(wrong & -wrong), wrong & (wrong - 1)
            value, origin = values[at], origins[at]
            code = exact_code(value, negated)
            while at >= LANES and exact_code(values[at - LANES], negated) > code:
                values[at], origins[at] = values[at - LANES], origins[at - LANES]
                at, moves = at - LANES, moves - 1
            values[at], origins[at] = value, origin
            if moves < 0:
                return False
    return True
