"""The vector operations that only softmax needs."""

import math
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from pyg_setpool.ops.cpu.simd import emit_call, suffix


@intrinsic
def maximum(_: Any, top: Any, value: Any) -> Any:
    """Returns the larger of each lane, and ``top`` where ``value`` is NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[1], args[0]), args[1], args[0])

    return top(top, top), emit


@intrinsic
def exp(_: Any, value: Any) -> Any:
    """Returns ``exp`` of values that do not overflow, with 0 in place of subnormal results."""
    limits = np.finfo(value.dtype.name)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, type_ = args[0], args[0].type
        integers = ir.VectorType(ir.IntType(limits.bits), value.count)

        def full(scalar: float) -> Any:
            return type_([scalar] * value.count)

        def fma(*operands: Any) -> Any:
            return emit_call(builder, f"llvm.fmuladd.{suffix(type_)}", type_, *operands)

        # exp(x) = 2^(n + rest). Adding `magic` rounds n, and leaves its exponent in the low bits.
        magic, log2e = full(1.5 * 2.0**limits.nmant + limits.maxexp - 1), full(math.log2(math.e))
        shifted = fma(x, log2e, magic)
        bits = builder.bitcast(shifted, integers)
        power = builder.bitcast(builder.shl(bits, integers([limits.nmant] * value.count)), type_)
        rest, degree = fma(x, log2e, builder.fsub(magic, shifted)), 6 if limits.bits == 32 else 12
        terms = [full(math.log(2) ** k / math.factorial(k)) for k in range(degree, -1, -1)]
        series = reduce(lambda total, term: fma(total, rest, term), terms)
        vanishes = builder.fcmp_ordered("<", x, full(math.log(limits.tiny)))
        return builder.select(vanishes, type_(None), builder.fmul(series, power))

    return value(value), emit
