"""The stable argsort of each lane. Its time does not depend on the values.

A kernel stores a set's lines with ``set_line``, calls the function at ``rank_address``, and reads
them in order with ``sorted_line``. Scratch space has ``PLANES`` planes, ``pitch`` scalars apart.
Planes 1 and 2 hold the keys. Plane 0 is free after the sort, and only float64 uses plane 3.
"""

import functools
from typing import Any

import numpy as np
from numba import from_dtype, types

from pyg_setpool.ops.cpu.jit import (
    address_of,
    call_shared,
    helper,
    inline,
    optimize_for_size,
    shared_kernel,
)
from pyg_setpool.ops.cpu.lanes import gather, in_lanes
from pyg_setpool.ops.cpu.simd import (
    LANES,
    LinePointer,
    advance,
    as_int32,
    bit_width,
    imin,
    load,
    narrow,
    store,
)
from pyg_setpool.ops.sort.cpu.bitonic import sort_keys
from pyg_setpool.ops.sort.cpu.keys import HALF, decode, encode, load_keys, store_keys

PLANES = 4


def plane_rows(n: int) -> int:
    """Returns the rows of a plane for ``n`` elements. It is odd, to avoid cache conflicts."""
    return n + n // 8 | 1


@functools.cache
def sort_address() -> int:
    """Compiles ``sort_keys``, and returns its address."""
    return address_of(sort_keys, LinePointer(types.int32), *[types.int64] * 3)


@functools.cache
def rank_address(dtype: np.dtype) -> int:
    """Compiles the argsort of values of ``dtype``, and returns its address."""
    rank = _rank if dtype == np.float32 else _rank_float64
    return address_of(rank, LinePointer(from_dtype(dtype)), *[types.int64] * 5)


@inline
def set_line(planes: Any, pitch: int, j: int, values: Any, flip: int) -> None:
    store_keys(planes, pitch, j, encode(values, flip, 0), j)
    if bit_width(planes) == 64:
        store(planes, j * LANES, values)


@inline
def sorted_line(planes: Any, pitch: int, j: int, flip: int) -> Any:
    """Returns the values of rank ``j``, and their rows."""
    code, rows = load_keys(planes, pitch, j)
    if bit_width(planes) == 64:
        return load(planes, 3 * pitch + j * LANES), rows
    return narrow(decode(code, flip), planes), rows


@shared_kernel
def _rank(planes: Any, pitch: int, sort: int, width: int, n: int, flip: int) -> None:
    """Sorts at least the first ``width`` lanes of ``n`` lines. ``sort`` is ``sort_address()``."""
    _sort_halves(planes, pitch, sort, width, n)


@shared_kernel
def _rank_float64(planes: Any, pitch: int, sort: int, width: int, n: int, flip: int) -> None:
    """Sorts by the low word of the codes, and then stably by the high word."""
    optimize_for_size()
    values = advance(planes, 3 * pitch)
    by_low_word = as_int32(values)
    _sort_halves(planes, pitch, sort, width, n)
    for j in range(n):
        rows = load_keys(planes, pitch, j)[1]
        store(by_low_word, j * LANES, rows)
        store_keys(planes, pitch, j, encode(gather(planes, in_lanes(rows)), flip, 1), j)
    _sort_halves(planes, pitch, sort, width, n)
    for j in range(n):
        code, positions = load_keys(planes, pitch, j)
        store_keys(planes, pitch, j, code, gather(by_low_word, in_lanes(positions)))
    for j in range(n):
        store(values, j * LANES, gather(planes, in_lanes(load_keys(planes, pitch, j)[1])))


@helper
def _sort_halves(planes: Any, pitch: int, sort: int, width: int, n: int) -> None:
    call_shared(sort, (as_int32(advance(planes, pitch)), imin(width, HALF), n, 1))
    if width > HALF:
        call_shared(sort, (as_int32(advance(planes, 2 * pitch)), width - HALF, n, 1))
