"""The int32 keys that the networks sort.

If only the sorted values are needed, a key is a float32's bits in sortable order. If the ranks are
needed too, a key has the row in its low ``bits`` bits, which also makes the sort stable, and a
coarse code of the value above them.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pyg_setpool.ops.cpu.simd import I16, I32, I64, LANES, Vector, splat

_KEYS, _BITS = Vector(types.int32, LANES), ir.VectorType(I32, LANES)


def _constant(type_: Any, value: Any) -> Any:
    return type_([value] * LANES)


def _splat_int32(builder: Any, scalar: Any) -> Any:
    return splat(builder, builder.trunc(scalar, I32), LANES)


def _flip_magnitude(builder: Any, bits: Any) -> Any:
    """Maps a float's bits to a signed integer of the same order, and back."""
    signs = builder.ashr(bits, _constant(_BITS, 31))
    return builder.xor(bits, builder.lshr(signs, _constant(_BITS, 1)))


@intrinsic
def encode(_: Any, value: Any) -> Any:
    """Returns the keys of values, as float32. A NaN sorts first or last according to its sign."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        single = builder.fptrunc(args[0], ir.VectorType(ir.FloatType(), LANES))
        return _flip_magnitude(builder, builder.bitcast(single, _BITS))

    return _KEYS(value), emit


@intrinsic
def decode(_: Any, key: Any) -> Any:
    """Returns the values of keys: the inverse of ``encode``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats = context.get_value_type(signature.return_type)
        return builder.bitcast(_flip_magnitude(builder, args[0]), floats)

    return Vector(types.float32, LANES)(_KEYS), emit


@intrinsic
def coarse_code(_: Any, position: Any, limit: Any) -> Any:
    """Rounds a non-negative ``position`` down. Larger values and NaN become ``limit``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        position, limit = args[0], splat(builder, args[1], LANES)
        position = builder.select(builder.fcmp_ordered("<", position, limit), position, limit)
        return builder.fptosi(position, _BITS)

    return _KEYS(position, position.dtype), emit


@intrinsic
def with_row(_: Any, code: Any, bits: Any, row: Any) -> Any:
    """Packs an unsigned coarse code and a row into a key."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row = builder.xor(builder.trunc(args[2], I32), I32(-(2**31)))
        return builder.xor(
            builder.shl(args[0], _splat_int32(builder, args[1])), splat(builder, row, LANES)
        )

    return _KEYS(_KEYS, types.int64, types.int64), emit


@intrinsic
def exact_code(_: Any, value: Any, negated: Any) -> Any:
    """Maps a scalar to an unsigned integer of the same width and order.

    As in ``torch.sort``, -0.0 equals 0.0 and every NaN is the largest value. If the values were
    ``negated``, NaN is the smallest.
    """
    integer = ir.IntType(value.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, middle = builder.bitcast(args[0], integer), integer(-(2 ** (value.bitwidth - 1)))
        sign = builder.ashr(bits, integer(value.bitwidth - 1))  # a select would become a branch
        code = builder.sub(builder.xor(bits, builder.or_(sign, middle)), sign)
        end = builder.sub(builder.trunc(args[1], integer), integer(1))
        code = builder.select(builder.fcmp_unordered("uno", args[0], args[0]), end, code)
        return builder.zext(code, I64)

    return types.uint64(value, types.int64), emit


@intrinsic
def key_origin(_: Any, key: Any, bits: Any) -> Any:
    """Returns ``row * LANES + lane`` from a key made by ``with_row``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.sub(builder.shl(args[1].type(1), args[1]), args[1].type(1))
        row = builder.and_(args[0], _splat_int32(builder, mask))
        return builder.or_(builder.mul(row, _constant(_BITS, LANES)), _BITS(list(range(LANES))))

    return _KEYS(_KEYS, types.int64), emit


@intrinsic
def empty_bounds(_: Any, like: Any) -> Any:
    """Returns the initial value for ``update_bounds``."""
    type_ = types.UniTuple(like, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ends = [_constant(args[0].type, end) for end in (math.inf, -math.inf)]
        return context.make_tuple(builder, type_, ends)

    return type_(like), emit


@intrinsic
def update_bounds(_: Any, bounds: Any, value: Any) -> Any:
    """Updates each lane's minimum and maximum with ``value``. A NaN changes neither."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ends = []
        for side, beyond in enumerate("<>"):
            end = builder.extract_value(args[0], side)
            ends.append(builder.select(builder.fcmp_ordered(beyond, args[1], end), args[1], end))
        return context.make_tuple(builder, bounds, ends)

    return bounds(bounds, value), emit


@intrinsic
def out_of_order(_: Any, earlier: Any, later: Any) -> Any:
    """Returns a bit mask of the lanes in which ``earlier <= later`` does not hold."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.bitcast(builder.fcmp_unordered(">", *args), I16)
        return builder.zext(lanes, I64)

    return types.int64(earlier, earlier), emit
