"""Sorts each channel of each set of a float32 ``x`` ``[N, C]``.

The results are the bits of the sorted ``values``, and the ``rows`` of ``x`` that they came from.
Both are int32 ``[N, C]``, set after set. The host does not know the sets' sizes, so it launches
every kernel that a set of ``N`` rows would need. A program returns if its set has another size:

- ``sort_small`` sorts a set of up to ``SMALL`` rows in one warp.
- ``sort_large`` sorts a set of up to ``RUN`` rows, and cuts a longer one into sorted runs.
- Each launch of ``merge_runs`` merges those runs in pairs.

Until its last merge, a set is stored as ``[C, n]``, with codes in place of values. Merges alternate
between the results and a spare pair of buffers, such that the last one writes to the results.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.gpu.jit import kernel
from pyg_setpool.ops.sort.gpu import bitonic
from pyg_setpool.ops.sort.gpu.keys import PADDING, decode, encode, pack, unpack

WARP = tl.constexpr(32)  # threads, and so the channels of a strip
WARP_BITS = tl.constexpr(5)
DEPTH = tl.constexpr(16)  # keys per thread
LARGE_THREADS = tl.constexpr(256)
TINY, SMALL, RUN = tl.constexpr(8), tl.constexpr(128), tl.constexpr(DEPTH * LARGE_THREADS)
MERGED = tl.constexpr(DEPTH * WARP)  # keys in a block of merge_runs
MERGE_CHANNELS = tl.constexpr(8)
# The last two kernels have a program every so many rows, so a set of n rows has at least
# n // spacing of them. That is enough to sort it if n > SMALL, and to merge it if n > RUN.
SORT_SPACING = tl.constexpr(SMALL // 2)
MERGE_SPACING = tl.constexpr(MERGED * RUN // (MERGED + RUN))


class Block(NamedTuple):
    """``length`` rows from ``start``, in ``2**channel_bits`` channels from ``channel``."""

    start: tensor
    length: tensor
    channel: tensor
    channel_bits: tensor
    channels: tensor  # of x


@kernel
def find_owners(
    ptr: tensor, owner: tensor, num_rows: tensor, num_sets: tensor, ROWS: tl.constexpr
) -> None:
    """Writes the set of each row, found by binary search."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    found, count = tl.zeros((ROWS,), tl.int32), num_sets
    while count > 1:
        probe = found + count // 2
        found = tl.where(tl.load(ptr + probe, row < num_rows, 0) <= row, probe, found)
        count -= count // 2
    tl.store(owner + row, found, row < num_rows)


@kernel
def sort_small(
    x: tensor,
    ptr: tensor,
    order: tensor,
    values: tensor,
    rows: tensor,
    channels: tensor,
    ordered: tensor,
    sign: tensor,
) -> None:
    """Sorts one set and strip per program. The longer the set, the fewer channels per block."""
    strips = tl.cdiv(channels, WARP)
    set_id, channel = tl.program_id(0) // strips, tl.program_id(0) % strips * WARP
    start = tl.load(ptr + set_id)
    n = (tl.load(ptr + set_id + 1) - start).to(tl.int32)
    if (n == 0) | (n > SMALL):
        return
    if n <= TINY:
        few = Block(start, n, channel, tl.full((), WARP_BITS, tl.int32), channels)
        few_keys = _sort_block(x, order, ordered, sign, few, TINY, WARP)
        _store_block(values, rows, few_keys, sign, few, TINY, WARP)
    else:
        channel_bits = WARP_BITS - _count_halvings(n, DEPTH)
        for first in range(channel, tl.minimum(channel + WARP, channels), 1 << channel_bits):
            block = Block(start, n, first, channel_bits, channels)
            keys = _sort_block(x, order, ordered, sign, block, DEPTH, WARP)
            _store_block(values, rows, keys, sign, block, DEPTH, WARP)


