"""Operations that treat each SIMD lane differently: gather, scatter, transpose and sine."""

import sys
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pyg_setpool.ops.cpu.jit import helper, optimize_for_size
from pyg_setpool.ops.cpu.simd import (
    I32,
    I64,
    LANES,
    Vector,
    advance,
    emit_call,
    emit_load,
    emit_store,
    imin,
    splat,
    suffix,
    vector_of,
)

_TILE = 8


def _call(builder: Any, name: str, *args: Any) -> Any:
    """Emits a call of an LLVM intrinsic on vectors of floats."""
    return emit_call(builder, f"llvm.{name}.{suffix(args[0].type)}", args[0].type, *args)


def _integers(count: int, value: int | list[int]) -> Any:
    return ir.VectorType(I32, count)(value if isinstance(value, list) else [value] * count)


@intrinsic
def gather(_: Any, base: Any, offsets: Any) -> Any:
    """Returns the vector ``base[offsets[lane]]``, for a vector of offsets."""
    vector = Vector(base.dtype, offsets.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        type_, count = context.get_value_type(vector), offsets.count
        wide = builder.sext(args[1], ir.VectorType(I64, count))
        steps = builder.mul(wide, wide.type([base.dtype.bitwidth // 8] * count))
        addresses = builder.add(splat(builder, builder.ptrtoint(args[0], I64), count), steps)
        pointers = builder.inttoptr(addresses, ir.VectorType(args[0].type, count))
        operands = [pointers, I32(4), ir.VectorType(ir.IntType(1), count)([1] * count), type_(None)]
        return emit_call(
            builder, f"llvm.masked.gather.{suffix(type_)}.v{count}p0", type_, *operands
        )

    return vector(base, offsets), emit


@intrinsic
def in_lanes(_: Any, rows: Any) -> Any:
    """Returns the offset of ``[rows[lane], lane]`` in an array ``[rows, lanes]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        starts = builder.mul(args[0], _integers(rows.count, rows.count))
        return builder.add(starts, _integers(rows.count, list(range(rows.count))))

    return rows(rows), emit


def _lane_offsets(builder: Any, offsets: Any) -> Iterator[tuple[int, Any]]:
    """Yields each lane and its offset. Loading them in pairs beats extracting vector lanes."""
    for lane in range(0, LANES, 2):
        address = builder.bitcast(builder.gep(offsets, [I64(lane)]), I64.as_pointer())
        both = builder.load(address, align=4)
        halves = builder.and_(both, I64(2**32 - 1)), builder.lshr(both, I64(32))
        yield from enumerate(halves if sys.byteorder == "little" else halves[::-1], lane)


@intrinsic
def scatter(_: Any, target: Any, offsets: Any, source: Any) -> Any:
    """Sets ``target[offsets[lane]] = source[lane]``. All three are pointers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for lane, offset in _lane_offsets(builder, args[1]):
            value = builder.load(builder.gep(args[2], [I64(lane)]))
            builder.store(value, builder.gep(args[0], [offset]))

    return types.none(target, offsets, source), emit


@intrinsic
def gather_pairs(_: Any, base: Any, offsets: Any) -> Any:
    """Returns the vectors ``base[offsets[lane]]`` and ``base[offsets[lane] + 1]``."""
    result = types.UniTuple(vector_of(base), 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pair = ir.VectorType(context.get_value_type(base.dtype), 2)
        parts = [emit_load(builder, args[0], at, pair) for _, at in _lane_offsets(builder, args[1])]
        while len(parts) > 1:
            both = _integers(count := 2 * parts[0].type.count, list(range(count)))
            parts = [
                builder.shuffle_vector(*parts[i : i + 2], both) for i in range(0, len(parts), 2)
            ]
        lanes = (_integers(LANES, list(range(first, 2 * LANES, 2))) for first in (0, 1))
        halves = [builder.shuffle_vector(parts[0], parts[0], half) for half in lanes]
        return context.make_tuple(builder, result, halves)

    return result(base, offsets), emit


@intrinsic
def scatter_add_pairs(_: Any, base: Any, offsets: Any, first: Any, second: Any) -> Any:
    """Adds each lane of ``first`` to the scalar at its offset, and of ``second`` to the next."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for lane, offset in _lane_offsets(builder, args[1]):
            pair = builder.shuffle_vector(*args[2:], _integers(2, [lane, first.count + lane]))
            total = builder.fadd(emit_load(builder, args[0], offset, pair.type), pair)
            emit_store(builder, args[0], offset, total)

    return types.none(base, offsets, first, first), emit


@intrinsic
def pair_offsets(_: Any, positions: Any, length: Any) -> Any:
    """Returns the offset of ``[lane, positions[lane], 0]`` in an array ``[lanes, length, 2]``.

    The positions are rounded down and clamped to the array.
    """
    count = positions.count

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        position, length = args[0], splat(builder, builder.trunc(args[1], I32), count)
        last = builder.sitofp(builder.sub(length, _integers(count, 1)), position.type)
        position = builder.select(
            builder.fcmp_ordered("<", position, last), position, last
        )  # also a NaN
        zero = position.type(None)
        position = builder.select(builder.fcmp_ordered(">", position, zero), position, zero)
        line = builder.mul(_integers(count, list(range(count))), length)
        pair = builder.add(line, builder.fptosi(position, length.type))
        return builder.add(pair, pair)

    return Vector(types.int32, count)(positions, types.int64), emit


@intrinsic
def reduce_add(_: Any, value: Any) -> Any:
    """Returns the sum of all lanes, added in a fixed order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, count = args[0], value.count
        while (count := count // 2) > 0:
            halves = (_integers(count, list(range(first, first + count))) for first in (0, count))
            total = builder.fadd(*(builder.shuffle_vector(total, total, half) for half in halves))
        return builder.extract_element(total, I32(0))

    return value.dtype(value), emit


@intrinsic
def _transpose_tile(_: Any, source: Any, source_pitch: Any, target: Any, target_pitch: Any) -> Any:
    """Transposes a square of ``_TILE`` rows, by interleaving its two halves repeatedly."""
    half = _TILE // 2

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        type_ = ir.VectorType(context.get_value_type(source.dtype), _TILE)
        rows = [
            emit_load(builder, args[0], builder.mul(args[1], I64(i)), type_) for i in range(_TILE)
        ]
        zips = [
            _integers(_TILE, [first + i // 2 + i % 2 * _TILE for i in range(_TILE)])
            for first in (0, half)
        ]
        for _ in range(half.bit_length()):
            rows = [
                builder.shuffle_vector(*rows[i::half], lanes) for i in range(half) for lanes in zips
            ]
        for i, row in enumerate(rows):
            emit_store(builder, args[2], builder.mul(args[3], I64(i)), row)

    return types.none(source, types.int64, target, types.int64), emit


@helper
def transpose(
    source: Any, source_pitch: int, target: Any, target_pitch: int, rows: int, columns: int
) -> None:
    """Writes the transpose of ``source`` ``[rows, columns]``. A pitch is the stride of a row."""
    optimize_for_size()
    for top in range(0, rows, _TILE):
        for left in range(0, columns, _TILE):
            tile = advance(source, top * source_pitch + left)
            result = advance(target, left * target_pitch + top)
            if top + _TILE <= rows and left + _TILE <= columns:
                _transpose_tile(tile, source_pitch, result, target_pitch)
                continue
            for j in range(imin(_TILE, columns - left)):
                for i in range(imin(_TILE, rows - top)):
                    result[j * target_pitch + i] = tile[i * source_pitch + j]


def make_sine(coefficients: tuple[float, ...]) -> Any:
    """Returns an intrinsic for ``sin(2 pi t)``, given its odd power series for ``|t| <= 1/4``."""

    @intrinsic
    def sine(_: Any, turns: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            def constant(value: float) -> Any:
                return args[0].type([value] * turns.count)

            near = builder.fsub(args[0], _call(builder, "rint", args[0]))
            mirror = builder.fsub(_call(builder, "copysign", constant(0.5), near), near)
            far = builder.fcmp_ordered(">", _call(builder, "fabs", near), constant(0.25))
            near = builder.select(far, mirror, near)
            square, total = builder.fmul(near, near), constant(coefficients[-1])
            for coefficient in coefficients[-2::-1]:
                total = _call(builder, "fmuladd", total, square, constant(coefficient))
            return builder.fmul(total, near)

        return turns(turns), emit

    return sine
