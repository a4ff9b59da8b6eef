"""Numba kernels for the adaptive bins of ``../rounding.py``.

They take floats as integers with the same bits, and work on the channels from ``first`` up to
``last``. A key is a rounded magnitude with its sign, so keys sort as their floats do. Each channel
lists its keys, and finds them through a hash table of their positions. That spares sorting the set.
"""

from typing import Any

import numpy as np

from pyg_setpool.ops.cpu.jit import helper, kernel
from pyg_setpool.ops.cpu.simd import pointer, prefetch

BLOCK = 64  # channels at a time, so that their tables stay in the cache
PREFETCH_ROWS = 8
FREE = -1  # in a free slot. As a position, it reads a spare last key, which is infinity's


@helper
def _format(z: Any) -> tuple[int, int]:
    """Returns the number of magnitude bits and of mantissa bits, as compile-time constants."""
    return (31, 23) if np.iinfo(z.dtype).bits == 32 else (63, 52)


@helper
def _infinity(z: Any) -> int:
    """Returns the key of infinity."""
    magnitude_bits, mantissa_bits = _format(z)
    return ((1 << (magnitude_bits - mantissa_bits)) - 1) << mantissa_bits


@helper
def _as_key(z: Any, bits: int) -> int:
    """Returns the key of a float without rounding it, or infinity's if it is not finite."""
    magnitude = bits & np.iinfo(z.dtype).max
    return _infinity(z) if magnitude >= _infinity(z) else -magnitude if bits < 0 else magnitude


@helper
def _round(z: Any, key: int, relative: int, absolute: int) -> int:
    (magnitude_bits, mantissa_bits), magnitude = _format(z), abs(key)
    lost = max(absolute - (magnitude >> mantissa_bits), 0)
    lost = min(magnitude_bits if lost > mantissa_bits else lost, relative)
    magnitude = magnitude >> lost << lost if magnitude < _infinity(z) else magnitude
    return -magnitude if key < 0 else magnitude


@helper
def _new_tables(channels: int, num_bins: int) -> Any:
    """Returns hash tables so sparse that a key is nearly always in its first slot."""
    return np.empty((min(BLOCK, channels), 8 * num_bins), np.int32)


@helper
def _hash(key: int, size: int) -> Any:
    mixed = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    return np.int64(mixed * np.uint64(size) >> np.uint64(32))


@helper
def _slot(tables: Any, keys: Any, c: int, key: int) -> int:
    """Returns the slot of ``key`` in table ``c``, or the free one where it belongs."""
    slot = _hash(key, tables.shape[1])
    while tables[c, slot] != FREE and keys[c, tables[c, slot]] != key:
        slot = slot + 1 if slot + 1 < tables.shape[1] else 0
    return slot


@helper
def _fill(tables: Any, keys: Any, c: int, count: int) -> None:
    tables[c] = FREE
    for k in range(count):
        tables[c, _slot(tables, keys, c, keys[c, k])] = k


@helper
def _load_block(values: Any, tables: Any, keys: Any, count: Any) -> None:
    """Lists the finite ``values`` ``[channels, bins]`` as keys, and fills the tables with them."""
    for c in range(len(values)):
        count[c] = 0
        for bits in values[c]:
            keys[c, count[c]] = _as_key(values, bits)
            count[c] += keys[c, count[c]] != _infinity(values)
        keys[c, count[c] :] = _infinity(values)
        _fill(tables, keys, c, count[c])