@kernel
def sort_large(
    x: tensor,
    ptr: tensor,
    order: tensor,
    owner: tensor,
    values: tensor,
    rows: tensor,
    spare_values: tensor,
    spare_rows: tensor,
    channels: tensor,
    ordered: tensor,
    sign: tensor,
) -> None:
    """Sorts one run per program, in as many channels of a strip as make ``RUN`` keys."""
    strips = tl.cdiv(channels, WARP)
    start, n, job = _program_job(ptr, owner, tl.program_id(0) // strips, SORT_SPACING)
    if n <= SMALL:
        return
    # A set's jobs go through the strip's channels in its first run, then in its second, and so on.
    channel_bits = WARP_BITS - _count_halvings(tl.minimum(n, RUN), RUN // WARP)
    run = (job << channel_bits) // WARP
    channel = tl.program_id(0) % strips * WARP + (job << channel_bits) % WARP
    if (run > (n - 1) // RUN) | (channel >= channels):
        return
    length = tl.minimum(n - run * RUN, RUN)
    block = Block(start + run * RUN, length, channel, channel_bits, channels)
    keys = _sort_block(x, order, ordered, sign, block, DEPTH, LARGE_THREADS)
    if n <= RUN:
        _store_block(values, rows, keys, sign, block, DEPTH, LARGE_THREADS)
    else:
        # The block is one channel. Transposed into sorted order, its stores are coalesced.
        code, row = unpack(keys.reshape(DEPTH, LARGE_THREADS).T.reshape(RUN))
        position = tl.arange(0, RUN)
        cell = start * channels + channel.to(tl.int64) * n + run * RUN + position
        to_spare = _count_halvings(n, RUN) % 2 == 1
        tl.store(tl.where(to_spare, spare_values, values) + cell, code, position < length)
        tl.store(tl.where(to_spare, spare_rows, rows) + cell, row, position < length)


@kernel
def merge_runs(
    ptr: tensor,
    owner: tensor,
    values: tensor,
    rows: tensor,
    spare_values: tensor,
    spare_rows: tensor,
    channels: tensor,
    run: tensor,
    sign: tensor,
) -> None:
    """Merges pairs of sorted runs of ``run`` rows.

    A program writes ``MERGED`` consecutive keys in each of ``MERGE_CHANNELS`` channels.
    """
    groups = tl.cdiv(channels, MERGE_CHANNELS)
    start, n, job = _program_job(ptr, owner, tl.program_id(0) // groups, MERGE_SPACING)
    if (n <= run) | (job > (n - 1) // MERGED):
        return
    merges = _count_halvings(n, run)  # the merges that remain, including this one
    old_values, old_rows, new_values, new_rows = values, rows, spare_values, spare_rows
    if merges % 2 == 1:
        old_values, old_rows, new_values, new_rows = spare_values, spare_rows, values, rows
    first, position = job * MERGED, tl.arange(0, MERGED)
    count = tl.minimum(MERGED, n - first)
    lowest = tl.program_id(0) % groups * MERGE_CHANNELS
    for channel in range(lowest, tl.minimum(lowest + MERGE_CHANNELS, channels)):
        line = start * channels + channel * n.to(tl.int64)
        code, row = unpack(_merge_block(old_values + line, old_rows + line, n, run, first, count))
        cell, stride = line + first, 1
        if merges == 1:
            code, cell, stride = decode(code, sign), (start + first) * channels + channel, channels
        tl.store(new_values + cell + position.to(tl.int64) * stride, code, position < count)
        tl.store(new_rows + cell + position.to(tl.int64) * stride, row, position < count)


@triton.jit
def _merge_block(
    codes: tensor, rows: tensor, n: tensor, run: tensor, first: tensor, count: tensor
) -> tensor:
    """Returns the ``count`` keys from position ``first`` of one channel's merged runs."""
    # The two runs are the positions from left to right, and from right to end.
    left = first // run // 2 * 2 * run
    right = left + tl.minimum(run, n - left)
    end = right + tl.minimum(run, n - right)
    left_first = _split(codes, left, right, end, first - left)
    left_count = _split(codes, left, right, end, first + count - left) - left_first
    right_first = right + (first - left_first)

    # The block holds the keys of the left run, then padding, then those of the right in reverse.
    position = tl.arange(0, MERGED)
    back = MERGED - 1 - position
    pos = tl.where(position < left_count, left_first + position, right_first + back)
    mask = (position < left_count) | (back < count - left_count)
    keys = pack(tl.load(codes + pos, mask, PADDING), tl.load(rows + pos, mask, 0))
    return bitonic.merge(keys, MERGED)


@triton.jit
def _sort_block(
    x: tensor,
    order: tensor,
    ordered: tensor,
    sign: tensor,
    block: Block,
    DEPTH: tl.constexpr,
    THREADS: tl.constexpr,
) -> tensor:
    """Loads a block and returns its sorted keys. ``order`` is read only if ``ordered``."""
    start, length, channel, channel_bits, channels = block
    column, first, depth = bitonic.locate(channel_bits, DEPTH, THREADS)
    mask = depth < tl.where(channel + column < channels, length - first, 0)
    row = start.to(tl.int32) + first + depth
    if ordered:
        row = tl.load(order + start + first + depth, mask, 0).to(tl.int32)
    value = tl.load(x + (channel + column) + row.to(tl.int64) * channels, mask)
    keys = pack(tl.where(mask, encode(value, sign), PADDING), row)
    return bitonic.sort_columns(keys, channel_bits, DEPTH, THREADS)


@triton.jit
def _store_block(
    values: tensor,
    rows: tensor,
    keys: tensor,
    sign: tensor,
    block: Block,
    DEPTH: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    start, length, channel, channel_bits, channels = block
    column, first, depth = bitonic.locate(channel_bits, DEPTH, THREADS)
    mask = depth < tl.where(channel + column < channels, length - first, 0)
    top, below = (start + first) * channels + (channel + column), depth.to(tl.int64) * channels
    code, row = unpack(keys)
    tl.store(values + top + below, decode(code, sign), mask)
    tl.store(rows + top + below, row, mask)


@triton.jit
def _program_job(
    ptr: tensor, owner: tensor, program: tensor, SPACING: tl.constexpr
) -> tuple[tensor, tensor, tensor]:
    """Returns the start and size of this program's set, and the program's number within it."""
    set_id = tl.load(owner + program * SPACING)
    start = tl.load(ptr + set_id)
    n = (tl.load(ptr + set_id + 1) - start).to(tl.int32)
    return start, n, (program * SPACING - start.to(tl.int32)) // SPACING


@triton.jit
def _count_halvings(n: tensor, size: tensor) -> tensor:
    """Returns how often ``n`` must be halved to be at most ``size``."""
    count = 0
    while n > size:
        n, count = n - n // 2, count + 1
    return count


@triton.jit
def _split(codes: tensor, left: tensor, right: tensor, end: tensor, count: tensor) -> tensor:
    """Returns where the ``count`` smallest keys of two runs end in the left run, which wins ties.

    This is the binary search of the merge path algorithm.
    """
    low, high = tl.maximum(count - (end - right), 0), tl.minimum(count, right - left)
    while low < high:
        middle = low + (high - low) // 2
        taken = tl.load(codes + (left + middle)) <= tl.load(codes + (right + (count - 1 - middle)))
        low, high = tl.where(taken, middle + 1, low), tl.where(taken, high, middle)
    return left + low
