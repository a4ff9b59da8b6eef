"""Shares ragged sets out among programs evenly, and joins the programs' results.

The rows are cut into parts of ``2**part_bits``, whichever sets they belong to. A program takes a
part and a strip of channels, which are its lanes. The rows of set ``s`` within part ``p`` are a
piece, with the number ``s + p``. No two pieces have the same, and those of a set are consecutive.

One program adds up a set's pieces. In a large batch, ``fold_groups`` first adds up aligned groups
of ``2**group_bits`` pieces, then groups of those groups, and so on, so that this program reads few.
A group's sum takes the place of its first piece.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.gpu.jit import kernel
from pyg_setpool.ops.gpu.tiles import take_block
from pyg_setpool.ops.sort.gpu.sorting import WARP


class Piece(NamedTuple):
    """The ranks from ``first`` to ``end`` of set ``own``, which has ``n`` rows from ``start``."""

    own: tensor  # int64, and the others int32
    start: tensor
    n: tensor
    first: tensor
    end: tensor


@triton.jit
def take_part(
    num_rows: tensor, part_bits: tensor, channels: tensor
) -> tuple[tensor, tensor, tensor, tensor]:
    """The program's part, its strip of channels, and the range of its rows."""
    part, channel = take_block(tl.program_id(0), channels, WARP)
    at = part << part_bits
    return part.to(tl.int64), channel, at, at + tl.minimum(1 << part_bits, num_rows - at)


@triton.jit
def next_piece(ptr: tensor, owner: tensor, at: tensor, stop: tensor) -> tuple[Piece, tensor]:
    """The piece that starts at row ``at`` of a part that ends at ``stop``, and the row after it."""
    own = tl.load(owner + at).to(tl.int64)
    start, end = tl.load(ptr + own).to(tl.int32), tl.load(ptr + own + 1).to(tl.int32)
    after = tl.minimum(end, stop)
    return Piece(own, start, end - start, at - start, after - start), after


@triton.jit
def cell_of(piece: Piece, rank: tensor, channels: tensor) -> tensor:
    """Where a rank's row starts in ``[N, C]``."""
    return (piece.start + rank).to(tl.int64) * channels


@triton.jit
def power_of(exponent: tensor) -> tuple[tensor, tensor]:
    """The triangle wave of ``scale_by_power``, and the slope that it has there, also at corners."""
    near = exponent - 4 * tl.floor(exponent * 0.25 + 0.5)
    signed = tl.where(near > 1, near - 2, tl.where(near < -1, near + 2, near))
    return tl.abs(signed), tl.where(signed < 0, -1, 1)


@kernel
def add_pieces(
    sums: tensor,
    ptr: tensor,
    offset: tensor,
    exponent: tensor,
    out: tensor,
    part_bits: tensor,
    group_bits: tensor,
    top_bits: tensor,
    channels: tensor,
    has_offset: tensor,
    has_exponent: tensor,
) -> None:
    """Adds up ``sums`` ``[pieces, C]`` to ``out`` ``[sets, C]``, with the ``offset`` and
    ``exponent`` of ``sort_pool``. A program takes a set and a strip. The largest groups have
    ``2**top_bits`` pieces."""
    own, channel = take_block(tl.program_id(0), channels, WARP)
    n, first, end = _parts_of(ptr, own, part_bits)
    real, wide = channel < channels, tl.zeros((WARP,), tl.float64)  # a long float32 sum drifts
    part, bits = first, top_bits * 0
    while part < end:
        stop = _end_of_level(first, end, bits, group_bits, top_bits)
        for at in tl.range(part, stop, 1 << bits, loop_unroll_factor=8):
            wide += tl.load(sums + (own + at) * channels + channel, real, 0)
        part, bits = stop, bits + group_bits
    total = wide.to(out.dtype.element_ty)
    if (has_offset == 1) & (n > 0):
        total = tl.load(offset + channel, real, 0) - total
    if (has_exponent == 1) & (n > 0):
        power, _ = power_of(tl.load(exponent + channel, real, 0))
        total *= tl.exp2(tl.log2(n.to(total.dtype)) * power)
    tl.store(out + own.to(tl.int64) * channels + channel, total, real)