@helper
def _hash_row(row: Any, stride: int, levels: Any, size: int, keys: Any, slots: Any) -> None:
    """Writes the row's rounded keys, and the first slot to look in for each."""
    for c in range(0, len(row), 64 // row.itemsize):
        prefetch(pointer(row), PREFETCH_ROWS * stride + c)
    for c in range(len(row)):
        keys[c] = _round(row, _as_key(row, row[c]), levels[0, c], levels[1, c])
        slots[c] = _hash(keys[c], size)


@helper
def _refit(keys: Any, levels: Any, num_bins: int) -> int:
    """Raises ``levels`` as far as ``keys`` need, and returns how many different ones remain.

    Those are then sorted at the start of ``keys``.
    """
    keys.sort()
    (magnitude_bits, mantissa_bits), most = _format(keys), (num_bins + 1) // 2
    if len(keys) > most:
        pairs = np.zeros((2, (1 << (magnitude_bits - mantissa_bits)) + mantissa_bits + 1), np.int64)
        for i in range(1, len(keys)):
            a, b = abs(int(keys[i - 1])), abs(int(keys[i]))
            differing = a ^ b if (keys[i - 1] < 0) == (keys[i] < 0) else a | b
            bits = (int(np.float32(differing & ~(differing >> 1)).view(np.int32)) >> 23) - 126
            if bits > 0:
                pairs[0, bits] += 1
                pairs[1, (max(a, b) >> mantissa_bits) + min(bits, mantissa_bits + 1)] += 1
        for way in range(2):
            level, apart = pairs.shape[1] - 1, 0
            while level > levels[way] and apart + pairs[way, level] < most:
                level, apart = level - 1, apart + pairs[way, level]
            levels[way] = level
    count = 0
    for i in range(len(keys)):
        key = _round(keys, keys[i], levels[0], levels[1])
        if count == 0 or key != keys[count - 1]:
            keys[count] = key
            count += 1
    return count


@kernel
def fit_bins(z: Any, ptr: Any, start: Any, values: Any, levels: Any, first: int, last: int) -> None:
    """Computes ``rounding.fit_bins`` for the bins ``start``. It raises ``levels`` in place."""
    num_bins, tables = values.shape[2], _new_tables(last - first, values.shape[2])
    capacity = 2 * num_bins  # so that sorting the keys is rare
    keys, count = np.empty((len(tables), capacity + 1), z.dtype), np.empty(BLOCK, np.int64)
    row_keys, slots = np.empty(BLOCK, z.dtype), np.empty(BLOCK, np.uint32)
    for s in range(len(ptr) - 1):
        for a in range(first, last, BLOCK):
            width = min(BLOCK, last - a)
            _load_block(start[s, a : a + width], tables, keys, count)
            block_levels = levels[s, a : a + width].T.copy()  # contiguous, for vector loads
            for i in range(ptr[s], ptr[s + 1]):
                _hash_row(
                    z[i, a : a + width], z.shape[1], block_levels, tables.shape[1], row_keys, slots
                )
                for c in range(width):
                    key = row_keys[c]
                    if keys[c, tables[c, slots[c]]] == key or key == _infinity(z):
                        continue
                    slot = _slot(tables, keys, c, key)
                    if tables[c, slot] == FREE:
                        tables[c, slot], keys[c, count[c]] = count[c], key
                        count[c] += 1
                    if count[c] == capacity:
                        count[c] = _refit(keys[c, :capacity], levels[s, a + c], num_bins)
                        block_levels[0, c], block_levels[1, c] = levels[s, a + c]
                        _fill(tables, keys, c, count[c])
            for c in range(width):
                used = _refit(keys[c, : count[c]], levels[s, a + c], num_bins)
                values[s, a + c, used:] = _infinity(z)
                for k in range(used):
                    key = keys[c, k]
                    values[s, a + c, k] = -key + np.iinfo(z.dtype).min if key < 0 else key


@kernel
def find_bins(
    z: Any,
    float_z: Any,
    ptr: Any,
    values: Any,
    float_values: Any,
    levels: Any,
    bins: Any,
    first: int,
    last: int,
) -> None:
    """Computes ``rounding.find_bins``."""
    num_bins, tables = values.shape[2], _new_tables(last - first, values.shape[2])
    keys, count = np.empty((len(tables), num_bins + 1), z.dtype), np.empty(BLOCK, np.int64)
    row_keys, slots = np.empty(BLOCK, z.dtype), np.empty(BLOCK, np.uint32)
    for s in range(len(ptr) - 1):
        for a in range(first, last, BLOCK):
            width = min(BLOCK, last - a)
            _load_block(values[s, a : a + width], tables, keys, count)
            block_levels = levels[s, a : a + width].T.copy()
            for i in range(ptr[s], ptr[s + 1]):
                _hash_row(
                    z[i, a : a + width], z.shape[1], block_levels, tables.shape[1], row_keys, slots
                )
                out = bins[i, a : a + width]
                for c in range(width):
                    key, k = row_keys[c], tables[c, slots[c]]
                    if keys[c, k] != key:
                        k = tables[c, _slot(tables, keys, c, key)]
                    if k == FREE:
                        k = min(np.searchsorted(keys[c, : count[c]], key), num_bins - 1)
                        value, line = float_z[i, a + c], float_values[s, a + c]
                        if k > 0 and key < keys[c, k] and value - line[k - 1] < line[k] - value:
                            k -= 1
                    out[c] = k
