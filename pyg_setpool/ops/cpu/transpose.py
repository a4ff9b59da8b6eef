"""Transposes matrices between the inputs and the kernels' scratch space."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pyg_setpool.ops.cpu.jit import helper, optimize_for_size
from pyg_setpool.ops.cpu.simd import I32, I64, advance, emit_load, emit_store, imin

_SQUARE = 4  # the side of a block that is transposed in registers
_TILE = 16  # rows at a time, since either side may be long


@helper
def transpose(
    source: Any, source_pitch: int, target: Any, target_pitch: int, rows: int, columns: int
) -> None:
    """Writes the transpose of ``source`` ``[rows, columns]``. A pitch is the stride of a row."""
    optimize_for_size()
    whole_rows, whole_columns = rows & -_SQUARE, columns & -_SQUARE
    for top in range(0, whole_rows, _TILE):
        for j in range(0, whole_columns, _SQUARE):
            for i in range(top, imin(top + _TILE, whole_rows), _SQUARE):
                corner = advance(source, i * source_pitch + j)
                _square(corner, source_pitch, advance(target, j * target_pitch + i), target_pitch)
    for i in range(0 if whole_columns < columns else whole_rows, rows):
        for j in range(whole_columns if i < whole_rows else 0, columns):
            target[j * target_pitch + i] = source[i * source_pitch + j]


@intrinsic
def _square(_: Any, source: Any, source_pitch: Any, target: Any, target_pitch: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        type_ = ir.VectorType(context.get_value_type(source.dtype), _SQUARE)
        rows = [emit_load(builder, args[0], builder.mul(args[1], I64(i)), type_) for i in range(4)]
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
