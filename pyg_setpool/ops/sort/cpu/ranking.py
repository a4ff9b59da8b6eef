"""Computes a stable argsort with keys of only 32 bits.

Such keys sort up to four times as fast as keys that hold both a value and its row.

1. Each value gets a coarse code: its position within the range of its lane. The networks sort the
   codes with the row in their low bits. In a very large set the row leaves no room, and a radix
   sort is used instead.
2. Insertion sort repairs the few values that shared a code and are out of order.
3. If there are too many, as with an infinity or a far outlier, a radix sort of the exact bits
   finishes the job.

Every step keeps equal values in their order.
"""

import functools
from typing import Any

import numpy as np
from numba import from_dtype, types, uint64

from pyg_setpool.ops.cpu.jit import (
    address_of,
    call_shared,
    helper,
    optimize_for_size,
    shared_kernel,
)
from pyg_setpool.ops.cpu.lanes import gather_scalars
from pyg_setpool.ops.cpu.simd import (
    LANES,
    LinePointer,
    add,
    advance,
    as_int32,
    bit_width,
    ceil_log2,
    div,
    imin,
    load,
    mul,
    store,
    sub,
    zeros,
)
from pyg_setpool.ops.sort.cpu.bitonic import padded_row, sort_keys
from pyg_setpool.ops.sort.cpu.keys import (
    coarse_code,
    empty_bounds,
    exact_code,
    key_origin,
    out_of_order,
    update_bounds,
    with_row,
)
from pyg_setpool.ops.sort.cpu.radix import DIGIT, MIN_ROWS, radix_sort

PLANES = 4  # the planes of scratch space that `rank` needs
# Beyond this, the row leaves too few bits of a key. Networks would take 1.5 times as long on slide.
_MAX_NETWORK_ROWS = 2**14
_FREE_MOVES, _MOVES_PER_ROW = 20_000, 4  # together they cost about half of a radix sort


def plane_rows(n: int) -> int:
    """Returns the rows of a plane for ``n`` elements. It is odd, to avoid cache conflicts."""
    return max(n + n // 8, MIN_ROWS) | 1


@functools.cache
def sort_keys_address() -> int:
    """Compiles ``sort_keys``, and returns its address."""
    return address_of(sort_keys, LinePointer(types.int32), types.int64, types.int64)


@functools.cache
def rank_address(dtype: np.dtype) -> int:
    """Compiles ``rank`` for ``dtype``, and returns its address."""
    return address_of(rank, LinePointer(from_dtype(dtype)), *[types.int64] * 5)


@shared_kernel
def rank(planes: Any, pitch: int, sort: int, width: int, n: int, negated: int) -> None:
    """Sorts the first ``width`` lanes of the ``n`` rows in plane 0, whose other lanes are zero.

    Planes are ``pitch`` scalars apart. Plane 1 gets the sorted values, and plane 2, as int32, their
    offsets in plane 0. Plane 3 is spare. ``negated`` is 1 if NaN comes first.
    """
    optimize_for_size()
    values, origins = advance(planes, pitch), as_int32(advance(planes, 2 * pitch))
    keys, bits, small = as_int32(advance(planes, 3 * pitch)), ceil_log2(n), n <= _MAX_NETWORK_ROWS
    bounds = empty_bounds(zeros(planes))
    for j in range(n):
        bounds = update_bounds(bounds, load(planes, j * LANES))
    (low, high), limit = bounds, (1 << (imin(32 - bits, 24) if small else 2 * DIGIT)) - 1
    scale = div(add(zeros(planes), limit), sub(high, low))
    if small:
        for j in range(n):
            code = coarse_code(mul(sub(load(planes, j * LANES), low), scale), limit)
            store(keys, padded_row(j) * LANES, with_row(code, bits, j))
        call_shared(sort, (keys, width, n))
        for j in range(n):
            store(origins, j * LANES, key_origin(load(keys, padded_row(j) * LANES), bits))
    else:
        for j in range(n):
            code = coarse_code(mul(sub(load(planes, j * LANES), low), scale), limit)
            store(keys, j * LANES, code)
            store(origins, j * LANES, key_origin(with_row(code, bits, j), bits))
        radix_sort(keys, origins, as_int32(values), width, n, 2)

    lowest = 0  # the lowest bit of the exact codes that is not yet sorted by
    while True:
        for j in range(n):
            store(values, j * LANES, gather_scalars(planes, advance(origins, j * LANES)))
        if lowest == bit_width(planes) or (
            lowest == 0 and _insertion_sort(values, origins, n, negated)
        ):
            return
        for pos in range(n * LANES):
            keys[pos] = exact_code(values[pos], negated) >> uint64(lowest)
        radix_sort(keys, origins, as_int32(values), width, n, 3)
        lowest += 32


@helper
def _insertion_sort(values: Any, origins: Any, n: int, negated: int) -> bool:
    """Repairs nearly sorted lanes. Gives up and returns False after too many moves."""
    moves = _FREE_MOVES + _MOVES_PER_ROW * n
    for row in range(LANES, n * LANES, LANES):
        wrong = out_of_order(load(values, row - LANES), load(values, row))
        while wrong:
            pos, wrong = row + ceil_log2(wrong & -wrong), wrong & (wrong - 1)
            value, origin = values[pos], origins[pos]
            code = exact_code(value, negated)
            while pos >= LANES and exact_code(values[pos - LANES], negated) > code:
                values[pos], origins[pos] = values[pos - LANES], origins[pos - LANES]
                pos, moves = pos - LANES, moves - 1
            values[pos], origins[pos] = value, origin
            if moves < 0:
                return False
    return True
