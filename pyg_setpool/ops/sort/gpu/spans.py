"""Divides variable-size sets evenly among programs, and combines the programs' results.

The rows are cut into tiles of ``2**tile_bits``, regardless of set boundaries. A program handles one
tile and a strip of 32 channels, one per lane. The rows of set ``s`` within tile ``t`` are a span,
with the number ``s + t``. These numbers are unique, and consecutive within a set.

One program adds up a set's spans. In a large batch, ``reduce_groups`` first adds up aligned groups
of ``2**group_bits`` spans, then groups of those groups, and so on, so that this program reads few
sums. A group's sum is stored in place of its first span.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.gpu.jit import kernel
from pyg_setpool.ops.gpu.tiles import split_program_id
from pyg_setpool.ops.sort.gpu.sorting import WARP


class Span(NamedTuple):
    """Ranks ``first`` to ``end`` of set ``set_id``, which has ``n`` rows from ``start``."""

    set_id: tensor  # int64, and the others int32
    start: tensor
    n: tensor
    first: tensor
    end: tensor


@triton.jit
def program_tile(
    num_rows: tensor, tile_bits: tensor, channels: tensor
) -> tuple[tensor, tensor, tensor, tensor]:
    """Returns this program's tile, its strip of channels, and the range of its rows."""
    tile, channel = split_program_id(tl.program_id(0), channels, WARP)
    pos = tile << tile_bits
    return tile.to(tl.int64), channel, pos, pos + tl.minimum(1 << tile_bits, num_rows - pos)


@triton.jit
def next_span(ptr: tensor, owner: tensor, pos: tensor, stop: tensor) -> tuple[Span, tensor]:
    """Returns the span at row ``pos`` of a tile that ends at ``stop``, and the row after it."""
    set_id = tl.load(owner + pos).to(tl.int64)
    start, end = tl.load(ptr + set_id).to(tl.int32), tl.load(ptr + set_id + 1).to(tl.int32)
    after = tl.minimum(end, stop)
    return Span(set_id, start, end - start, pos - start, after - start), after


@triton.jit
def row_offset(span: Span, rank: tensor, channels: tensor) -> tensor:
    """Returns the offset of a rank's row in ``[N, C]``."""
    return (span.start + rank).to(tl.int64) * channels


@triton.jit
def triangle_wave(exponent: tensor) -> tuple[tensor, tensor]:
    """Returns the power that ``scale_by_power`` uses, and its slope, which is never 0."""
    near = exponent - 4 * tl.floor(exponent * 0.25 + 0.5)
    signed = tl.where(near > 1, near - 2, tl.where(near < -1, near + 2, near))
    return tl.abs(signed), tl.where(signed < 0, -1, 1)


@kernel
def sum_spans(
    sums: tensor,
    ptr: tensor,
    offset: tensor,
    exponent: tensor,
    out: tensor,
    tile_bits: tensor,
    group_bits: tensor,
    top_bits: tensor,
    channels: tensor,
    has_offset: tensor,
    has_exponent: tensor,
) -> None:
    """Adds up ``sums`` ``[spans, C]`` to ``out`` ``[sets, C]``, and applies the offset and
    exponent.

    A program handles one set and strip. The largest groups have ``2**top_bits`` spans.
    """
    set_id, channel = split_program_id(tl.program_id(0), channels, WARP)
    n, first, end = _tile_range(ptr, set_id, tile_bits)
    mask, wide = channel < channels, tl.zeros((WARP,), tl.float64)  # a long float32 sum drifts
    tile, bits = first, top_bits * 0
    while tile < end:
        stop = _end_of_level(first, end, bits, group_bits, top_bits)
        for pos in tl.range(tile, stop, 1 << bits, loop_unroll_factor=8):
            wide += tl.load(sums + (set_id + pos) * channels + channel, mask, 0)
        tile, bits = stop, bits + group_bits
    total = wide.to(out.dtype.element_ty)
    if (has_offset == 1) & (n > 0):
        total = tl.load(offset + channel, mask, 0) - total
    if (has_exponent == 1) & (n > 0):
        power, _ = triangle_wave(tl.load(exponent + channel, mask, 0))
        total *= tl.exp2(tl.log2(n.to(total.dtype)) * power)
    tl.store(out + set_id.to(tl.int64) * channels + channel, total, mask)


