"""Sort keys that carry their row, so that a network sorts stably and tells where each value was.

A vector of values becomes two vectors of keys:

- float32: each key is one positive float64 whose bits are the value's order, then the row. Every
  SIMD instruction set has a float64 min and max; few have them for int64. The lower and the upper
  half of the lanes go to two buffers of ``n`` rows, which are sorted in turn.
- float64: an int64 for the value's order and another for the row, side by side in one buffer.

As in ``torch.sort``, -0.0 equals 0.0 and every NaN is the largest value.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pyg_setpool.ops.native.simd import I32, I64, Vector, emit_load, emit_store, splat, vector_of

ROW_BITS = 29
_EXPONENT = 1 << 61  # keeps a packed key clear of the subnormal numbers, infinity and NaN


@intrinsic
def as_keys(_: Any, values: Any) -> Any:
    """A pointer to values, retyped for their keys."""
    keys = types.CPointer(types.float64 if values.dtype == types.float32 else types.int64)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(keys))

    return keys(values), emit


def _constant(vector: Any, value: float) -> Any:
    return vector([value] * vector.count)


def _select_lanes(builder: Any, a: Any, b: Any, lanes: range) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(list(lanes)))


def _flip_negatives(builder: Any, bits: Any) -> Any:
    """Maps a float's bits to a signed integer of the same order, and back."""
    sign = builder.ashr(bits, _constant(bits.type, bits.type.element.width - 1))
    return builder.xor(bits, builder.lshr(sign, _constant(bits.type, 1)))


def _direction(builder: Any, descending: Any, integers: Any) -> Any:
    """All ones to reverse the order, else zeros."""
    return splat(builder, builder.sext(descending, integers.element), integers.count)


def _offsets(builder: Any, n: Any, j: Any, count: int, packed: bool) -> list[Any]:
    """Where the two key vectors of row ``j`` lie."""
    if packed:
        return [builder.mul(row, I64(count // 2)) for row in (j, builder.add(n, j))]
    first = builder.mul(j, I64(2 * count))
    return [first, builder.add(first, I64(count))]


@intrinsic
def store_keys(_: Any, keys: Any, n: Any, j: Any, value: Any, descending: Any) -> Any:
    """Writes the keys of ``value``, which is row ``j`` of ``n``."""
    count, width = value.count, value.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        base, n, j, value, descending = args
        integers, wide = ir.VectorType(ir.IntType(width), count), ir.VectorType(I64, count)
        value = builder.fadd(value, value.type(None))
        is_nan = builder.fcmp_unordered("uno", value, value)
        value = builder.select(is_nan, _constant(value.type, math.nan), value)
        order = _flip_negatives(builder, builder.bitcast(value, integers))
        order = builder.xor(order, _direction(builder, descending, integers))
        if width == 64:
            vectors = [order, splat(builder, j, count)]
        else:
            unsigned = builder.zext(builder.xor(order, _constant(integers, -(2**31))), wide)
            bits = builder.or_(
                builder.shl(unsigned, _constant(wide, ROW_BITS)),
                splat(builder, builder.or_(j, I64(_EXPONENT)), count),
            )
            halves = range(count // 2), range(count // 2, count)
            vectors = [_select_lanes(builder, bits, bits, half) for half in halves]
        for offset, vector in zip(
            _offsets(builder, n, j, count, width == 32), vectors, strict=True
        ):
            emit_store(builder, base, offset, vector)

    return types.none(keys, types.int64, types.int64, value, types.boolean), emit


@intrinsic
def load_keys(_: Any, keys: Any, n: Any, j: Any, descending: Any, origins: Any) -> Any:
    """Returns the values of rank ``j``, and writes to row ``j`` of ``origins`` where each came
    from, as ``row * lanes + lane``."""
    packed = keys.dtype == types.float64
    values: Vector = vector_of(types.CPointer(types.float32 if packed else types.float64))
    count = values.count

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base, n, j, descending, origins = args
        narrow = ir.VectorType(I32, count)
        register = ir.VectorType(I64, vector_of(keys).count)
        a, b = (
            emit_load(builder, base, at, register) for at in _offsets(builder, n, j, count, packed)
        )
        if packed:
            bits = _select_lanes(builder, a, b, range(count))
            order = builder.trunc(builder.lshr(bits, _constant(bits.type, ROW_BITS)), narrow)
            order = builder.xor(order, _constant(narrow, -(2**31)))
            row = builder.and_(builder.trunc(bits, narrow), _constant(narrow, 2**ROW_BITS - 1))
        else:
            order, row = a, builder.trunc(b, narrow)
        origin = builder.add(builder.mul(row, _constant(narrow, count)), narrow(list(range(count))))
        emit_store(builder, origins, builder.mul(j, I64(count)), origin)
        order = builder.xor(order, _direction(builder, descending, order.type))
        return builder.bitcast(_flip_negatives(builder, order), context.get_value_type(values))

    return values(keys, types.int64, types.int64, types.boolean, origins), emit
