"""Sorts each channel of each set stably, by finding every value's rank.

``rank_runs`` sorts runs of ``RUN`` rows by counting. Each pass of ``merge_runs`` then joins
``WAYS`` runs, until a set is one run. A set's keys and their source rows move between a final and a
spare pair of buffers, and start in whichever makes them end in the final pair. There the keys
become values again.

The buffers are ``[channels, rows]``, so that neighbours in a run search neighbouring addresses.
"""

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.gpu.jit import kernel
from pyg_setpool.ops.gpu.tiles import find_tile, take_block
from pyg_setpool.ops.sort.gpu.keys import to_bits, to_keys

RUN_BITS, WAY_BITS = tl.constexpr(7), tl.constexpr(3)
RUN, WAYS = tl.constexpr(2**RUN_BITS.value), tl.constexpr(2**WAY_BITS.value)
_MOST_PASSES = tl.constexpr(8)  # for 2**31 rows


@kernel
def rank_runs(
    x: tensor,
    ptr: tensor,
    order: tensor,
    keys: tensor,
    rows: tensor,
    spare_keys: tensor,
    spare_rows: tensor,
    owner: tensor,
    num_rows: tensor,
    num_sets: tensor,
    channels: tensor,
    ordered: tensor,
    descending: tensor,
    ROWS: tl.constexpr,
    OTHERS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """A program ranks a tile within its run. ``order`` is read only if ``ordered``.

    Its axes are the tile's rows, some other rows of the run, and channels, which are the lanes.
    It also writes each row's set to ``owner``.
    """
    tile, channel = take_block(tl.program_id(0), channels, WIDTH)
    own, start, size, first = find_tile(ptr, num_sets, tile, ROWS)
    if first >= size:
        return
    begin, length = start + first // RUN * RUN, tl.minimum(size - first // RUN * RUN, RUN)
    channel, length = channel[None, None, :], length.to(tl.int32)
    place = (first % RUN).to(tl.int32) + tl.arange(0, ROWS)[:, None, None]
    real = (place < length) & (channel < channels)
    row = _source(order, ordered, begin + place, place < length)
    mine = to_keys(tl.load(x + row * channels + channel, real, 0), real, descending)

    rank = tl.zeros((ROWS, 1, WIDTH), tl.int32)
    for offset in range(0, length, OTHERS):
        there = offset + tl.arange(0, OTHERS)[None, :, None]
        exists = (there < length) & (channel < channels)
        at = _source(order, ordered, begin + there, there < length) * channels + channel
        other = to_keys(tl.load(x + at, exists, 0), exists, descending)
        before = tl.where(there < place, other <= mine, other < mine)
        rank += tl.sum(before.to(tl.int32), 1, keep_dims=True)

    passes = _count_passes(size, RUN_BITS)
    target = channel.to(tl.int64) * num_rows + begin + rank
    mine = tl.where(passes == 0, to_bits(mine, descending), mine)
    tl.store(tl.where(passes % 2 == 0, keys, spare_keys) + target, mine, real)
    tl.store(tl.where(passes % 2 == 0, rows, spare_rows) + target, row.to(tl.int32), real)
    if tl.min(channel) == 0:
        tl.store(owner + begin + place, own.to(tl.int32), place < length)


@kernel
def merge_runs(
    ptr: tensor,
    keys: tensor,
    rows: tensor,
    spare_keys: tensor,
    spare_rows: tensor,
    owner: tensor,
    num_rows: tensor,
    channels: tensor,
    run_bits: tensor,
    descending: tensor,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Each key finds its rank among the runs of ``2**run_bits`` beside its own by binary search.

    A program takes ``ROWS`` rows, whichever sets they belong to, in ``WIDTH`` channels in turn. As
    a second axis, Triton 3.6 would lay the channels along the lanes.
    """
    blocks = (channels + WIDTH - 1) // WIDTH
    at = (tl.program_id(0) // blocks).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    own = tl.load(owner + at, at < num_rows, 0)
    start = tl.load(ptr + own)
    size = tl.where(at < num_rows, tl.load(ptr + own + 1) - start, 0)
    run = tl.full((), 1, tl.int64) << run_bits
    if tl.max(size) <= run:
        return
    real, passes = size > run, _count_passes(size, run_bits)  # with this one
    place = (at - start) & (run * WAYS - 1)  # among the runs that are joined
    length = tl.where(real, tl.minimum(start + size - (at - place), run * WAYS), 0).to(tl.int32)
    ways, own_way = ((tl.max(length) - 1) >> run_bits) + 1, (place >> run_bits).to(tl.int32)

    first_channel = tl.program_id(0) % blocks * WIDTH
    for channel in range(first_channel, tl.minimum(first_channel + WIDTH, channels)):
        begin = channel * num_rows.to(tl.int64) + at - place
        source = tl.where(passes % 2 == 0, keys, spare_keys) + begin
        mine = tl.load(source + place, real, 0)
        rank = (place & (run - 1)).to(tl.int32)
        for way in range(ways):
            first = way * run.to(tl.int32)
            count = tl.where(way == own_way, 0, tl.minimum(length - first, run.to(tl.int32)))
            bound = tl.where(way < own_way, mine + 1, mine)  # equal keys of earlier runs come first
            rank += count_below(source + first, count, bound, run_bits)

        row = tl.load(tl.where(passes % 2 == 0, rows, spare_rows) + begin + place, real, 0)
        mine = tl.where(passes == 1, to_bits(mine, descending), mine)
        tl.store(tl.where(passes % 2 == 1, keys, spare_keys) + begin + rank, mine, real)
        tl.store(tl.where(passes % 2 == 1, rows, spare_rows) + begin + rank, row, real)


@triton.jit
def _source(order: tensor, ordered: tensor, at: tensor, real: tensor) -> tensor:
    """The rows of ``x`` that stand at the grouped places ``at``."""
    return tl.where(ordered != 0, tl.load(order + at, real & (ordered != 0), 0), at)


@triton.jit
def _count_passes(size: tensor, run_bits: tensor) -> tensor:
    """How many merges make one run of a set whose runs have ``2**run_bits`` rows."""
    last_run = (size - 1).to(tl.int32) >> run_bits
    passes = (last_run > 0).to(tl.int32)
    for _ in tl.static_range(1, _MOST_PASSES):
        last_run >>= WAY_BITS
        passes += (last_run > 0).to(tl.int32)
    return passes


@triton.jit
def count_below(run: tensor, count: tensor, bound: tensor, bits: tensor) -> tensor:
    """How many of the ``count <= 2**bits`` sorted keys at ``run`` are less than ``bound``."""
    found, step = tl.zeros(bound.shape, tl.int32), tl.full((), 1, tl.int32) << bits
    while step > 0:
        probe = found + step
        key = tl.load(run + (probe - 1), probe <= count, bound)
        found = tl.where(key < bound, probe, found)
        step >>= 1
    return found
