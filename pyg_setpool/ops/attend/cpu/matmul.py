"""A matrix product for compiled code, arranged as in BLIS.

A panel of the right operand is copied to a buffer that stays in the first-level cache. A tile of
the result, as wide as the panel, is then summed in registers.
"""

import ctypes
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pyg_setpool.ops.cpu.jit import (
    address_of,
    call_shared,
    inline,
    optimize_for_size,
    shared_kernel,
)
from pyg_setpool.ops.cpu.simd import (
    I32,
    I64,
    LANES,
    NUM_REGISTERS,
    _emit_masked,
    advance,
    emit_call,
    emit_load,
    emit_store,
    imin,
    load_masked,
    num_lanes,
    prefetch,
    splat,
    store,
    suffix,
    vector_of,
)

_ROWS, _VECTORS = 6, NUM_REGISTERS // 8  # of a tile, which fills three quarters of the registers
_DEPTH = 128  # terms per panel and partial sum, which limits cache use and rounding
_BAND = 48 * _ROWS  # rows that share a copy of the panel, and stay in the second-level cache


@cache
def compiled(itemsize: int) -> Any:
    """Returns ``_multiply`` as a C function, which releases the GIL and has an ``address``."""
    matrix = types.CPointer(types.float32 if itemsize == 4 else types.float64)
    address = address_of(_multiply, *[matrix] * 3, *[types.int64] * 9)
    function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 9)(address)
    function.address = address
    return function


@inline
def multiply(address: int, a: Any, b: Any, c: Any, shape: Any, add: bool) -> None:
    """Calls ``_multiply`` from another kernel. A matrix is a pointer and two strides."""
    call_shared(address, (a[0], b[0], c[0], *shape, a[1], a[2], b[1], b[2], c[1], np.int64(add)))


@shared_kernel
def _multiply(
    a: Any, b: Any, c: Any, rows: int, depth: int, columns: int,
    a_row: int, a_term: int, b_term: int, b_column: int, c_row: int, add: int,
) -> None:  # fmt: skip
    """Computes ``c = a @ b``, or adds it to ``c``. ``a_row`` to ``c_row`` are strides.

    The rows of ``c`` must be contiguous, and the rows or the columns of ``b``.
    """
    optimize_for_size()
    buffer, lanes = _new_panel(c), num_lanes(c)
    # A narrow panel is deeper, so that the rows of `a` are read in longer runs.
    breadth = lanes if columns <= lanes else _VECTORS * lanes
    length = _DEPTH * _VECTORS * lanes // breadth
    for top in range(0, rows, _BAND):
        for start in range(0, depth + (depth == 0), length):
            for j in range(0, columns, breadth):
                terms, width = imin(length, depth - start), imin(breadth, columns - j)
                panel, pitch, right = buffer, breadth, advance(b, start * b_term + j * b_column)
                if b_column != 1 and columns > 1:
                    for v in range(0, width, lanes):
                        for k in range(0, terms, lanes):
                            source = advance(right, v * b_column + k)
                            target = advance(panel, k * pitch + v)
                            _transpose(source, target, (width - v, terms - k, b_column, pitch))
                elif width % lanes or rows > 6 * _ROWS:
                    for v in range(0, width, lanes):
                        active = imin(lanes, width - v)
                        for k in range(terms):
                            store(panel, k * pitch + v, load_masked(right, k * b_term + v, active))
                else:  # too few tiles to repay a copy
                    panel, pitch = right, b_term
                for i in range(top, imin(top + _BAND, rows), _ROWS):
                    left, out = advance(a, i * a_row + start * a_term), advance(c, i * c_row + j)
                    for k in range(0, terms if a_term == 1 and breadth == lanes else 0, LANES):
                        for row in range(_ROWS, 2 * _ROWS):  # a narrow tile is bound by memory
                            prefetch(left, row * a_row + k)
                    tile = imin(_ROWS, rows - i), terms, width, a_row, a_term, pitch, c_row
                    _tile(left, panel, out, tile, add + start > 0)