@kernel
def scan_spans(
    sums: tensor,
    ptr: tensor,
    totals: tensor,
    tile_bits: tensor,
    group_bits: tensor,
    top_bits: tensor,
    channels: tensor,
) -> None:
    """Turns the float64 ``sums`` ``[spans, C]`` into exclusive prefix sums within each set.

    Writes each set's sum to ``totals`` ``[sets, C]``. ``broadcast_groups`` completes the scan
    within groups.
    """
    set_id, channel = split_program_id(tl.program_id(0), channels, WARP)
    _, first, end = _tile_range(ptr, set_id, tile_bits)
    mask, total = channel < channels, tl.zeros((WARP,), tl.float64)
    tile, bits = first, top_bits * 0
    while tile < end:
        stop = _end_of_level(first, end, bits, group_bits, top_bits)
        for pos in range(tile, stop, 1 << bits):
            cell = sums + (set_id + pos) * channels + channel
            term = tl.load(cell, mask, 0)
            tl.store(cell, total, mask)
            total += term
        tile, bits = stop, bits + group_bits
    tl.store(totals + set_id.to(tl.int64) * channels + channel, total, mask)


@kernel
def reduce_groups(
    sums: tensor,
    ptr: tensor,
    owner: tensor,
    tile_bits: tensor,
    group_bits: tensor,
    bits: tensor,
    channels: tensor,
) -> None:
    """Scans each group of sums that are ``2**bits`` apart.

    The first becomes the group's total, and each of the others the sum of those before it.
    """
    set_id, tile, end, channel = _program_group(ptr, owner, tile_bits, bits + group_bits, channels)
    mask, total = (channel < channels) & (tile < end), tl.zeros((WARP,), tl.float64)
    for pos in range(tile, end, 1 << bits):
        cell = sums + (set_id + pos) * channels + channel
        term = tl.load(cell, mask, 0)
        tl.store(cell, total.to(term.dtype), mask)
        total += term
    tl.store(sums + (set_id + tile) * channels + channel, total.to(sums.dtype.element_ty), mask)


@kernel
def broadcast_groups(
    sums: tensor,
    ptr: tensor,
    owner: tensor,
    tile_bits: tensor,
    group_bits: tensor,
    bits: tensor,
    channels: tensor,
) -> None:
    """Adds the first sum of each such group to the others."""
    set_id, tile, end, channel = _program_group(ptr, owner, tile_bits, bits + group_bits, channels)
    mask = (channel < channels) & (tile < end)
    before = tl.load(sums + (set_id + tile) * channels + channel, mask, 0)
    for pos in range(tile + (1 << bits), end, 1 << bits):
        cell = sums + (set_id + pos) * channels + channel
        tl.store(cell, tl.load(cell, mask, 0) + before, mask)


@triton.jit
def _program_group(
    ptr: tensor, owner: tensor, tile_bits: tensor, span_bits: tensor, channels: tensor
) -> tuple[tensor, tensor, tensor, tensor]:
    """Returns this program's set, the range of its group's tiles, and its strip of channels.

    Within ``2**span_bits`` aligned tiles, a group is the spans of the set that began before them.
    """
    group, channel = split_program_id(tl.program_id(0), channels, WARP)
    tile = group.to(tl.int64) << span_bits
    set_id = tl.load(owner + (tile << tile_bits)).to(tl.int64)
    _, first, end = _tile_range(ptr, set_id, tile_bits)
    end = tl.where(first < tile, tl.minimum(end, tile + (1 << span_bits)), tile)
    return set_id, tile, end, channel


@triton.jit
def _end_of_level(
    first: tensor, end: tensor, bits: tensor, group_bits: tensor, top_bits: tensor
) -> tensor:
    """Returns where a set's groups of ``2**bits`` spans end, and those of the next size begin."""
    boundary = ((first >> (bits + group_bits)) + 1) << (bits + group_bits)
    return tl.where(bits < top_bits, tl.minimum(boundary, end), end)


@triton.jit
def _tile_range(ptr: tensor, set_id: tensor, tile_bits: tensor) -> tuple[tensor, tensor, tensor]:
    """Returns a set's size, and the range of the tiles that hold its rows."""
    start, stop = tl.load(ptr + set_id), tl.load(ptr + set_id + 1)
    first, last = start >> tile_bits, (stop - 1) >> tile_bits
    return (stop - start).to(tl.int32), first, tl.where(start < stop, last + 1, first)
