"""Sorts the rows of a buffer, each lane by itself, with sorting networks.

A row is one vector of float32 or float64, or, behind an int64 pointer, a vector of keys followed by
a vector of tie-breakers. Small networks run wholly in registers, and ``sort_rows`` builds a bitonic
merge sort out of them. Every comparator sends the smaller key to the earlier row, so rows past the
end would act as infinity and never move: their comparators are left out, and nothing is padded.
"""

from collections.abc import Iterator
from typing import Any

from numba import types
from numba.extending import intrinsic

from pyg_setpool.ops.native.jit import helper
from pyg_setpool.ops.native.simd import I64, NUM_REGISTERS, emit_load, emit_store, vector_of

Network = Iterator[tuple[int, int]]


def merge_network(size: int, start: int = 0, step: int = 1) -> Network:
    """Batcher's odd-even merge of two sorted halves."""
    if size == 2:
        yield start, start + step
        return
    yield from merge_network(size // 2, start, 2 * step)
    yield from merge_network(size // 2, start + step, 2 * step)
    yield from ((start + i * step, start + (i + 1) * step) for i in range(1, size - 1, 2))


def sort_network(size: int, start: int = 0) -> Network:
    if size > 1:
        yield from sort_network(size // 2, start)
        yield from sort_network(size // 2, start + size // 2)
        yield from merge_network(size, start)


def clean_network(size: int, start: int = 0) -> Network:
    """Sorts a bitonic sequence."""
    if size > 1:
        yield from ((i, i + size // 2) for i in range(start, start + size // 2))
        yield from clean_network(size // 2, start)
        yield from clean_network(size // 2, start + size // 2)


def _vectors_a_row(keys: Any) -> int:
    return 2 if keys.dtype == types.int64 else 1


def _capacities(keys: Any) -> tuple[int, int]:
    """The most rows in a sorting network, and in a merging or cleaning network."""
    return (8, 8) if _vectors_a_row(keys) == 2 else (NUM_REGISTERS, 16)


def _emit_comparator(builder: Any, a: list[Any], b: list[Any]) -> tuple[list[Any], list[Any]]:
    if len(a) == 1:
        # These two selects are x86's min and max. A NaN upsets the order but is never lost.
        keep = builder.fcmp_ordered("<", a[0], b[0])
    else:
        by_tie = builder.and_(
            builder.icmp_signed("==", a[0], b[0]), builder.icmp_signed("<", a[1], b[1])
        )
        keep = builder.or_(builder.icmp_signed("<", a[0], b[0]), by_tie)
    return (
        [builder.select(keep, u, v) for u, v in zip(a, b, strict=True)],
        [builder.select(keep, v, u) for u, v in zip(a, b, strict=True)],
    )


def _emit_network(
    builder: Any, base: Any, vector: Any, parts: int, rows: list[Any], network: Network
) -> None:
    offsets = [
        [
            builder.add(builder.mul(row, I64(parts * vector.count)), I64(part * vector.count))
            for part in range(parts)
        ]
        for row in rows
    ]
    comparators = [(i, j) for i, j in network if j < len(rows)]
    last_use = {row: step for step, pair in enumerate(comparators) for row in pair}
    held: dict[int, list[Any]] = {}
    for step, (i, j) in enumerate(comparators):  # load late and store early, to spare registers
        for row in (i, j):
            if row not in held:
                held[row] = [emit_load(builder, base, offset, vector) for offset in offsets[row]]
        held[i], held[j] = _emit_comparator(builder, held[i], held[j])
        for row in (i, j):
            if last_use[row] == step:
                for offset, value in zip(offsets[row], held[row], strict=True):
                    emit_store(builder, base, offset, value)


def _emit_by_count(builder: Any, count: Any, counts: range) -> Iterator[int]:
    """A switch: the code emitted while ``k`` is yielded runs when ``count`` is ``k``."""
    end = builder.append_basic_block()
    switch = builder.switch(count, end)
    for k in counts:
        case = builder.append_basic_block()
        switch.add_case(I64(k), case)
        builder.position_at_end(case)
        yield k
        builder.branch(end)
    builder.position_at_end(end)


@intrinsic
def _capacity(_: Any, keys: Any) -> Any:
    kind = types.UniTuple(types.int64, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, kind, [I64(k) for k in _capacities(keys)])

    return kind(keys), emit


@intrinsic
def _sort(_: Any, keys: Any, first: Any, count: Any) -> Any:
    """Sorts ``count`` rows from ``first`` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        base, first, count = args
        vector, size = context.get_value_type(vector_of(keys)), _capacities(keys)[0]
        base = builder.gep(base, [builder.mul(first, I64(_vectors_a_row(keys) * vector.count))])
        for k in _emit_by_count(builder, count, range(2, size + 1)):
            rows = [I64(i) for i in range(k)]
            _emit_network(builder, base, vector, _vectors_a_row(keys), rows, sort_network(size))

    return types.none(keys, types.int64, types.int64), emit


@intrinsic
def _merge(_: Any, keys: Any, low: Any, high: Any, stride: Any, count: Any) -> Any:
    """Merges half a network's rows from ``low`` on with ``count`` rows from ``high`` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        base, low, high, stride, count = args
        vector, size = context.get_value_type(vector_of(keys)), _capacities(keys)[1]
        steps = [builder.mul(stride, I64(i)) for i in range(size // 2)]
        rows = [builder.add(start, step) for start in (low, high) for step in steps]
        for k in _emit_by_count(builder, count, range(1, size // 2 + 1)):
            used = rows[: size // 2 + k]
            _emit_network(builder, base, vector, _vectors_a_row(keys), used, merge_network(size))

    return types.none(keys, *[types.int64] * 4), emit


@intrinsic
def _clean(_: Any, keys: Any, first: Any, stride: Any, count: Any) -> Any:
    """Sorts ``count`` rows from ``first`` on that form a bitonic sequence."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        base, first, stride, count = args
        vector, size = context.get_value_type(vector_of(keys)), _capacities(keys)[1]
        rows = [builder.add(first, builder.mul(stride, I64(i))) for i in range(size)]
        for k in _emit_by_count(builder, count, range(2, size + 1)):
            _emit_network(
                builder, base, vector, _vectors_a_row(keys), rows[:k], clean_network(size)
            )

    return types.none(keys, *[types.int64] * 3), emit


@helper
def sort_rows(keys: Any, n: int) -> None:
    leaf, ways = _capacity(keys)
    for start in range(0, n, leaf):
        _sort(keys, start, min(leaf, n - start))

        # Merge the blocks that this leaf completes, while they are still in the cache.
        stop, size = start + leaf, 2 * leaf
        while size // 2 < n and (stop & (size - 1) == 0 or stop >= n):
            first = start & -size
            end = min(first + size, n)
            middle, span = first + size // 2, size // ways
            size *= 2
            if middle >= end:
                continue

            # Each network takes evenly spaced rows of one half and their mirror images in the
            # other. That leaves bitonic blocks of `span` rows, each below the next.
            full, extra = divmod(end - middle, span)
            for i in range(span):
                _merge(keys, first + span - 1 - i, middle + i, span, full + (i < extra))
            while span > 1:
                stride = max(span // ways, 1)
                whole = span // stride
                for block in range(first, end, span):
                    full, extra = (whole, 0) if block + span <= end else divmod(end - block, stride)
                    for i in range(stride):
                        _clean(keys, block + i, stride, full + (i < extra))
                span = stride
