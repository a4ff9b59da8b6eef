"""Turns rows into columns, in scratch space or on the way there and back."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pyg_setpool.ops.native.jit import as_written, helper
from pyg_setpool.ops.native.simd import I32, I64, emit_load, emit_store, least, shift

_SQUARE = 4  # rows and columns that turn in registers
_TILE = 16  # rows at a time, since either side may be long


@helper
def transpose(
    source: Any, source_pitch: int, target: Any, target_pitch: int, rows: int, columns: int
) -> None:
    as_written()
    whole_rows, whole_columns = rows & -_SQUARE, columns & -_SQUARE
    for top in range(0, whole_rows, _TILE):
        for j in range(0, whole_columns, _SQUARE):
            for i in range(top, least(top + _TILE, whole_rows), _SQUARE):
                corner = shift(source, i * source_pitch + j)
                _square(corner, source_pitch, shift(target, j * target_pitch + i), target_pitch)
    for i in range(0 if whole_columns < columns else whole_rows, rows):
        for j in range(whole_columns if i < whole_rows else 0, columns):
            target[j * target_pitch + i] = source[i * source_pitch + j]


@intrinsic
def _square(_: Any, source: Any, source_pitch: Any, target: Any, target_pitch: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.VectorType(context.get_value_type(source.dtype), _SQUARE)
        rows = [emit_load(builder, args[0], builder.mul(args[1], I64(i)), kind) for i in range(4)]
        halves = [ir.VectorType(I32, _SQUARE)(lanes) for lanes in ([0, 4, 1, 5], [2, 6, 3, 7])]
        for _ in range(2):  # two perfect shuffles
            rows = [
                builder.shuffle_vector(rows[i], rows[i + 2], half)
                for i in (0, 1)
                for half in halves
            ]
        for i, row in enumerate(rows):
            emit_store(builder, args[2], builder.mul(args[3], I64(i)), row)

    return types.none(source, types.int64, source, types.int64), emit
