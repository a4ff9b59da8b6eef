"""Sort keys that carry their origin, so that a network sorts stably and tells where values were.

A value's origin is ``row * lanes + lane``. A vector of values becomes two vectors of keys:

- float32: the value's bits become the upper half of a float64, which then compares as the value
  does, and its origin the lower half. Every SIMD instruction set has a float64 min and max; few
  have them for int64. The two vectors go to two buffers, ``gap`` rows apart, sorted in turn.
- float64: an int64 of the same order as the value, and the origin, side by side in one buffer.

As in ``torch.sort``, -0.0 equals 0.0 and every NaN is the largest value.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pyg_setpool.ops.native.simd import I32, I64, emit_load, emit_store, splat, vector_of

_NORMAL = 1 << 20  # added to the upper half, keeps a key from being subnormal and flushed to zero


class _Layout:
    """What writing and reading the keys in one row of a buffer have in common."""

    def __init__(self, builder: Any, keys: Any, gap: Any, at: Any, descending: Any) -> None:
        self.builder, self.packed = builder, keys.dtype == types.float64
        self.width, self.count = _values_of(keys).dtype.bitwidth, _values_of(keys).count
        self.bits = ir.VectorType(ir.IntType(self.width), self.count)
        if self.packed:
            rows = at, builder.add(at, gap)
        else:
            rows = builder.add(at, at), builder.add(builder.add(at, at), I64(1))
        self.offsets = [builder.mul(row, I64(vector_of(keys).count)) for row in rows]
        flag = builder.zext(descending, self.bits.element)
        self.negate = splat(builder, builder.shl(flag, flag.type(self.width - 1)), self.count)

    def constant(self, value: int) -> Any:
        return self.bits([value] * self.count)

    def signs(self, bits: Any) -> Any:
        """All ones where negative. There larger bits mean a smaller float."""
        return self.builder.ashr(bits, self.constant(self.width - 1))

    def flip_magnitude(self, bits: Any) -> Any:
        """Maps a float's bits to an integer of the same order, and back."""
        return self.builder.xor(bits, self.builder.lshr(self.signs(bits), self.constant(1)))

    def shuffle(self, a: Any, b: Any, *picks: int) -> Any:
        """Picks four of the eight lanes of ``a`` and ``b`` in each 128 bits: one instruction."""
        lanes = [g + p % 4 + p // 4 * self.count for g in range(0, self.count, 4) for p in picks]
        return self.builder.shuffle_vector(a, b, ir.VectorType(I32, self.count)(lanes))


def _values_of(keys: Any) -> Any:
    return vector_of(
        types.CPointer(types.float32 if keys.dtype == types.float64 else types.float64)
    )


@intrinsic
def as_keys(_: Any, values: Any) -> Any:
    """A pointer to values, retyped for their keys."""
    keys = types.CPointer(types.float64 if values.dtype == types.float32 else types.int64)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(keys))

    return keys(values), emit


@intrinsic
def store_keys(_: Any, keys: Any, gap: Any, at: Any, descending: Any, row: Any, value: Any) -> Any:
    """Writes the keys of a set's ``row``, which holds ``value``, to the buffer's row ``at``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        layout, row, value = _Layout(builder, keys, *args[1:4]), args[4], args[5]
        value = builder.fadd(value, value.type(None))
        is_nan = builder.fcmp_unordered("uno", value, value)
        value = builder.select(is_nan, value.type([math.nan] * layout.count), value)
        bits = builder.xor(builder.bitcast(value, layout.bits), layout.negate)
        first = builder.trunc(builder.mul(row, I64(layout.count)), layout.bits.element)
        origin = builder.add(
            splat(builder, first, layout.count), layout.bits(list(range(layout.count)))
        )
        if layout.packed:
            low, high = (
                builder.xor(origin, layout.signs(bits)),
                builder.add(bits, layout.constant(_NORMAL)),
            )
            vectors = layout.shuffle(low, high, 0, 4, 1, 5), layout.shuffle(low, high, 2, 6, 3, 7)
        else:
            vectors = layout.flip_magnitude(bits), origin
        for offset, vector in zip(layout.offsets, vectors, strict=True):
            emit_store(builder, args[0], offset, vector)

    return types.none(keys, types.int64, types.int64, types.boolean, types.int64, value), emit


@intrinsic
def load_keys(_: Any, keys: Any, gap: Any, at: Any, descending: Any, origins: Any) -> Any:
    """Returns the values in the buffer's row ``at``, and writes their origins to ``origins``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        layout = _Layout(builder, keys, *args[1:4])
        a, b = (emit_load(builder, args[0], offset, layout.bits) for offset in layout.offsets)
        if layout.packed:
            bits = builder.sub(layout.shuffle(a, b, 1, 3, 5, 7), layout.constant(_NORMAL))
            origin = builder.xor(layout.shuffle(a, b, 0, 2, 4, 6), layout.signs(bits))
        else:
            bits, origin = (
                layout.flip_magnitude(a),
                builder.trunc(b, ir.VectorType(I32, layout.count)),
            )
        emit_store(builder, args[4], I64(0), origin)
        value = builder.xor(bits, layout.negate)
        return builder.bitcast(value, context.get_value_type(signature.return_type))

    return _values_of(keys)(keys, types.int64, types.int64, types.boolean, origins), emit
