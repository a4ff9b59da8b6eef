"""Emits small sorting networks that run in registers.

A row is a cache line of 32-bit or 64-bit keys, which a network processes one register at a time.
There is a network for each number of rows, so nothing is padded. The argument ``keys`` is a
tuple: a pointer to the rows, the number of lanes to sort, and 1 if the keys have 64 bits.
"""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pyg_setpool.ops.cpu.simd import (
    I32,
    I64,
    NUM_REGISTERS,
    VECTOR_BYTES,
    emit_call,
    emit_load,
    emit_store,
    suffix,
)
from pyg_setpool.ops.sort.cpu.comparators import Network, clean_network, merge_network, sort_network

# A network holds its rows in registers, and needs one spare. Non-adjacent rows also need a register
# each for their addresses.
LEAF = 16  # the most rows in a network on adjacent rows
WAYS = NUM_REGISTERS // 2  # the most rows in a network on non-adjacent rows
_WIDE_KEY = I64 if VECTOR_BYTES == 64 else ir.DoubleType()  # see keys.py


class _Emitter:
    """Writes networks over the first ``width`` lanes of the rows behind a pointer."""

    def __init__(self, builder: Any, wide: bool, base: Any, width: Any) -> None:
        self.builder, self.width = builder, width
        scalar, size = (_WIDE_KEY, 8) if wide else (I32, 4)
        self.lanes, self.register = 64 // size, ir.VectorType(scalar, VECTOR_BYTES // size)
        self.base = builder.bitcast(base, scalar.as_pointer())

    def cases(self, selector: Any, values: Any) -> Iterator[int]:
        """Emits a switch. Code emitted while a value is yielded runs if ``selector`` equals it."""
        builder = self.builder
        end = builder.append_basic_block()
        switch = builder.switch(selector, end)
        for value in values:
            case = builder.append_basic_block()
            switch.add_case(I64(value), case)
            builder.position_at_end(case)
            yield value
            builder.branch(end)
        builder.position_at_end(end)

    def rows(self, first: Any, stride: Any, count: int) -> list[Any]:
        start = self.builder.gep(self.base, [self.builder.mul(first, I64(self.lanes))])
        step = self.builder.mul(stride, I64(self.lanes))
        return [self.builder.gep(start, [self.builder.mul(step, I64(i))]) for i in range(count)]

    def network(self, rows: list[Any], network: Network) -> None:
        if self.register.count == self.lanes:
            self._in_registers(rows, I64(0), list(network))
            return
        step = I64(self.register.count)
        with cgutils.for_range_slice(self.builder, I64(0), self.width, step) as (lane, _):
            self._in_registers(rows, lane, list(network))

    def _in_registers(self, rows: list[Any], lane: Any, pairs: list[tuple[int, int]]) -> None:
        last_use = {row: step for step, pair in enumerate(pairs) for row in pair}
        held: dict[int, Any] = {}
        for step, (i, j) in enumerate(pairs):  # load late and store early, to spare registers
            for row in (i, j):
                if row not in held:
                    held[row] = emit_load(self.builder, rows[row], lane, self.register)
            held[i], held[j] = self._exchange(held[i], held[j])
            for row in (i, j):
                if last_use[row] == step:
                    emit_store(self.builder, rows[row], lane, held[row])

    def _exchange(self, a: Any, b: Any) -> tuple[Any, Any]:
        builder, type_ = self.builder, self.register
        if type_.element == ir.DoubleType():
            return tuple(builder.select(builder.fcmp_ordered(sign, a, b), a, b) for sign in "<>")
        low = emit_call(builder, f"llvm.smin.{suffix(type_)}", type_, a, b)
        if VECTOR_BYTES < 64:
            return low, emit_call(builder, f"llvm.smax.{suffix(type_)}", type_, a, b)
        # a ^ b ^ low is the larger, in one instruction that more of the ports can run.
        ternary = f"llvm.x86.avx512.pternlog.{'d' if type_.element == I32 else 'q'}.512"
        return low, emit_call(builder, ternary, type_, a, b, low, I32(0x96))