@kernel
def scan_pieces(
    sums: tensor,
    ptr: tensor,
    totals: tensor,
    part_bits: tensor,
    group_bits: tensor,
    top_bits: tensor,
    channels: tensor,
) -> None:
    """Replaces each row of the float64 ``sums`` ``[pieces, C]`` by the sum of its set's earlier
    ones, and writes the sum of all to ``totals`` ``[sets, C]``. Within groups,
    ``spread_groups`` finishes the job."""
    own, channel = take_block(tl.program_id(0), channels, WARP)
    _, first, end = _parts_of(ptr, own, part_bits)
    real, total = channel < channels, tl.zeros((WARP,), tl.float64)
    part, bits = first, top_bits * 0
    while part < end:
        stop = _end_of_level(first, end, bits, group_bits, top_bits)
        for at in range(part, stop, 1 << bits):
            cell = sums + (own + at) * channels + channel
            term = tl.load(cell, real, 0)
            tl.store(cell, total, real)
            total += term
        part, bits = stop, bits + group_bits
    tl.store(totals + own.to(tl.int64) * channels + channel, total, real)


@kernel
def fold_groups(
    sums: tensor,
    ptr: tensor,
    owner: tensor,
    part_bits: tensor,
    group_bits: tensor,
    bits: tensor,
    channels: tensor,
) -> None:
    """In each group of members that lie ``2**bits`` apart, replaces the first by the sum of all,
    and each of the others by the sum of those before it."""
    own, part, end, channel = _take_group(ptr, owner, part_bits, bits + group_bits, channels)
    real, total = (channel < channels) & (part < end), tl.zeros((WARP,), tl.float64)
    for at in range(part, end, 1 << bits):
        cell = sums + (own + at) * channels + channel
        term = tl.load(cell, real, 0)
        tl.store(cell, total.to(term.dtype), real)
        total += term
    tl.store(sums + (own + part) * channels + channel, total.to(sums.dtype.element_ty), real)


@kernel
def spread_groups(
    sums: tensor,
    ptr: tensor,
    owner: tensor,
    part_bits: tensor,
    group_bits: tensor,
    bits: tensor,
    channels: tensor,
) -> None:
    """Adds the first member of each such group to the others."""
    own, part, end, channel = _take_group(ptr, owner, part_bits, bits + group_bits, channels)
    real = (channel < channels) & (part < end)
    before = tl.load(sums + (own + part) * channels + channel, real, 0)
    for at in range(part + (1 << bits), end, 1 << bits):
        cell = sums + (own + at) * channels + channel
        tl.store(cell, tl.load(cell, real, 0) + before, real)


@triton.jit
def _take_group(
    ptr: tensor, owner: tensor, part_bits: tensor, span_bits: tensor, channels: tensor
) -> tuple[tensor, tensor, tensor, tensor]:
    """The program's set, the range of its group's parts, and its strip of channels.

    A group is the pieces, among ``2**span_bits`` aligned parts, of the set that began before them.
    """
    group, channel = take_block(tl.program_id(0), channels, WARP)
    part = group.to(tl.int64) << span_bits
    own = tl.load(owner + (part << part_bits)).to(tl.int64)
    _, first, end = _parts_of(ptr, own, part_bits)
    end = tl.where(first < part, tl.minimum(end, part + (1 << span_bits)), part)
    return own, part, end, channel


@triton.jit
def _end_of_level(
    first: tensor, end: tensor, bits: tensor, group_bits: tensor, top_bits: tensor
) -> tensor:
    """Where a set's groups of ``2**bits`` pieces end, and those of the next size begin."""
    boundary = ((first >> (bits + group_bits)) + 1) << (bits + group_bits)
    return tl.where(bits < top_bits, tl.minimum(boundary, end), end)


@triton.jit
def _parts_of(ptr: tensor, own: tensor, part_bits: tensor) -> tuple[tensor, tensor, tensor]:
    """A set's size, and the range of the parts that hold its rows."""
    start, stop = tl.load(ptr + own), tl.load(ptr + own + 1)
    first, last = start >> part_bits, (stop - 1) >> part_bits
    return (stop - start).to(tl.int32), first, tl.where(start < stop, last + 1, first)
