"""Floats as integers of the same order, which compare without special cases.

As in torch, -0.0 equals 0.0, and all NaNs are equal and above infinity. No key is the largest
integer: ``key + 1`` cannot overflow, and that integer can stand for a row that does not exist.
"""

import triton
import triton.language as tl
from triton.language import tensor


@triton.jit
def to_keys(values: tensor, real: tensor, descending: tensor) -> tensor:
    if values.dtype == tl.float64:
        bits = values.to(tl.int64, bitcast=True)
        last = tl.full((), 0x7FFFFFFFFFFFFFFF, tl.int64)
    else:
        bits = values.to(tl.int32, bitcast=True)
        last = tl.full((), 0x7FFFFFFF, tl.int32)
    keys = tl.where(bits < 0, -(bits & last), bits)
    keys = tl.where(values != values, last - 1, keys)
    return tl.where(real, tl.where(descending != 0, -keys, keys), last)


@triton.jit
def to_bits(keys: tensor, descending: tensor) -> tensor:
    """The bits of the floats that ``keys`` stand for."""
    if keys.dtype == tl.int64:
        last = tl.full((), 0x7FFFFFFFFFFFFFFF, tl.int64)
    else:
        last = tl.full((), 0x7FFFFFFF, tl.int32)
    keys = tl.where(descending != 0, -keys, keys)
    return tl.where(keys < 0, -keys | ~last, keys)
