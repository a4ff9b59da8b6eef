"""Comparisons of SIMD vectors, and choices between vectors by the masks that they give.

Wherever a second vector is expected, a scalar stands for a vector of its copies.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pyg_setpool.ops.cpu.simd import Vector, as_vector, operand


def _comparison(sign: str, left: Vector, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compare = builder.icmp_signed if left.dtype == types.int32 else builder.fcmp_ordered
        return compare(sign, args[0], as_vector(builder, args[1], left.count))

    return Vector(types.boolean, left.count)(left, operand(left, right)), emit


@intrinsic
def less(_: Any, left: Any, right: Any) -> Any:
    return _comparison("<", left, right)


@intrinsic
def greater(_: Any, left: Any, right: Any) -> Any:
    return _comparison(">", left, right)


@intrinsic
def equal(_: Any, left: Any, right: Any) -> Any:
    return _comparison("==", left, right)


@intrinsic
def where(_: Any, mask: Any, left: Any, right: Any) -> Any:
    """Returns ``left`` in the lanes of ``mask``, and ``right`` in the others."""
    vector = left if isinstance(left, Vector) else right

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *(as_vector(builder, arg, mask.count) for arg in args[1:]))

    return vector(mask, operand(vector, left), operand(vector, right)), emit


def _all_bits(mask: Vector, sign: str, bits: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.bitcast(args[0], ir.IntType(mask.count))
        return builder.icmp_signed(sign, lanes, lanes.type(bits))

    return types.boolean(mask), emit


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    return _all_bits(mask, "!=", 0)


@intrinsic
def all_lanes(_: Any, mask: Any) -> Any:
    return _all_bits(mask, "==", -1)
