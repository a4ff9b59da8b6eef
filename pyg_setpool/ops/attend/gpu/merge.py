"""Merges the sums of a set's tiles, as ``Sums.merge`` does."""

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.gpu.jit import kernel
from pyg_setpool.ops.gpu.tiles import take_block, tiles_of


@kernel
def merge_tiles(
    tile_total: tensor,
    tile_norm: tensor,
    tile_peak: tensor,
    total: tensor,
    norm: tensor,
    peak: tensor,
    ptr: tensor,
    slots: tensor,
    width: tensor,
    divided: tensor,
    divide: tensor,
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Completes the sets that have several tiles or none. With ``divide``, the total is the mean.

    A total is ``[sets or tiles, slots, width]``, where ``slots`` counts those of all groups.
    """
    rest, column = take_block(tl.program_id(0), width, WIDTH)
    own, slot = (rest // slots).to(tl.int64), rest % slots
    first, end = tiles_of(ptr, own, TILE)
    count = (end - first).to(tl.int32)
    if count == 1:
        return
    dtype: tl.constexpr = total.dtype.element_ty

    tops = tl.full((4 * PARTS,), float("-inf"), dtype)
    for offset in range(0, count, 4 * PARTS):
        tile = offset + tl.arange(0, 4 * PARTS)
        part = tl.load(tile_peak + (first + tile) * slots + slot, tile < count, float("-inf"))
        tops = tl.maximum(tops, part)
    top = tl.where(divided != 0, tl.max(tops), 0)

    sums, masses = tl.zeros((PARTS, WIDTH), dtype), tl.zeros((PARTS, 1), dtype)
    for offset in range(0, count, PARTS):
        tile = offset + tl.arange(0, PARTS)[:, None]
        at, exists = (first + tile) * slots + slot, tile < count
        scale = tl.exp(tl.load(tile_peak + at, exists, float("-inf")) - finite_peak(top))
        masses += scale * tl.load(tile_norm + at, exists, 0)
        real = exists & (column[None, :] < width)
        sums += scale * tl.load(tile_total + at * width + column[None, :], real, 0)

    mass, here = tl.sum(masses), own * slots + slot
    tl.store(total + here * width + column, tl.sum(sums, 0) / divisor(mass, divide), column < width)
    if tl.min(column) == 0:
        tl.store(norm + here, mass)
        tl.store(peak + here, top)


@triton.jit
def finite_peak(peak: tensor) -> tensor:
    """Where there is no weight at all, subtracting the peak would make a NaN."""
    return tl.where(peak == float("-inf"), 0, peak)


@triton.jit
def divisor(norm: tensor, divide: tensor) -> tensor:
    return tl.where((divide != 0) & (norm != 0), norm, 1)
