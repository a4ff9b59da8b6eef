"""Explicit SIMD vectors for Numba.

Vectors are loaded through raw pointers, which unlike arrays have no reference count. Those of a
``pointer`` are as wide as the CPU's registers. Those of a ``line_pointer``, called lines, have
``LANES`` lanes on every CPU. Offsets count scalars. Nothing here checks bounds.
"""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from pyg_setpool import _compat

_FEATURES = _compat.cpu_features()
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
_ON_ARM = "+neon" in _FEATURES or platform.machine().lower() in ("aarch64", "arm64")
NUM_REGISTERS = 32 if "+avx512f" in _FEATURES or _ON_ARM else 16

LANES = 16  # 16 float32 fill a cache line
_LINE_BYTES = 64

I16, I32, I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        scalar = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(scalar, vector.count))


class LinePointer(types.CPointer):
    """The type of a ``line_pointer``."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"Lines({dtype})"


register_model(LinePointer)(models.PointerModel)


def vector_of(base: Any) -> Vector:
    """Returns a pointer's vector type. uint16 stands for bfloat16, which is loaded as float32."""
    count = LANES if isinstance(base, LinePointer) else VECTOR_BYTES * 8 // base.dtype.bitwidth
    return Vector(types.float32 if base.dtype == types.uint16 else base.dtype, count)


