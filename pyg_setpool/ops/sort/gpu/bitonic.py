"""Bitonic networks on a flat block of keys.

Triton distributes a flat block round-robin: key ``i`` belongs to thread ``i % THREADS``. Keys whose
indices differ in a high bit are therefore compared within a thread, which is cheapest. If they
differ in one of the five lowest bits it takes a warp shuffle, and otherwise shared memory. Only the
cost depends on this layout, not the result.
"""

import triton
import triton.language as tl
from triton.language import tensor


@triton.jit
def locate(
    column_bits: tensor, DEPTH: tl.constexpr, THREADS: tl.constexpr
) -> tuple[tensor, tensor, tensor]:
    """Lays out ``2**column_bits`` columns in a block of ``DEPTH`` keys per thread.

    Neighbouring threads have neighbouring columns, and each thread has consecutive rows. Returns
    each key's column, its thread's first row in that column, and its offset from that row.
    """
    index = tl.arange(0, DEPTH * THREADS)
    thread, columns = index % THREADS, 1 << column_bits
    return thread & (columns - 1), (thread >> column_bits) * DEPTH, index // THREADS


@triton.jit
def sort_columns(
    keys: tensor, column_bits: tensor, DEPTH: tl.constexpr, THREADS: tl.constexpr
) -> tensor:
    """Sorts each column of a block that is laid out by ``locate``.

    ``tl.sort`` alone would need code for each length of column, and long ones compile slowly. So it
    only sorts each thread's keys, and each level of a loop merges those runs in pairs.
    """
    DEPTH_BITS: tl.constexpr = DEPTH.value.bit_length() - 1
    THREAD_BITS: tl.constexpr = THREADS.value.bit_length() - 1
    # A merge needs its second run in descending order, which is the ascending order of ~key.
    thread = tl.arange(0, DEPTH * THREADS) % THREADS
    keys ^= -((thread >> column_bits) & 1)
    keys = tl.sort(keys.reshape(DEPTH, THREADS).T).T.reshape(DEPTH * THREADS)
    for level in range(column_bits, THREAD_BITS):
        was_inverted, is_inverted = (thread >> level) & 1, (thread >> (level + 1)) & 1
        keys ^= -(was_inverted ^ is_inverted)
        for bit in tl.static_range(THREAD_BITS - 1, -1, -1):
            if (column_bits <= bit) & (bit <= level):
                keys = _exchange(keys, bit)
        for bit in tl.static_range(DEPTH_BITS - 1, -1, -1):
            keys = _exchange(keys, THREAD_BITS + bit)
    return keys


@triton.jit
def merge(keys: tensor, SIZE: tl.constexpr) -> tensor:
    """Sorts keys that first rise and then fall."""
    BITS: tl.constexpr = SIZE.value.bit_length() - 1
    for bit in tl.static_range(BITS - 1, -1, -1):
        keys = _exchange(keys, bit)
    return keys


@triton.jit
def _exchange(keys: tensor, BIT: tl.constexpr) -> tensor:
    """Compares and swaps each pair of keys whose indices differ only in ``BIT``."""
    pairs = keys.reshape(keys.numel >> (BIT + 1), 2, 1 << BIT)
    other = tl.sum(pairs, 1, keep_dims=True) - pairs  # which compiles to a move or a shuffle
    is_second = tl.arange(0, 2)[None, :, None] == 1
    return tl.where((pairs > other) != is_second, other, pairs).reshape(keys.shape)
