"""Sorts any number of rows, lane by lane, with a bitonic merge sort built from register networks.

Rows are grouped into leaves of ``LEAF`` rows. A pass over distant rows does up to four levels of
the sort per load and store. Passes run depth first, so that a block is finished while it is in the
cache.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from pyg_setpool.ops.cpu.jit import inline, optimize_for_size, shared_kernel
from pyg_setpool.ops.cpu.simd import I64, ceil_log2, imin
from pyg_setpool.ops.sort.cpu.networks import (
    LEAF,
    WAYS,
    clean_columns,
    clean_leaf,
    merge_columns,
    merge_leaves,
    sort_leaf,
)


def emit_padded_row(builder: Any, row: Any) -> Any:
    return builder.add(row, builder.udiv(row, I64(LEAF)))


@intrinsic
def padded_row(_: Any, row: Any) -> Any:
    """Returns where a row is stored. A gap after each leaf spreads a column over the cache sets."""
    return types.int64(types.int64), lambda _, builder, __, args: emit_padded_row(builder, *args)


@shared_kernel
def sort_keys(rows: Any, width: int, n: int, wide: int) -> None:
    """Sorts at least the first ``width`` lanes of ``n`` rows, stored at their ``padded_row``.

    ``wide`` is 1 for keys of 64 bits. One function sorts both kinds, which is quicker to compile.
    """
    optimize_for_size()
    keys = rows, width, wide
    for start in range(0, n, LEAF):
        sort_leaf(keys, padded_row(start), imin(LEAF, n - start))

        # Merge each block that this leaf completes. `unit` is LEAF times a power of WAYS.
        stop, size, unit = start + LEAF, 2 * LEAF, LEAF
        while size >> 1 < n and (stop & (size - 1) == 0 or stop >= n):
            first = start & -size
            middle, end = first + (size >> 1), imin(first + size, n)
            if middle < end and size == 2 * LEAF:
                merge_leaves(keys, padded_row(first), end - middle)
            elif middle < end:
                _merge_halves(keys, first, middle, end, unit)
                for row in range(first, end, LEAF):
                    _clean_blocks(keys, row, end, unit)
                    if row + LEAF <= end:
                        clean_leaf(keys, padded_row(row))
                    else:
                        sort_leaf(keys, padded_row(row), end - row)
            size *= 2
            if size > unit * WAYS:
                unit *= WAYS


@inline
def _merge_halves(keys: Any, first: int, middle: int, end: int, unit: int) -> None:
    """Turns two sorted halves into bitonic blocks of ``unit`` rows, each below the next."""
    full, extra, i = (end - first) >> ceil_log2(unit), (end - first) & (unit - 1), 0
    while i < imin(unit, end - middle):
        repeats = imin(LEAF - (i & (LEAF - 1)), extra - i if i < extra else LEAF)
        low, high = padded_row(first + unit - 1 - i), padded_row(middle + i)
        merge_columns(keys, low, high, padded_row(unit), full + (i < extra), repeats)
        i += repeats


@inline
def _clean_blocks(keys: Any, row: int, end: int, size: int) -> None:
    """Splits the bitonic blocks that start at ``row``, from ``size`` rows down to a leaf.

    Adjacent columns of equal length are processed together. The first ``extra`` have one more row.
    """
    while size > LEAF:
        unit, rows, i = size // WAYS, imin(size, end - row), 0
        full, extra = rows >> ceil_log2(unit), rows & (unit - 1)
        while row & (size - 1) == 0 and i < unit:
            repeats = imin(LEAF - (i & (LEAF - 1)), extra - i if i < extra else LEAF)
            clean_columns(keys, padded_row(row + i), padded_row(unit), full + (i < extra), repeats)
            i += repeats
        size = unit