def splat(builder: Any, scalar: Any, count: int) -> Any:
    blank = ir.VectorType(scalar.type, count)(ir.Undefined)
    first = builder.insert_element(blank, scalar, I32(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(I32, count)(None))


def operand(vector: Vector, other: Any) -> Any:
    """Returns the type of a second operand: a vector, or a scalar that stands for its copies."""
    return vector if isinstance(other, Vector) else vector.dtype


def as_vector(builder: Any, value: Any, count: int) -> Any:
    return value if isinstance(value.type, ir.VectorType) else splat(builder, value, count)


def suffix(vector: Any) -> str:
    """Returns the suffix that LLVM's intrinsics have for a vector type."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def emit_call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    type_ = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, type_, name), args)


def emit_load(builder: Any, base: Any, offset: Any, vector: Any) -> Any:
    return builder.load(_address(builder, base, offset, vector), align=2, typ=vector)


def emit_store(builder: Any, base: Any, offset: Any, value: Any) -> None:
    builder.store(value, _address(builder, base, offset, value.type), align=2)


def _address(builder: Any, base: Any, offset: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(base, [offset]), vector.as_pointer())


def _emit_data(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return context.make_array(signature.args[0])(context, builder, args[0]).data


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """Returns the address of an array. It does not keep the array alive: see ``keep_alive``."""
    return types.CPointer(array.dtype)(array), _emit_data


@intrinsic
def line_pointer(_: Any, array: Any) -> Any:
    """Like ``pointer``, for vectors of ``LANES`` lanes."""
    return LinePointer(array.dtype)(array), _emit_data


@intrinsic
def keep_alive(_: Any, arrays: Any) -> Any:
    """Counts as a use of ``arrays``. Numba frees a local array after its last use."""
    return types.none(arrays), lambda *_: None


@intrinsic
def align(_: Any, base: Any) -> Any:
    """Rounds a pointer up to the next cache line."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        missing = builder.and_(builder.neg(builder.ptrtoint(args[0], I64)), I64(_LINE_BYTES - 1))
        return builder.gep(args[0], [builder.udiv(missing, I64(base.dtype.bitwidth // 8))])

    return base(base), emit


@intrinsic
def advance(_: Any, base: Any, offset: Any) -> Any:
    """Returns the pointer ``base + offset``."""
    return base(base, types.int64), lambda _, builder, __, args: builder.gep(args[0], [args[1]])


def _retyped(base: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return LinePointer(dtype)(base), emit


@intrinsic
def as_int32(_: Any, base: Any) -> Any:
    """Casts a pointer to a ``line_pointer`` of int32."""
    return _retyped(base, types.int32)


@intrinsic
def as_float64(_: Any, base: Any) -> Any:
    """Casts a pointer to a ``line_pointer`` of float64."""
    return _retyped(base, types.float64)


@intrinsic
def num_lanes(_: Any, base: Any) -> Any:
    """Returns the number of lanes in a pointer's vectors."""
    return types.int64(base), lambda *_: I64(vector_of(base).count)


@intrinsic
def bit_width(_: Any, base: Any) -> Any:
    """Returns the number of bits in a pointer's scalars."""
    return types.int64(base), lambda *_: I64(base.dtype.bitwidth)


@intrinsic
def load(_: Any, base: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_load(builder, args[0], args[1], context.get_value_type(signature.return_type))

    return vector_of(base)(base, types.int64), emit


@intrinsic
def store(_: Any, base: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_store(builder, *args)

    return types.none(base, types.int64, vector_of(base)), emit


def _emit_masked(builder: Any, operation: str, where: Any, value: Any) -> Any:
    base, offset, width = where
    vector = value.type
    lane = ir.VectorType(I32, vector.count)(list(range(vector.count)))
    mask = builder.icmp_signed("<", lane, splat(builder, builder.trunc(width, I32), vector.count))
    operands = [_address(builder, base, offset, vector), I32(2), mask]
    args, result = (
        ([*operands, value], vector) if operation == "load" else ([value, *operands], ir.VoidType())
    )
    return emit_call(builder, f"llvm.masked.{operation}.{suffix(vector)}.p0", result, *args)


@intrinsic
def load_masked(_: Any, base: Any, offset: Any, width: Any) -> Any:
    """Loads the first ``width`` lanes, and zeros for the rest."""
    vector = vector_of(base)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(base.dtype), vector.count)
        result = cgutils.alloca_once(builder, stored)
        with builder.if_else(builder.icmp_signed("==", args[2], I64(vector.count))) as (
            full,
            masked,
        ):
            with full:  # masks are slow on some CPUs
                builder.store(emit_load(builder, args[0], args[1], stored), result)
            with masked:
                builder.store(_emit_masked(builder, "load", args, stored(None)), result)
        value = builder.load(result)
        return _from_bfloat16(builder, value) if base.dtype == types.uint16 else value

    return vector(base, types.int64, types.int64), emit


@intrinsic
def store_masked(_: Any, base: Any, offset: Any, width: Any, value: Any) -> Any:
    """Stores the first ``width`` lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        stored = _to_bfloat16(builder, args[3]) if base.dtype == types.uint16 else args[3]
        with builder.if_else(builder.icmp_signed("==", args[2], I64(value.count))) as (
            full,
            masked,
        ):
            with full:
                emit_store(builder, args[0], args[1], stored)
            with masked:
                _emit_masked(builder, "store", args[:3], stored)

    return types.none(base, types.int64, types.int64, vector_of(base)), emit


def _from_bfloat16(builder: Any, halves: Any) -> Any:
    count = halves.type.count
    bits = builder.zext(halves, ir.VectorType(I32, count))
    bits = builder.shl(bits, bits.type([16] * count))
    return builder.bitcast(bits, ir.VectorType(ir.FloatType(), count))


def _to_bfloat16(builder: Any, value: Any) -> Any:
    """Rounds to nearest, ties to even, as torch does."""
    count = value.type.count
    bits = builder.bitcast(value, ir.VectorType(I32, count))
    one, half, below_tie, nan = (bits.type([k] * count) for k in (1, 16, 0x7FFF, 0x7FC0))
    bias = builder.add(builder.and_(builder.lshr(bits, half), one), below_tie)
    rounded = builder.lshr(builder.add(bits, bias), half)
    rounded = builder.select(builder.fcmp_unordered("uno", value, value), nan, rounded)
    return builder.trunc(rounded, ir.VectorType(I16, count))


@intrinsic
def prefetch(_: Any, base: Any, offset: Any) -> Any:
    """Prefetches a cache line. The address need not be valid."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        hints = I32(0), I32(2), I32(1)  # to read, into L2, as data
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)

    return types.none(base, types.int64), emit


@intrinsic
def zeros(_: Any, base: Any) -> Any:
    """Returns a vector of zeros of the type that ``base`` points to."""
    vector = vector_of(base)
    return vector(base), lambda context, *_: context.get_value_type(vector)(None)


def _conversion(source: Any, dtype: Any) -> tuple[Vector, Any]:
    target = Vector(dtype, source.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convert = builder.fpext if dtype.bitwidth > source.dtype.bitwidth else builder.fptrunc
        return convert(args[0], context.get_value_type(target))

    return target, emit


@intrinsic
def widen(_: Any, value: Any) -> Any:
    """Converts a vector to float64, for long sums."""
    target, emit = _conversion(value, types.float64)
    return target(value), emit


@intrinsic
def narrow(_: Any, value: Any, base: Any) -> Any:
    """Converts a vector to the scalar type of ``base``."""
    target, emit = _conversion(value, base.dtype)
    return target(value, base), emit


def _arithmetic(instruction: str, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = instruction if left.dtype == types.int32 else f"f{instruction}"
        return getattr(builder, name)(args[0], as_vector(builder, args[1], left.count))

    return left(left, operand(left, right)), emit


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    return _arithmetic("add", left, right)


@intrinsic
def sub(_: Any, left: Any, right: Any) -> Any:
    return _arithmetic("sub", left, right)


@intrinsic
def div(_: Any, left: Any, right: Any) -> Any:
    return _arithmetic("div", left, right)


@intrinsic
def mul(_: Any, left: Any, right: Any) -> Any:
    """Multiplies a vector by a vector or a scalar."""
    return _arithmetic("mul", left, right)


@intrinsic
def fma(_: Any, total: Any, vector: Any, factor: Any) -> Any:
    """Returns ``total + vector * factor``, in one instruction where the CPU has it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        type_ = args[0].type
        operands = args[1], as_vector(builder, args[2], type_.count), args[0]
        return emit_call(builder, f"llvm.fmuladd.{suffix(type_)}", type_, *operands)

    return total(total, total, operand(total, factor)), emit


@intrinsic
def imin(_: Any, a: Any, b: Any) -> Any:
    """Returns the smaller integer. Numba would compile ``min`` for each pair of literal types."""
    signature = types.int64(types.int64, types.int64)
    return signature, lambda _, builder, __, args: emit_call(builder, "llvm.smin.i64", I64, *args)


@intrinsic
def ceil_log2(_: Any, n: Any) -> Any:
    """Returns ``ceil(log2(n))`` of a positive integer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(I64(64), builder.ctlz(builder.sub(args[0], I64(1)), cgutils.false_bit))

    return types.int64(types.int64), emit