@intrinsic
def _new_panel(_: Any, like: Any) -> Any:
    """Returns a panel on the caller's stack."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        type_ = ir.ArrayType(context.get_value_type(vector_of(like)), _DEPTH * _VECTORS)
        with builder.goto_entry_block():
            return builder.bitcast(builder.alloca(type_), args[0].type)

    return like(like), emit


@intrinsic
def _transpose(_: Any, source: Any, target: Any, sizes: Any) -> Any:
    """Transposes a square of vectors. It reads only within the source's rows and columns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows, columns, source_pitch, target_pitch = cgutils.unpack_tuple(builder, args[2])
        vector, last = context.get_value_type(vector_of(source)), builder.sub(rows, I64(1))
        count = vector.count
        clamped = [emit_call(builder, "llvm.smin.i64", I64, I64(i), last) for i in range(count)]
        places = [(args[0], builder.mul(row, source_pitch), columns) for row in clamped]
        lines = [_emit_masked(builder, "load", place, vector(None)) for place in places]
        order = [i // 2 + i % 2 * count for i in range(2 * count)]
        halves = [ir.VectorType(I32, count)(half) for half in (order[:count], order[count:])]
        for _ in range(count.bit_length() - 1):
            pairs = zip(lines[: count // 2], lines[count // 2 :], strict=True)
            lines = [builder.shuffle_vector(*pair, half) for pair in pairs for half in halves]
        for k, line in enumerate(lines):
            emit_store(builder, args[1], builder.mul(I64(k), target_pitch), line)

    return types.none(source, target, types.UniTuple(types.int64, 4)), emit


@intrinsic
def _tile(_: Any, a: Any, panel: Any, c: Any, sizes: Any, accumulate: Any) -> Any:
    """Multiplies rows of ``a`` by a panel. Each size of tile gets a loop of its own."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        (a, panel, c, sizes, accumulate), vector = args, context.get_value_type(vectors)
        rows, depth, width, a_row, a_term, pitch, c_row = cgutils.unpack_tuple(builder, sizes)
        lanes, fma = vector.count, f"llvm.fmuladd.{suffix(vector)}"

        def emit_sums(height: int, count: int) -> dict[tuple[int, int], Any]:
            cells = product(range(height), range(count))
            sums = {cell: cgutils.alloca_once_value(builder, vector(None)) for cell in cells}
            with cgutils.for_range(builder, depth) as loop:
                line = builder.gep(panel, [builder.mul(loop.index, pitch)])
                right = [emit_load(builder, line, I64(v * lanes), vector) for v in range(count)]
                column = builder.gep(a, [builder.mul(loop.index, a_term)])
                for i in range(height):
                    scalar = builder.load(builder.gep(column, [builder.mul(I64(i), a_row)]))
                    left = splat(builder, scalar, lanes)
                    for v in range(count):
                        operands = left, right[v], builder.load(sums[i, v])
                        builder.store(emit_call(builder, fma, vector, *operands), sums[i, v])
            return sums

        def emit_results(sums: dict[tuple[int, int], Any], masked: int) -> None:
            places = {
                (i, v): builder.add(builder.mul(I64(i), c_row), I64(v * lanes)) for i, v in sums
            }
            rest = builder.urem(width, I64(lanes))
            with builder.if_then(accumulate):
                for (i, v), at in places.items():
                    if v == masked:
                        old = _emit_masked(builder, "load", (c, at, rest), vector(None))
                    else:
                        old = emit_load(builder, c, at, vector)
                    builder.store(builder.fadd(old, builder.load(sums[i, v])), sums[i, v])
            for (i, v), at in places.items():
                if v == masked:
                    _emit_masked(builder, "store", (c, at, rest), builder.load(sums[i, v]))
                else:
                    emit_store(builder, c, at, builder.load(sums[i, v]))

        full = builder.udiv(builder.sub(width, I64(1)), I64(lanes))  # vectors before the last
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(rows, I64(_VECTORS)), full), done)
        for height, last in product(range(1, _ROWS + 1), range(_VECTORS)):
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(height * _VECTORS + last, builder.block)
            sums = emit_sums(height, last + 1)
            whole = builder.icmp_signed("==", width, I64((last + 1) * lanes))
            with builder.if_else(whole) as branches:  # masks are slow on some CPUs
                for branch, masked in zip(branches, (-1, last), strict=True):
                    with branch:
                        emit_results(sums, masked)
            builder.branch(done)
        builder.position_at_end(done)

    vectors = vector_of(c)
    return types.none(a, panel, c, types.UniTuple(types.int64, 7), types.boolean), emit
