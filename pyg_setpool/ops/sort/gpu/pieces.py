"""Shares ragged sets out among programs evenly, and joins the programs' results.

The rows are cut into parts of ``2**part_bits``, whichever sets they belong to. A program takes a
part and a strip of channels, which are its lanes. The rows of set ``s`` within part ``p`` are a
piece, with the number ``s + p``. No two pieces have the same, and those of a set are consecutive.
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
    channels: tensor,
    has_offset: tensor,
    has_exponent: tensor,
) -> None:
    """Adds up ``sums`` ``[pieces, C]`` to ``out`` ``[sets, C]``, with the ``offset`` and
    ``exponent`` of ``sort_pool``. A program takes a set and a strip."""
    own, channel = take_block(tl.program_id(0), channels, WARP)
    n, first, end = _pieces_of(ptr, own, part_bits)
    real, wide = channel < channels, tl.zeros((WARP,), tl.float64)  # a long float32 sum drifts
    for number in tl.range(first, end, loop_unroll_factor=8):
        wide += tl.load(sums + number * channels + channel, real, 0)
    total = wide.to(out.dtype.element_ty)
    if (has_offset == 1) & (n > 0):
        total = tl.load(offset + channel, real, 0) - total
    if (has_exponent == 1) & (n > 0):
        power, _ = power_of(tl.load(exponent + channel, real, 0))
        total *= tl.exp2(tl.log2(n.to(total.dtype)) * power)
    tl.store(out + own.to(tl.int64) * channels + channel, total, real)


@kernel
def scan_pieces(
    sums: tensor, ptr: tensor, totals: tensor, part_bits: tensor, channels: tensor
) -> None:
    """Replaces each row of the float64 ``sums`` ``[pieces, C]`` by the sum of its set's earlier
    ones, and writes the sum of all to ``totals`` ``[sets, C]``."""
    own, channel = take_block(tl.program_id(0), channels, WARP)
    _, first, end = _pieces_of(ptr, own, part_bits)
    real, total = channel < channels, tl.zeros((WARP,), tl.float64)
    for number in range(first, end):
        term = tl.load(sums + number * channels + channel, real, 0)
        tl.store(sums + number * channels + channel, total, real)
        total += term
    tl.store(totals + own.to(tl.int64) * channels + channel, total, real)


@triton.jit
def _pieces_of(ptr: tensor, own: tensor, part_bits: tensor) -> tuple[tensor, tensor, tensor]:
    """A set's size, and the range of its pieces' numbers."""
    start, stop = tl.load(ptr + own), tl.load(ptr + own + 1)
    first, last = own + (start >> part_bits), own + ((stop - 1) >> part_bits)
    return (stop - start).to(tl.int32), first, tl.where(start < stop, last + 1, first)
