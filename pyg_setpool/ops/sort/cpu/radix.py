"""A stable radix sort, one lane at a time. Its time does not depend on the values."""

from typing import Any

from pyg_setpool.ops.cpu.jit import helper, optimize_for_size
from pyg_setpool.ops.cpu.lanes import transpose
from pyg_setpool.ops.cpu.simd import LANES, advance, as_int64

DIGIT = 11  # bits
_VALUES, _LOW = 2**DIGIT, 2**32 - 1
MIN_ROWS = 520  # the fewest rows of `origins` that hold the counts and two int64 per row


@helper
def radix_sort(codes: Any, origins: Any, spare: Any, width: int, n: int, digits: int) -> None:
    """Sorts the lines of ``origins`` by two or three digits of the unsigned ``codes``.

    Each lane is first made contiguous, so that it fits the cache. ``codes`` is overwritten.
    """
    optimize_for_size()
    transpose(codes, LANES, spare, n, n, LANES)
    transpose(origins, LANES, codes, n, n, LANES)
    counts = origins
    for lane in range(width):
        code, origin = advance(spare, lane * n), advance(codes, lane * n)
        items = as_int64(advance(counts, 3 * _VALUES))  # each packs a code above an origin
        other = advance(items, n)
        for i in range(digits * _VALUES):
            counts[i] = 0
        for j in range(n):
            bits = code[j] & _LOW
            items[j] = bits << 32 | origin[j]
            counts[bits & _VALUES - 1] += 1
            counts[_VALUES + (bits >> DIGIT & _VALUES - 1)] += 1
            if digits > 2:
                counts[2 * _VALUES + (bits >> 2 * DIGIT)] += 1
        for digit in range(digits):
            ends, lowest, start = advance(counts, digit * _VALUES), digit * DIGIT, 0
            for i in range(_VALUES):
                ends[i], start = start, start + ends[i]
            for j in range(n):
                item = items[j]
                value = (item >> 32 & _LOW) >> lowest & _VALUES - 1
                pos = ends[value]
                ends[value], other[pos] = pos + 1, item
            items, other = other, items
        for j in range(n):
            origin[j] = items[j]
    transpose(codes, n, origins, LANES, LANES, n)
