"""Maps between sorted values and knots, in both directions.

``values`` and ``rows`` are ``[channels, rows]``, as ``ranks.py`` leaves them. A program's first
axis is channels, and its second, along the lanes, is ranks or knots. Every tensor is contiguous.
"""

import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.gpu.jit import kernel
from pyg_setpool.ops.gpu.tiles import find_tile, take_block, tiles_of
from pyg_setpool.ops.sort.gpu.taps import read_knots, weigh_ranks


@kernel
def weigh_tiles(
    values: tensor,
    weight: tensor,
    ptr: tensor,
    parts: tensor,
    num_rows: tensor,
    num_sets: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Each tile's sum of its values under their ranks' weights: ``parts`` ``[tiles, channels]``."""
    tile, channel = take_block(tl.program_id(0), channels, WIDTH)
    _, start, n, first = find_tile(ptr, num_sets, tile, TILE)
    if first >= n:
        return
    column = channel[:, None].to(tl.int64)
    total = tl.zeros((WIDTH, ROWS), values.dtype.element_ty)
    for offset in range(first, tl.minimum(first + TILE, n), ROWS):
        rank = offset + tl.arange(0, ROWS)[None, :].to(tl.int64)
        real = (rank < n) & (column < channels)
        by_rank = weigh_ranks(weight + column * knots, real, rule, rank, n, knots)
        # Every rank is multiplied, if only by zero, so a NaN always shows.
        total += by_rank * tl.load(values + column * num_rows + (start + rank), real, 0)
    tl.store(parts + tile.to(tl.int64) * channels + channel, tl.sum(total, 1), channel < channels)


@kernel
def add_tiles(
    parts: tensor,
    ptr: tensor,
    out: tensor,
    channels: tensor,
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Each set's sum of its ``parts``: ``out`` ``[sets, channels]``."""
    own, channel = take_block(tl.program_id(0), channels, WIDTH)
    first, end = tiles_of(ptr, own, TILE)
    total = tl.zeros((PARTS, WIDTH), parts.dtype.element_ty)
    for offset in range(first, end, PARTS):
        tile = offset + tl.arange(0, PARTS)[:, None].to(tl.int64)
        real = (tile < end) & (channel[None, :] < channels)
        total += tl.load(parts + tile * channels + channel[None, :], real, 0)
    tl.store(out + own.to(tl.int64) * channels + channel, tl.sum(total, 0), channel < channels)


@kernel
def resample(
    values: tensor,
    ptr: tensor,
    out: tensor,
    num_rows: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
    KNOTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Each set's values at the knots: ``out`` ``[sets, channels, knots]``."""
    rest, knot = take_block(tl.program_id(0), knots, KNOTS)
    own, channel = take_block(rest, channels, WIDTH)
    knot, column = knot[None, :].to(tl.int64), channel[:, None].to(tl.int64)
    start = tl.load(ptr + own)
    n = tl.load(ptr + own + 1) - start
    real, line = (knot < knots) & (column < channels), values + column * num_rows + start
    read = read_knots(line, real, rule, knot, tl.maximum(n, 1), knots, n * 0, n)

    # A NaN must show even if no knot reads its rank, which is the first or the last.
    filled = (column < channels) & (n > 0)
    lowest, highest = tl.load(line, filled, 0), tl.load(line + (n - 1), filled, 0)
    read = tl.where(lowest != lowest, lowest, tl.where(highest != highest, highest, read))
    tl.store(out + (own.to(tl.int64) * channels + column) * knots + knot, read, real)


@kernel
def spread(
    table: tensor,
    scale: tensor,
    ptr: tensor,
    rows: tensor,
    owner: tensor,
    out: tensor,
    num_rows: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
    shared: tensor,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Gives each element its rank's weight in ``table``: ``out`` ``[rows, channels]``.

    A ``shared`` table is ``[channels, knots]``, and is multiplied by ``scale``
    ``[sets, channels]``. Otherwise each set has a table of its own, and ``scale`` is not read.
    """
    block, channel = take_block(tl.program_id(0), channels, WIDTH)
    column = channel[:, None].to(tl.int64)
    at = block.to(tl.int64) * ROWS + tl.arange(0, ROWS)[None, :]
    real = (at < num_rows) & (column < channels)
    own = tl.load(owner + tl.minimum(at, num_rows - 1)).to(tl.int64)
    start = tl.load(ptr + own)
    n = tl.load(ptr + own + 1) - start
    cell = own * channels + column
    line = table + tl.where(shared != 0, column, cell) * knots
    by_rank = weigh_ranks(line, real, rule, at - start, n, knots)
    by_rank *= tl.load(scale + cell, real & (shared != 0), 1)
    row = tl.load(rows + column * num_rows + at, real, 0).to(tl.int64)
    tl.store(out + row * channels + column, by_rank, real)


@kernel
def sum_knots(
    values: tensor,
    scale: tensor,
    ptr: tensor,
    owner: tensor,
    parts: tensor,
    num_rows: tensor,
    part_rows: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
    KNOTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """The sum over the sets of ``scale`` ``[sets, channels]`` times their values at the knots.

    ``parts`` is ``[parts, channels, knots]``, and each takes ``part_rows`` rows, whichever sets
    they belong to. So large and small sets make equal shares of work.
    """
    rest, knot = take_block(tl.program_id(0), knots, KNOTS)
    part, channel = take_block(rest, channels, WIDTH)
    knot, column = knot[None, :].to(tl.int64), channel[:, None].to(tl.int64)
    real, part = (knot < knots) & (column < channels), part.to(tl.int64)
    at, end = part * part_rows, tl.minimum((part + 1) * part_rows, num_rows)
    total = tl.zeros((WIDTH, KNOTS), values.dtype.element_ty)
    while at < end:
        own = tl.load(owner + at).to(tl.int64)
        start, stop = tl.load(ptr + own), tl.load(ptr + own + 1)
        line, high = values + column * num_rows + start, tl.minimum(stop, end) - start
        read = read_knots(line, real, rule, knot, stop - start, knots, at - start, high)
        total += read * tl.load(scale + own * channels + column, column < channels, 0)
        at = stop
    tl.store(parts + (part * channels + column) * knots + knot, total, real)
