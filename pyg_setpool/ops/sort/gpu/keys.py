"""Sorts floats as integers of the same order, since ``tl.sort`` knows neither NaN nor rows."""

import triton
import triton.language as tl
from triton.language import tensor


@triton.jit
def sorted_values(values: tensor, real: tensor, descending: tensor) -> tensor:
    """Each row of ``values`` in order. The entries that are not ``real`` come last."""
    keys = tl.sort(_keys(values, real, descending))
    return _flip(tl.where(descending, ~keys, keys)).to(values.dtype, bitcast=True)


@triton.jit
def reorder(
    places: tensor, values: tensor, real: tensor, descending: tensor, LOW_HALF: tl.constexpr
) -> tensor:
    """Sorts each row of ``places`` stably by 32 bits of the keys of ``values``.

    A float64 takes two calls, the first for its low half.
    """
    keys = _keys(values, real, descending).to(tl.int64)
    if LOW_HALF:
        keys = (keys & 0xFFFFFFFF) - 0x80000000
    elif values.dtype == tl.float64:
        keys = keys >> 32
    position = tl.arange(0, values.shape[1])[None, :]
    return (tl.sort(keys << 32 | (position << 16 | places)) & 0xFFFF).to(tl.int32)


@triton.jit
def _keys(values: tensor, real: tensor, descending: tensor) -> tensor:
    """As in torch, -0.0 equals 0.0, and all NaNs are equal and above infinity."""
    if values.dtype == tl.float64:
        bits = values.to(tl.int64, bitcast=True)
        last = tl.full((), 0x7FFFFFFFFFFFFFFF, tl.int64)
    else:
        bits = values.to(tl.int32, bitcast=True)
        last = tl.full((), 0x7FFFFFFF, tl.int32)
    keys = tl.where(values != values, last - 1, tl.where((bits & last) == 0, 0, _flip(bits)))
    return tl.where(real, tl.where(descending, ~keys, keys), last)


@triton.jit
def _flip(bits: tensor) -> tensor:
    """Reverses the order of the negative floats. It is its own inverse."""
    last = 0x7FFFFFFFFFFFFFFF if bits.dtype == tl.int64 else 0x7FFFFFFF
    return tl.where(bits < 0, bits ^ last, bits)
