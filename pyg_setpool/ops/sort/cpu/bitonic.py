"""Sorts any number of rows, each lane by itself: a bitonic merge sort made of register networks.

Rows come in leaves. A pass over rows far apart does up to four levels of the sort for one load and
one store, and passes run depth first, so that a block is finished while it is in the cache.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from pyg_setpool.ops.native.jit import as_written, inline, shared
from pyg_setpool.ops.native.simd import I64, least, log2
from pyg_setpool.ops.sort.cpu.networks import (
    LEAF,
    WAYS,
    clean_columns,
    clean_leaf,
    merge_columns,
    merge_leaves,
    sort_leaf,
)


@intrinsic
def place(_: Any, row: Any) -> Any:
    """Where a row lies. A gap after each leaf keeps a column out of a single cache set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.add(args[0], builder.udiv(args[0], I64(LEAF)))

    return types.int64(types.int64), emit


@shared
def sort_keys(keys: Any, width: int, n: int) -> None:
    """Sorts at least the first ``width`` lanes of the ``n`` rows at their ``place``."""
    as_written()
    for start in range(0, n, LEAF):
        sort_leaf(keys, width, place(start), least(LEAF, n - start))

        # Merge each block that this leaf completes. `unit` is LEAF times a power of WAYS.
        stop, size, unit = start + LEAF, 2 * LEAF, LEAF
        while size >> 1 < n and (stop & (size - 1) == 0 or stop >= n):
            first = start & -size
            middle, end = first + (size >> 1), least(first + size, n)
            if middle < end and size == 2 * LEAF:
                merge_leaves(keys, width, place(first), end - middle)
            elif middle < end:
                _merge_halves(keys, width, first, middle, end, unit)
                for row in range(first, end, LEAF):
                    _clean_blocks(keys, width, row, end, unit)
                    if row + LEAF <= end:
                        clean_leaf(keys, width, place(row))
                    else:
                        sort_leaf(keys, width, place(row), end - row)
            size *= 2
            if size > unit * WAYS:
                unit *= WAYS


@inline
def _merge_halves(keys: Any, width: int, first: int, middle: int, end: int, unit: int) -> None:
    """Turns two sorted halves into bitonic blocks of ``unit`` rows, each below the next."""
    full, extra, i = (end - first) >> log2(unit), (end - first) & (unit - 1), 0
    while i < least(unit, end - middle):
        repeats = least(LEAF - (i & (LEAF - 1)), extra - i if i < extra else LEAF)
        low, high = place(first + unit - 1 - i), place(middle + i)
        merge_columns(keys, width, low, high, place(unit), full + (i < extra), repeats)
        i += repeats


@inline
def _clean_blocks(keys: Any, width: int, row: int, end: int, size: int) -> None:
    """Splits the bitonic blocks that start at ``row``, from ``size`` rows down to a leaf.

    Columns go in batches: adjacent and equally long, where the first ``extra`` are longer.
    """
    while size > LEAF:
        unit, rows, i = size // WAYS, least(size, end - row), 0
        full, extra = rows >> log2(unit), rows & (unit - 1)
        while row & (size - 1) == 0 and i < unit:
            repeats = least(LEAF - (i & (LEAF - 1)), extra - i if i < extra else LEAF)
            clean_columns(keys, width, place(row + i), place(unit), full + (i < extra), repeats)
            i += repeats
        size = unit
