"""Sorts any number of rows, each lane by itself: a bitonic merge sort made of register networks.

Rows come in leaves. A pass over rows far apart does up to four levels of the sort for one load and
one store, and passes run depth first, so that a block is finished while it is in the cache.
"""

from typing import Any

from pyg_setpool.ops.native.jit import helper, inline
from pyg_setpool.ops.sort.cpu.networks import (
    capacities,
    clean_columns,
    clean_leaf,
    merge_columns,
    sort_leaf,
)


@helper
def buffer_rows(n: int) -> int:
    """Room for ``n`` rows with their gaps, whatever the size of a leaf."""
    return n + n // 8 + 1


@helper
def place(keys: Any, j: int) -> int:
    """Where row ``j`` lies. A gap after each leaf keeps a column out of a single cache set."""
    return j + j // capacities(keys)[0]


@inline
def sort_rows(keys: Any, n: int) -> None:
    leaf, ways = capacities(keys)
    for start in range(0, n, leaf):
        sort_leaf(keys, place(keys, start), min(leaf, n - start))

        # Merge each block that this leaf completes. `unit` is leaf times a power of ways.
        stop, size, unit = start + leaf, 2 * leaf, leaf
        while size // 2 < n and (stop & (size - 1) == 0 or stop >= n):
            first = start & -size
            middle, end = first + size // 2, min(first + size, n)
            if middle < end:
                _merge_halves(keys, first, middle, end, unit)
                for row in range(first, end, leaf):
                    _clean_blocks(keys, row, end, unit)
                    if row + leaf <= end:
                        clean_leaf(keys, place(keys, row))
                    else:
                        sort_leaf(keys, place(keys, row), end - row)
            size *= 2
            if size > unit * ways:
                unit *= ways


@inline
def _merge_halves(keys: Any, first: int, middle: int, end: int, unit: int) -> None:
    """Turns two sorted halves into bitonic blocks of ``unit`` rows, each below the next."""
    half, (full, extra) = (middle - first) // unit, divmod(end - middle, unit)
    i = 0
    while i < min(unit, end - middle):
        repeats = _alike(keys, i, extra)
        low, high = place(keys, first + unit - 1 - i), place(keys, middle + i)
        merge_columns(keys, low, high, place(keys, unit), half, full + (i < extra), repeats)
        i += repeats


@inline
def _clean_blocks(keys: Any, row: int, end: int, size: int) -> None:
    """Splits the bitonic blocks that start at ``row``, from ``size`` rows down to a leaf."""
    leaf, ways = capacities(keys)
    while size > leaf:
        unit = size // ways
        if row & (size - 1) == 0:
            full, extra = divmod(min(size, end - row), unit)
            i = 0
            while i < unit:
                repeats = _alike(keys, i, extra)
                clean_columns(
                    keys, place(keys, row + i), place(keys, unit), full + (i < extra), repeats
                )
                i += repeats
        size = unit


@helper
def _alike(keys: Any, i: int, extra: int) -> int:
    """The adjacent, equally long columns from ``i`` on, where the first ``extra`` are longer."""
    leaf = capacities(keys)[0]
    return min(leaf - i % leaf, extra - i if i < extra else leaf)
