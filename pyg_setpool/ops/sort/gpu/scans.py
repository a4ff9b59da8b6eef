"""Sums and running totals within each set, along the lines of a float64 ``[lines, rows]``.

With ``channels > 0`` the terms are not stored. ``terms`` is then the elements' weights, and line
``c`` takes them in the order ``rows[c]``. Lines from ``channels`` on count the positive ones.
"""

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.gpu.jit import kernel
from pyg_setpool.ops.gpu.tiles import find_tile, take_block, tiles_of


@kernel
def scan_tiles(
    terms: tensor,
    rows: tensor,
    ptr: tensor,
    parts: tensor,
    out: tensor,
    num_rows: tensor,
    num_sets: tensor,
    lines: tensor,
    channels: tensor,
    running: tensor,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Writes each tile's sum to ``parts`` ``[tiles, lines]``. Or if ``running``, starts from the
    value there, and writes running totals to ``out``."""
    tile, line = take_block(tl.program_id(0), lines, WIDTH)
    _, start, n, first = find_tile(ptr, num_sets, tile, TILE)
    if first >= n:
        return
    line = line[:, None].to(tl.int64)
    parts += tile.to(tl.int64) * lines + line
    total = tl.load(parts, (line < lines) & (running != 0), 0)
    for offset in range(first, tl.minimum(first + TILE, n), ROWS):
        at = start + offset + tl.arange(0, ROWS)[None, :]
        real = (at < start + n) & (line < lines)
        block = _load_terms(terms, rows, line, at, real, num_rows, channels)
        if running != 0:
            tl.store(out + line * num_rows + at, total + tl.cumsum(block, 1), real)
        total += tl.sum(block, 1, keep_dims=True)
    tl.store(parts, total, (line < lines) & (running == 0))


@kernel
def start_tiles(
    parts: tensor,
    ptr: tensor,
    starts: tensor,
    lines: tensor,
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """For each tile, the sum of its set's earlier ``parts``."""
    own, line = take_block(tl.program_id(0), lines, WIDTH)
    first, end = tiles_of(ptr, own, TILE)
    total = tl.zeros((1, WIDTH), tl.float64)
    for offset in range(first, end, PARTS):
        tile = offset + tl.arange(0, PARTS)[:, None].to(tl.int64)
        real, at = (tile < end) & (line[None, :] < lines), tile * lines + line[None, :]
        earlier = tl.load(parts + (at - lines), real & (tile > first), 0)
        tl.store(starts + at, total + tl.cumsum(earlier, 0), real)
        total += tl.sum(earlier, 0, keep_dims=True)


@triton.jit
def _load_terms(
    terms: tensor,
    rows: tensor,
    line: tensor,
    at: tensor,
    real: tensor,
    num_rows: tensor,
    channels: tensor,
) -> tensor:
    if channels > 0:
        row = tl.load(
            rows + tl.where(line < channels, line, line - channels) * num_rows + at, real, 0
        )
        weight = tl.load(terms + row, real, 0)
        block = tl.where(line < channels, weight, (weight > 0).to(tl.float64))
    else:
        block = tl.load(terms + line * num_rows + at, real, 0)
    return block
