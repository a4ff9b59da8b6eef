"""A float32 value and its row as one int64 key, so that any sort of the keys is stable.

The upper half is the value's code, an int32 of the same order. As in torch, -0.0 equals 0.0, and
all NaNs are equal and above infinity. ``sign`` is -1 to sort in descending order, and otherwise 1.
"""

import triton
import triton.language as tl
from triton.language import tensor

PADDING = tl.constexpr(2**31 - 1)  # the code of a row that does not exist, which sorts last
_NAN, _SIGN_BIT = tl.constexpr(2**31 - 2), tl.constexpr(-(2**31))


@triton.jit
def encode(value: tensor, sign: tensor) -> tensor:
    bits = value.to(tl.int32, bitcast=True)
    return sign * tl.where(value != value, _NAN, tl.where(bits < 0, _SIGN_BIT - bits, bits))


@triton.jit
def decode(code: tensor, sign: tensor) -> tensor:
    """Returns the bits of the value: the inverse of ``encode``."""
    code *= sign
    return tl.where(code < 0, _SIGN_BIT - code, code)


@triton.jit
def pack(code: tensor, row: tensor) -> tensor:
    return code.to(tl.int64) << 32 | row.to(tl.uint32, bitcast=True).to(tl.int64)


@triton.jit
def unpack(key: tensor) -> tuple[tensor, tensor]:
    return (key >> 32).to(tl.int32), key.to(tl.int32)