def _out_of_line(keys: Any, arity: int, body: Callable[..., None]) -> tuple[Any, Any]:
    """Returns an intrinsic that calls the code of ``body``, which is emitted only once."""

    def define(module: Any, wide: bool, args: list[Any]) -> Any:
        type_ = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
        function = cgutils.get_or_insert_function(module, type_, f"{body.__name__}_{wide}")
        if function.is_declaration:
            function.linkage = "internal"
            function.attributes.add("noinline")
            function.attributes.add("optsize")  # no unrolling
            inner = ir.IRBuilder(function.append_basic_block())
            body(_Emitter(inner, wide, *function.args[:2]), *function.args[2:])
            inner.ret_void()
        return function

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        base, width, wide = cgutils.unpack_tuple(builder, args[0], 3)
        args = [base, width, *args[1:]]
        with builder.if_else(cgutils.is_true(builder, wide)) as branches:
            for is_wide, branch in zip((True, False), branches, strict=True):
                with branch:
                    builder.call(define(builder.module, is_wide, args), args)

    return types.none(keys, *[types.int64] * arity), emit


@intrinsic
def sort_leaf(_: Any, keys: Any, first: Any, count: Any) -> Any:
    """Sorts ``count`` adjacent rows."""

    def sort_leaf(emit: _Emitter, first: Any, count: Any) -> None:
        for k in emit.cases(count, range(2, LEAF + 1)):
            emit.network(emit.rows(first, I64(1), k), sort_network(k))

    return _out_of_line(keys, 2, sort_leaf)


@intrinsic
def merge_leaves(_: Any, keys: Any, first: Any, count: Any) -> Any:
    """Merges a sorted leaf with the ``count`` sorted rows after its gap.

    Batcher's merge takes the even rows, then the odd ones, and then compares neighbours. So no part
    holds more rows than a leaf.
    """

    def merge_leaves(emit: _Emitter, first: Any, count: Any) -> None:
        builder, two = emit.builder, I64(2)
        with cgutils.for_range(builder, two) as parity:
            low = builder.add(first, parity.index)
            rows = emit.rows(low, two, LEAF // 2)
            rows += emit.rows(builder.add(low, I64(LEAF + 1)), two, LEAF // 2)
            high = builder.udiv(builder.sub(builder.add(count, I64(1)), parity.index), two)
            for k in emit.cases(high, range(1, LEAF // 2 + 1)):
                emit.network(rows, merge_network(LEAF // 2, k))
        rows = emit.rows(first, I64(1), LEAF + 2)
        del rows[LEAF]
        emit.network(rows, ((i, i + 1) for i in range(1, LEAF, 2)))
        with cgutils.for_range_slice(builder, two, count, two) as (second, _):
            rows = emit.rows(builder.add(first, builder.add(second, I64(LEAF))), I64(1), 2)
            emit.network(rows, sort_network(2))

    return _out_of_line(keys, 2, merge_leaves)


@intrinsic
def clean_leaf(_: Any, keys: Any, first: Any) -> Any:
    """Sorts a full leaf that is bitonic."""

    def clean_leaf(emit: _Emitter, first: Any) -> None:
        emit.network(emit.rows(first, I64(1), LEAF), clean_network(LEAF))

    return _out_of_line(keys, 1, clean_leaf)


@intrinsic
def clean_columns(_: Any, keys: Any, first: Any, stride: Any, count: Any, repeats: Any) -> Any:
    """Sorts the bitonic column of ``count`` rows at ``first + i``, for each ``i < repeats``."""

    def clean_columns(emit: _Emitter, first: Any, stride: Any, count: Any, repeats: Any) -> None:
        for k in emit.cases(count, range(2, WAYS + 1)):
            with cgutils.for_range(emit.builder, repeats) as loop:
                rows = emit.rows(emit.builder.add(first, loop.index), stride, k)
                emit.network(rows, clean_network(k))

    return _out_of_line(keys, 4, clean_columns)


@intrinsic
def merge_columns(
    _: Any, keys: Any, low: Any, high: Any, stride: Any, total: Any, repeats: Any
) -> Any:
    """Merges the sorted column at ``low - i`` with that at ``high + i``, for each ``i < repeats``.

    The two have ``total`` rows. The length of the first is the largest power of two below
    ``total``.
    """

    def merge_columns(
        emit: _Emitter, low: Any, high: Any, stride: Any, total: Any, repeats: Any
    ) -> None:
        builder = emit.builder
        for k in emit.cases(total, range(2, WAYS + 1)):
            lower = 1 << (k - 1).bit_length() - 1
            with cgutils.for_range(builder, repeats) as loop:
                rows = emit.rows(builder.sub(low, loop.index), stride, lower)
                rows += emit.rows(builder.add(high, loop.index), stride, k - lower)
                emit.network(rows, merge_network(lower, k - lower))

    return _out_of_line(keys, 5, merge_columns)
