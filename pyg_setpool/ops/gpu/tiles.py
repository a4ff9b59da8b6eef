"""Assigns the rows of variable-size sets to programs, without a plan from the host.

A tile is up to ``ROWS`` consecutive rows of one set. The tiles of set ``s`` are numbered from
``ptr[s]

ROWS + s``, which leaves at most one unused number per set.
"""

import triton
import triton.language as tl
from triton.language import tensor


def count_tiles(num_rows: int, num_sets: int, rows: int) -> int:
    return num_rows // rows + num_sets


@triton.jit
def find_tile(
    ptr: tensor, num_sets: tensor, tile: tensor, ROWS: tl.constexpr
) -> tuple[tensor, tensor, tensor, tensor]:
    """Returns the tile's set, that set's first row and size, and the tile's offset in the set.

    For an unused tile, the offset is at least the size.
    """
    set_id, count = num_sets * 0, num_sets
    while count > 1:  # a search that looks at 32 sets at a time
        stride = (count + 31) // 32
        ahead = tl.arange(0, 32) * stride
        first_tile = tl.load(ptr + set_id + ahead, ahead < count, 0) // ROWS + set_id + ahead
        passed = (tl.sum(((ahead < count) & (first_tile <= tile)).to(tl.int32)) - 1) * stride
        set_id += passed
        count = tl.minimum(stride, count - passed)
    start = tl.load(ptr + set_id)
    size = tl.load(ptr + set_id + 1) - start
    return set_id.to(tl.int64), start, size, (tile - start // ROWS - set_id) * ROWS


@triton.jit
def tile_range(ptr: tensor, set_id: tensor, ROWS: tl.constexpr) -> tuple[tensor, tensor]:
    """Returns the range of the tiles that hold the rows of set ``set_id``."""
    start = tl.load(ptr + set_id)
    first = start // ROWS + set_id
    return first, first + (tl.load(ptr + set_id + 1) - start + ROWS - 1) // ROWS


@triton.jit
def split_program_id(program: tensor, size: tensor, BLOCK: tl.constexpr) -> tuple[tensor, tensor]:
    """Splits a blocked axis of ``size`` off a program id. Returns the rest and the block's indices.

    Grids have one dimension, since CUDA limits the others to 65,535.
    """
    blocks = (size + BLOCK - 1) // BLOCK
    return program // blocks, program % blocks * BLOCK + tl.arange(0, BLOCK)
