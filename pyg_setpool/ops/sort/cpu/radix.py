"""A stable radix sort, one lane at a time. Its time does not depend on the values."""

from typing import Any

from pyg_setpool.ops.native.jit import as_written, helper
from pyg_setpool.ops.native.simd import LANES, as_longs, shift
from pyg_setpool.ops.native.transpose import transpose

DIGIT = 11  # bits
_VALUES, _LOW = 2**DIGIT, 2**32 - 1
LEAST_ROWS = 520  # of `origins`, so that it holds three digits' counts and two int64 for each row


@helper
def radix_sort(codes: Any, origins: Any, spare: Any, width: int, n: int, digits: int) -> None:
    """Orders the lines of ``origins`` by two or three digits of the unsigned ``codes``.

    Each lane is first laid out by itself, so that it fits a cache. The codes are lost.
    """
    as_written()
    transpose(codes, LANES, spare, n, n, LANES)
    transpose(origins, LANES, codes, n, n, LANES)
    counts = origins
    for lane in range(width):
        code, origin = shift(spare, lane * n), shift(codes, lane * n)
        items = as_longs(shift(counts, 3 * _VALUES))  # each a code above an origin
        other = shift(items, n)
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
            ends, lowest, start = shift(counts, digit * _VALUES), digit * DIGIT, 0
            for i in range(_VALUES):
                ends[i], start = start, start + ends[i]
            for j in range(n):
                item = items[j]
                value = (item >> 32 & _LOW) >> lowest & _VALUES - 1
                at = ends[value]
                ends[value], other[at] = at + 1, item
            items, other = other, items
        for j in range(n):
            origin[j] = items[j]
    transpose(codes, n, origins, LANES, LANES, n)
