"""The keys that the networks sort.

A value's code is an integer of the same width and order. As in ``torch.sort``, -0.0 equals 0.0 and
NaN is the largest value. A ``flip`` of -1 reverses the order, and one of 0 keeps it.

If only sorted float32 values are needed, the codes are the keys. If the ranks are needed too, a key
has 64 bits: 32 of the code, and below them the row, which makes the sort stable. These keys are
also positive, normal float64 numbers of the same order, since AVX2 and NEON have a minimum of
float64 but none of int64. A line's keys fill two cache lines, which lie in planes 1 and 2.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pyg_setpool.ops.cpu.simd import I32, I64, LANES, Vector, emit_load, emit_store, splat
from pyg_setpool.ops.sort.cpu.bitonic import emit_padded_row

HALF = LANES // 2  # the 64-bit keys in a cache line
_ROW_BITS, _EXPONENT = 29, 2**61
_CODES = Vector(types.int32, LANES)
_INT32S, _INT64S = ir.VectorType(I32, LANES), ir.VectorType(I64, LANES)


def _constant(type_: Any, value: int) -> Any:
    return type_([value] * LANES)


def _flipped(builder: Any, code: Any, flip: Any) -> Any:
    return builder.xor(code, splat(builder, builder.trunc(flip, code.type.element), LANES))


def _negate_magnitude(builder: Any, bits: Any) -> Any:
    """Converts from sign and magnitude to two's complement, and back."""
    lowest = _constant(bits.type, -(2 ** (bits.type.element.width - 1)))
    negative = builder.icmp_signed("<", bits, bits.type(None))
    return builder.select(negative, builder.sub(lowest, bits), bits)


@intrinsic
def encode(_: Any, value: Any, flip: Any, word: Any) -> Any:
    """Returns the codes of float32 values, or the low (0) or high (1) ``word`` of float64 ones."""
    width = value.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        type_ = ir.VectorType(ir.IntType(width), LANES)
        code = _negate_magnitude(builder, builder.bitcast(args[0], type_))
        is_nan = builder.fcmp_unordered("uno", args[0], args[0])
        code = builder.select(is_nan, _constant(type_, 2 ** (width - 1) - 1), code)
        if width == 64:  # the low word has no sign
            shift = splat(builder, builder.mul(args[2], I64(32)), LANES)
            code = builder.lshr(builder.xor(code, _constant(type_, 2**31)), shift)
        return _flipped(builder, builder.trunc(code, _INT32S), args[1])

    return _CODES(value, types.int64, types.int64), emit


@intrinsic
def decode(_: Any, code: Any, flip: Any) -> Any:
    """Returns the float32 values of codes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = _negate_magnitude(builder, _flipped(builder, *args))
        return builder.bitcast(bits, ir.VectorType(ir.FloatType(), LANES))

    return Vector(types.float32, LANES)(_CODES, types.int64), emit


def _halves(builder: Any, planes: Any, pitch: Any, j: Any) -> list[tuple[Any, Any]]:
    """Returns the plane and the offset of each half of line ``j``'s keys."""
    offset = builder.mul(emit_padded_row(builder, j), I64(HALF))
    starts = (builder.gep(planes, [builder.mul(pitch, I64(plane))]) for plane in (1, 2))
    return [(builder.bitcast(start, I64.as_pointer()), offset) for start in starts]


def _lanes(first: int, count: int) -> Any:
    return ir.VectorType(I32, count)(list(range(first, first + count)))


@intrinsic
def store_keys(_: Any, planes: Any, pitch: Any, j: Any, code: Any, row: Any) -> Any:
    """Stores line ``j`` of the 64-bit keys. ``row`` is a number, or a vector of them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        code, low = builder.sext(args[3], _INT64S), args[4]
        low = builder.zext(low, _INT64S) if row == _CODES else splat(builder, low, LANES)
        low = builder.add(low, _constant(_INT64S, _EXPONENT))
        keys = builder.add(builder.shl(code, _constant(_INT64S, _ROW_BITS)), low)
        for half, where in enumerate(_halves(builder, *args[:3])):
            part = builder.shuffle_vector(keys, keys, _lanes(half * HALF, HALF))
            emit_store(builder, *where, part)

    row = row if row == _CODES else types.int64
    return types.none(planes, types.int64, types.int64, _CODES, row), emit


@intrinsic
def load_keys(_: Any, planes: Any, pitch: Any, j: Any) -> Any:
    """Returns the codes and the rows in line ``j`` of the 64-bit keys."""
    result = types.UniTuple(_CODES, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        type_ = ir.VectorType(I64, HALF)
        halves = (emit_load(builder, *where, type_) for where in _halves(builder, *args))
        keys = builder.shuffle_vector(*halves, _lanes(0, LANES))
        code = builder.trunc(builder.lshr(keys, _constant(_INT64S, _ROW_BITS)), _INT32S)
        rows = builder.and_(builder.trunc(keys, _INT32S), _constant(_INT32S, 2**_ROW_BITS - 1))
        return context.make_tuple(builder, result, [code, rows])

    return result(planes, types.int64, types.int64), emit
