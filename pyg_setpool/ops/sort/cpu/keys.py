"""The int32 keys that the networks sort.

A float32 is its own key, if only the values are wanted. To tell where a value came from, a key has
its row in the low ``bits`` bits, which also makes the sort stable, and a coarse code above them.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pyg_setpool.ops.native.simd import I16, I32, I64, LANES, Vector, splat

_KEYS, _BITS = Vector(types.int32, LANES), ir.VectorType(I32, LANES)


def _all(kind: Any, value: Any) -> Any:
    return kind([value] * LANES)


def _spread(builder: Any, scalar: Any) -> Any:
    return splat(builder, builder.trunc(scalar, I32), LANES)


def _flip_magnitude(builder: Any, bits: Any) -> Any:
    """Maps a float's bits to a signed integer of the same order, and back."""
    signs = builder.ashr(bits, _all(_BITS, 31))
    return builder.xor(bits, builder.lshr(signs, _all(_BITS, 1)))


@intrinsic
def key_of(_: Any, value: Any) -> Any:
    """Of the value as float32. A NaN goes to the end that its sign says."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        single = builder.fptrunc(args[0], ir.VectorType(ir.FloatType(), LANES))
        return _flip_magnitude(builder, builder.bitcast(single, _BITS))

    return _KEYS(value), emit


@intrinsic
def value_of(_: Any, key: Any) -> Any:
    """The inverse of ``key_of``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats = context.get_value_type(signature.return_type)
        return builder.bitcast(_flip_magnitude(builder, args[0]), floats)

    return Vector(types.float32, LANES)(_KEYS), emit


@intrinsic
def coarse_code(_: Any, place: Any, limit: Any) -> Any:
    """``place``, which is not negative, rounded down. Beyond ``limit``, and for NaN, that."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place, limit = args[0], splat(builder, args[1], LANES)
        place = builder.select(builder.fcmp_ordered("<", place, limit), place, limit)
        return builder.fptosi(place, _BITS)

    return _KEYS(place, place.dtype), emit


@intrinsic
def with_row(_: Any, code: Any, bits: Any, row: Any) -> Any:
    """The key of a coarse code, which is unsigned."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row = builder.xor(builder.trunc(args[2], I32), I32(-(2**31)))
        return builder.xor(
            builder.shl(args[0], _spread(builder, args[1])), splat(builder, row, LANES)
        )

    return _KEYS(_KEYS, types.int64, types.int64), emit


@intrinsic
def exact_code(_: Any, value: Any, negated: Any) -> Any:
    """Of one value: an unsigned integer of its size, in its order.

    As in ``torch.sort``, -0.0 equals 0.0 and every NaN is the largest value, or once ``negated``
    the smallest.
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
def origin_of(_: Any, key: Any, bits: Any) -> Any:
    """``row * LANES + lane``, from a key that has a row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.sub(builder.shl(args[1].type(1), args[1]), args[1].type(1))
        row = builder.and_(args[0], _spread(builder, mask))
        return builder.or_(builder.mul(row, _all(_BITS, LANES)), _BITS(list(range(LANES))))

    return _KEYS(_KEYS, types.int64), emit


@intrinsic
def no_bounds(_: Any, like: Any) -> Any:
    """What ``widen_bounds`` starts from."""
    kind = types.UniTuple(like, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ends = [_all(args[0].type, end) for end in (math.inf, -math.inf)]
        return context.make_tuple(builder, kind, ends)

    return kind(like), emit


@intrinsic
def widen_bounds(_: Any, bounds: Any, value: Any) -> Any:
    """Each lane's minimum and maximum so far. A NaN changes neither."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ends = []
        for side, beyond in enumerate("<>"):
            end = builder.extract_value(args[0], side)
            ends.append(builder.select(builder.fcmp_ordered(beyond, args[1], end), args[1], end))
        return context.make_tuple(builder, bounds, ends)

    return bounds(bounds, value), emit


@intrinsic
def out_of_order(_: Any, earlier: Any, later: Any) -> Any:
    """A bit for each lane in which ``earlier <= later`` does not hold."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.bitcast(builder.fcmp_unordered(">", *args), I16)
        return builder.zext(lanes, I64)

    return types.int64(earlier, earlier), emit
