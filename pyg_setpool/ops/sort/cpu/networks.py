"""Emits small sorting networks that run wholly in registers.

A row is one vector of float32 or float64, or, behind an int64 pointer, a vector of keys followed by
a vector of tie-breakers. There is a network for each count of rows, so nothing is padded.
"""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pyg_setpool.ops.native.simd import (
    I32,
    I64,
    NUM_REGISTERS,
    VECTOR_BYTES,
    emit_load,
    emit_store,
    vector_of,
)
from pyg_setpool.ops.sort.cpu.comparators import Network, clean_network, merge_network, sort_network


class _Emitter:
    """Writes networks over the rows behind one pointer."""

    def __init__(self, context: Any, builder: Any, keys: Any, base: Any) -> None:
        self.builder, self.base = builder, base
        self.vector = context.get_value_type(vector_of(keys))
        self.parts = 2 if keys.dtype == types.int64 else 1
        self.leaf, self.ways = _capacities(keys)

    def cases(self, selector: Any, values: Any) -> Iterator[int]:
        """A switch: the code emitted while a value is yielded runs when ``selector`` equals it."""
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
        size = I64(self.parts * self.vector.count)
        start = self.builder.gep(self.base, [self.builder.mul(first, size)])
        step = self.builder.mul(stride, size)
        return [self.builder.gep(start, [self.builder.mul(step, I64(i))]) for i in range(count)]

    def network(self, rows: list[Any], network: Network) -> None:
        offsets = [I64(part * self.vector.count) for part in range(self.parts)]
        pairs = list(network)
        last_use = {row: step for step, pair in enumerate(pairs) for row in pair}
        held: dict[int, list[Any]] = {}
        for step, (i, j) in enumerate(pairs):  # load late and store early, to spare registers
            for row in (i, j):
                if row not in held:
                    held[row] = [
                        emit_load(self.builder, rows[row], at, self.vector) for at in offsets
                    ]
            held[i], held[j] = self._exchange(held[i], held[j])
            for row in (i, j):
                if last_use[row] == step:
                    for at, value in zip(offsets, held[row], strict=True):
                        emit_store(self.builder, rows[row], at, value)

    def _exchange(self, a: list[Any], b: list[Any]) -> tuple[list[Any], list[Any]]:
        """The smaller row and the larger. A NaN upsets the order but is never lost."""
        builder = self.builder
        if self.parts == 2:
            tie = builder.and_(
                builder.icmp_signed("==", a[0], b[0]), builder.icmp_signed("<", a[1], b[1])
            )
            keep = builder.or_(builder.icmp_signed("<", a[0], b[0]), tie)
        elif VECTOR_BYTES == 64:
            return self._exchange_avx512(a[0], b[0])
        else:
            keep = builder.fcmp_ordered("<", a[0], b[0])  # a select on this is x86's min or max
        low = [builder.select(keep, u, v) for u, v in zip(a, b, strict=True)]
        return low, [builder.select(keep, v, u) for u, v in zip(a, b, strict=True)]

    def _exchange_avx512(self, a: Any, b: Any) -> tuple[list[Any], list[Any]]:
        """``a ^ b ^ min`` is the max, in one instruction that more ports can run.

        The min is named, since LLVM turns a select next to integer code into a compare and a blend.
        """
        builder, bits = self.builder, ir.VectorType(I64, 8)

        def call(name: str, *args: Any) -> Any:
            kind = ir.FunctionType(args[0].type, [arg.type for arg in args])
            name = f"llvm.x86.avx512.{name}.512"
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

        low = call("min.ps" if self.vector.count == 16 else "min.pd", a, b, I32(4))  # 4: no flags
        high = call("pternlog.q", *(builder.bitcast(v, bits) for v in (a, b, low)), I32(0x96))
        return [low], [builder.bitcast(high, self.vector)]


def _capacities(keys: Any) -> tuple[int, int]:
    return (8, 8) if keys.dtype == types.int64 else (NUM_REGISTERS, 16)


def _out_of_line(keys: Any, arity: int, body: Callable[..., None]) -> tuple[Any, Any]:
    """An intrinsic that calls ``body``'s code, which is emitted once however often it is used."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
        function = cgutils.get_or_insert_function(
            builder.module, kind, f"{body.__name__}_{keys.dtype}"
        )
        if function.is_declaration:
            function.linkage = "internal"
            function.attributes.add("noinline")
            inner = ir.IRBuilder(function.append_basic_block())
            body(_Emitter(context, inner, keys, function.args[0]), *function.args[1:])
            inner.ret_void()
        builder.call(function, args)

    return types.none(keys, *[types.int64] * arity), emit


@intrinsic
def capacities(_: Any, keys: Any) -> Any:
    """The most rows in a network on adjacent rows (a leaf), and in one on rows far apart."""
    kind = types.UniTuple(types.int64, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, kind, [I64(k) for k in _capacities(keys)])

    return kind(keys), emit


@intrinsic
def sort_leaf(_: Any, keys: Any, first: Any, count: Any) -> Any:
    """Sorts ``count`` adjacent rows."""

    def sort_leaf(emit: _Emitter, first: Any, count: Any) -> None:
        for k in emit.cases(count, range(2, emit.leaf + 1)):
            emit.network(emit.rows(first, I64(1), k), sort_network(k))

    return _out_of_line(keys, 2, sort_leaf)


@intrinsic
def clean_leaf(_: Any, keys: Any, first: Any) -> Any:
    """Sorts a full leaf that is bitonic."""

    def clean_leaf(emit: _Emitter, first: Any) -> None:
        emit.network(emit.rows(first, I64(1), emit.leaf), clean_network(emit.leaf))

    return _out_of_line(keys, 1, clean_leaf)


@intrinsic
def clean_columns(_: Any, keys: Any, first: Any, stride: Any, count: Any, repeats: Any) -> Any:
    """Sorts the bitonic column of ``count`` rows at ``first + i``, for each ``i < repeats``."""

    def clean_columns(emit: _Emitter, first: Any, stride: Any, count: Any, repeats: Any) -> None:
        for k in emit.cases(count, range(2, emit.ways + 1)):
            with cgutils.for_range(emit.builder, repeats) as loop:
                rows = emit.rows(emit.builder.add(first, loop.index), stride, k)
                emit.network(rows, clean_network(k))

    return _out_of_line(keys, 4, clean_columns)


@intrinsic
def merge_columns(
    _: Any, keys: Any, low: Any, high: Any, stride: Any, half: Any, count: Any, repeats: Any
) -> Any:
    """Merges the sorted column of ``half`` rows at ``low - i`` with that of ``count`` rows at
    ``high + i``, for each ``i < repeats``. ``half`` is a power of two, at least ``count``."""

    def merge_columns(
        emit: _Emitter, low: Any, high: Any, stride: Any, half: Any, count: Any, repeats: Any
    ) -> None:
        builder = emit.builder
        for total in emit.cases(builder.add(half, count), range(2, emit.ways + 1)):
            lower = 1 << (total - 1).bit_length() - 1  # the one half that gives this total
            with cgutils.for_range(builder, repeats) as loop:
                rows = emit.rows(builder.sub(low, loop.index), stride, lower)
                rows += emit.rows(builder.add(high, loop.index), stride, total - lower)
                emit.network(rows, merge_network(lower, total - lower))

    return _out_of_line(keys, 6, merge_columns)
