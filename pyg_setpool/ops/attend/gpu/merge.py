"""Merges the sums of a set's tiles, as ``Sums.merge`` does."""

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.gpu.jit import kernel
from pyg_setpool.ops.gpu.tiles import split_program_id, tile_range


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
    TILES: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Completes the sets that have several tiles or none. With ``divide``, the total is the mean.

    A total is ``[sets or tiles, slots, width]``, where ``slots`` counts those of all groups.
    """
    rest, column = split_program_id(tl.program_id(0), width, WIDTH)
    set_id, slot = (rest // slots).to(tl.int64), rest % slots
    first, end = tile_range(ptr, set_id, TILE)
    count = (end - first).to(tl.int32)
    if count == 1:
        return
    dtype: tl.constexpr = total.dtype.element_ty

    tops = tl.full((4 * TILES,), float("-inf"), dtype)
    for offset in range(0, count, 4 * TILES):
        tile = offset + tl.arange(0, 4 * TILES)
        peaks = tl.load(tile_peak + (first + tile) * slots + slot, tile < count, float("-inf"))
        tops = tl.maximum(tops, peaks)
    top = tl.where(divided != 0, tl.max(tops), 0)

    sums, masses = tl.zeros((TILES, WIDTH), dtype), tl.zeros((TILES, 1), dtype)
    for offset in range(0, count, TILES):
        tile = offset + tl.arange(0, TILES)[:, None]
        base, exists = (first + tile) * slots + slot, tile < count
        scale = tl.exp(tl.load(tile_peak + base, exists, float("-inf")) - finite_peak(top))
        masses += scale * tl.load(tile_norm + base, exists, 0)
        mask = exists & (column[None, :] < width)
        sums += scale * tl.load(tile_total + base * width + column[None, :], mask, 0)

    mass, logit_base = tl.sum(masses), set_id * slots + slot
    tl.store(
        total + logit_base * width + column, tl.sum(sums, 0) / divisor(mass, divide), column < width
    )
    if tl.min(column) == 0:
        tl.store(norm + logit_base, mass)
        tl.store(peak + logit_base, top)


@triton.jit
def finite_peak(peak: tensor) -> tensor:
    """Replaces a peak of -inf, which would give NaN when subtracted, by 0."""
    return tl.where(peak == float("-inf"), 0, peak)


@triton.jit
def divisor(norm: tensor, divide: tensor) -> tensor:
    return tl.where((divide != 0) & (norm != 0), norm, 1)
