"""Explicit SIMD vectors for Numba, as wide as the CPU's registers.

Vectors are loaded from plain pointers, which unlike arrays carry no reference count. Offsets count
scalars. Nothing here checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from pyg_setpool import _compat

_FEATURES = _compat.cpu_features()
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
NUM_REGISTERS = 32 if "+avx512f" in _FEATURES or "+neon" in _FEATURES else 16

I32, I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        scalar = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(scalar, vector.count))


def vector_of(pointer_type: Any) -> Vector:
    """The type of one register of the scalars behind a pointer."""
    return Vector(pointer_type.dtype, VECTOR_BYTES * 8 // pointer_type.dtype.bitwidth)


def splat(builder: Any, scalar: Any, count: int) -> Any:
    blank = ir.VectorType(scalar.type, count)(ir.Undefined)
    first = builder.insert_element(blank, scalar, I32(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(I32, count)(None))


def emit_load(builder: Any, base: Any, offset: Any, vector: Any) -> Any:
    return builder.load(_address(builder, base, offset, vector), align=4, typ=vector)


def emit_store(builder: Any, base: Any, offset: Any, value: Any) -> None:
    builder.store(value, _address(builder, base, offset, value.type), align=4)


def _address(builder: Any, base: Any, offset: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(base, [offset]), vector.as_pointer())


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The address of an array. It does not keep the array alive: see ``keep_alive``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def keep_alive(_: Any, arrays: Any) -> Any:
    """Counts as a use of ``arrays``. Numba frees a local array after its last use."""
    return types.none(arrays), lambda *_: None


@intrinsic
def align(_: Any, base: Any) -> Any:
    """The first address from ``base`` on where no vector straddles a cache line."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        missing = builder.and_(builder.neg(builder.ptrtoint(args[0], I64)), I64(VECTOR_BYTES - 1))
        return builder.gep(args[0], [builder.udiv(missing, I64(base.dtype.bitwidth // 8))])

    return base(base), emit


@intrinsic
def shift(_: Any, base: Any, offset: Any) -> Any:
    """The pointer ``offset`` scalars further on."""
    return base(base, types.int64), lambda _, builder, __, args: builder.gep(args[0], [args[1]])


@intrinsic
def as_bits(_: Any, base: Any) -> Any:
    """The same address as a pointer to integers, which scalar code moves faster than floats."""
    target = types.CPointer(types.Integer.from_bitwidth(base.dtype.bitwidth))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(target))

    return target(base), emit


@intrinsic
def lanes(_: Any, base: Any) -> Any:
    """How many of a pointer's scalars fill a vector."""
    return types.int64(base), lambda *_: I64(vector_of(base).count)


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


def _emit_masked(builder: Any, verb: str, where: Any, value: Any) -> Any:
    base, offset, width = where
    vector = value.type
    lane = ir.VectorType(I32, vector.count)(list(range(vector.count)))
    mask = builder.icmp_signed("<", lane, splat(builder, builder.trunc(width, I32), vector.count))
    place = [_address(builder, base, offset, vector), I32(4), mask]
    args, result = ([*place, value], vector) if verb == "load" else ([value, *place], ir.VoidType())
    name = f"llvm.masked.{verb}.v{vector.count}{vector.element.intrinsic_name}.p0"
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def load_part(_: Any, base: Any, offset: Any, width: Any) -> Any:
    """Loads the first ``width`` lanes, and zeros for the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        result = cgutils.alloca_once(builder, vector)
        with builder.if_else(builder.icmp_signed("==", args[2], I64(vector.count))) as (full, part):
            with full:  # masks are slow on some CPUs
                builder.store(emit_load(builder, args[0], args[1], vector), result)
            with part:
                builder.store(_emit_masked(builder, "load", args, vector(None)), result)
        return builder.load(result)

    return vector_of(base)(base, types.int64, types.int64), emit


@intrinsic
def store_part(_: Any, base: Any, offset: Any, width: Any, value: Any) -> Any:
    """Stores the first ``width`` lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        with builder.if_else(builder.icmp_signed("==", args[2], I64(value.count))) as (full, part):
            with full:
                emit_store(builder, args[0], args[1], args[3])
            with part:
                _emit_masked(builder, "store", args[:3], args[3])

    return types.none(base, types.int64, types.int64, vector_of(base)), emit


@intrinsic
def prefetch(_: Any, base: Any, offset: Any) -> Any:
    """Asks for a cache line. Any address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, I32(0), I32(2), I32(1)])  # to read, into L2, as data

    return types.none(base, types.int64), emit


@intrinsic
def zeros(_: Any, base: Any) -> Any:
    """A vector of zeros that can be stored through ``base``."""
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
    """The same lanes in float64, for long sums."""
    target, emit = _conversion(value, types.float64)
    return target(value), emit


@intrinsic
def narrow(_: Any, value: Any, base: Any) -> Any:
    """The same lanes in the scalar type of ``base``."""
    target, emit = _conversion(value, base.dtype)
    return target(value, base), emit


def _arithmetic(instruction: str, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        other = args[1] if right == left else splat(builder, args[1], left.count)
        return getattr(builder, instruction)(args[0], other)

    return left(left, left if isinstance(right, Vector) else left.dtype), emit


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    return _arithmetic("fadd", left, right)


@intrinsic
def mul(_: Any, left: Any, right: Any) -> Any:
    """A vector times a vector or a scalar."""
    return _arithmetic("fmul", left, right)


@intrinsic
def add_product(_: Any, total: Any, vector: Any, scalar: Any) -> Any:
    """``total + vector * scalar``, in one instruction where the CPU has it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type
        name = f"llvm.fmuladd.v{kind.count}{kind.element.intrinsic_name}"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind] * 3), name
        )
        return builder.call(function, [args[1], splat(builder, args[2], kind.count), args[0]])

    return total(total, total, total.dtype), emit
