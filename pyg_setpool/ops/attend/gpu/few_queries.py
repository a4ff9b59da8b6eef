"""Softmax attention of a few queries, as in PMA and gated attention.

A matrix product would pad so few queries to 16. These kernels multiply element by element, and hold
whole rows and all queries in registers. So each pass reads the elements once, and each width needs
its own binary.

``keys`` is ``[rows, KEY_WIDTH]``, ``values`` ``[rows, WIDTH]`` or None if they are the keys,
``query`` ``[SLOTS, KEY_WIDTH]``, ``logits`` ``[rows, SLOTS]`` and ``log_weight`` ``[rows]`` or
None. With ``RELU``, the keys pass through ReLU as they are read. Every block has the axes
``[slots, rows, columns]``.
"""

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.attend.gpu.merge import divisor, finite_peak
from pyg_setpool.ops.gpu.tiles import find_tile

# Knowing the widths and the alignment of the rows, Triton loads four columns at a time.
_SCALAR_ACCESS = "log_weight ptr logits grad_logits norm peak tile_norm tile_peak grad_norm"
_kernel = triton.jit(do_not_specialize=[*_SCALAR_ACCESS.split(), "num_sets", "divide"])


@_kernel
def softmax_tiles(
    keys: tensor,
    values: tensor,
    query: tensor,
    log_weight: tensor,
    ptr: tensor,
    tile_total: tensor,
    tile_norm: tensor,
    tile_peak: tensor,
    total: tensor,
    norm: tensor,
    peak: tensor,
    logits: tensor,
    num_sets: tensor,
    divide: tensor,
    SLOTS: tl.constexpr,
    KEY_WIDTH: tl.constexpr,
    WIDTH: tl.constexpr,
    RELU: tl.constexpr,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
    SLOT_BLOCK: tl.constexpr,
    KEY_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Writes the logits and each tile's ``Sums``. This completes the sets that have one tile."""
    tile = tl.program_id(0).to(tl.int64)
    set_id, start, size, first = find_tile(ptr, num_sets, tl.program_id(0), TILE)
    if first >= size:
        return
    begin, length = start + first, tl.minimum(size - first, TILE).to(tl.int32)
    slot = tl.arange(0, SLOT_BLOCK)[:, None, None]
    key_column, column = tl.arange(0, KEY_BLOCK)[None, None, :], tl.arange(0, BLOCK)[None, None, :]
    queries = _load(query, slot, SLOTS, key_column, KEY_WIDTH)
    dtype: tl.constexpr = query.dtype.element_ty

    top = tl.full((SLOT_BLOCK, 1, 1), float("-inf"), dtype)
    mass, sums = tl.zeros((SLOT_BLOCK, 1, 1), dtype), tl.zeros((SLOT_BLOCK, 1, BLOCK), dtype)
    for offset in range(0, length, ROWS):
        row = offset + tl.arange(0, ROWS)[None, :, None]
        key = _load(keys + begin * KEY_WIDTH, row, length, key_column, KEY_WIDTH)
        if RELU:
            key = tl.where(key < 0, 0, key)  # which keeps a NaN
        value = key if values is None else _load(values + begin * WIDTH, row, length, column, WIDTH)
        logit = _row_products(queries, key)
        _store(logits + begin * SLOTS, logit, row, length, slot, SLOTS)
        logit = _with_weight(logit, log_weight, begin, row, length)

        previous, top = top, tl.maximum(top, tl.max(logit, 1, keep_dims=True))
        scale, share = tl.exp(previous - finite_peak(top)), tl.exp(logit - finite_peak(top))
        mass = scale * mass + tl.sum(share, 1, keep_dims=True)
        sums = scale * sums + tl.sum(share * value, 1, keep_dims=True)

    if size <= TILE:
        base, sums = set_id * SLOTS, sums * (1 / divisor(mass, divide))
    else:
        base, total, norm, peak = tile * SLOTS, tile_total, tile_norm, tile_peak
    _store(total + base * WIDTH, sums, slot, SLOTS, column, WIDTH)
    tl.store(norm + base + slot, mass, slot < SLOTS)
    tl.store(peak + base + slot, top, slot < SLOTS)


@_kernel
def softmax_tiles_backward(
    keys: tensor,
    values: tensor,
    query: tensor,
    log_weight: tensor,
    ptr: tensor,
    total: tensor,
    norm: tensor,
    peak: tensor,
    logits: tensor,
    grad_total: tensor,
    grad_norm: tensor,
    grad_keys: tensor,
    grad_values: tensor,
    tile_grad_query: tensor,
    grad_logits: tensor,
    num_sets: tensor,
    SLOTS: tl.constexpr,
    KEY_WIDTH: tl.constexpr,
    WIDTH: tl.constexpr,
    RELU: tl.constexpr,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
    SLOT_BLOCK: tl.constexpr,
    KEY_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Writes the gradients of the rows, and each tile's term of the queries' gradient.

    ``grad_norm`` is None if ``total`` was divided by the norm. ``grad_logits`` may be None.
    """
    tile = tl.program_id(0).to(tl.int64)
    set_id, start, size, first = find_tile(ptr, num_sets, tl.program_id(0), TILE)
    begin, length, base = start + first, tl.minimum(size - first, TILE).to(tl.int32), set_id * SLOTS
    slot = tl.arange(0, SLOT_BLOCK)[:, None, None]
    key_column, column = tl.arange(0, KEY_BLOCK)[None, None, :], tl.arange(0, BLOCK)[None, None, :]
    queries = _load(query, slot, SLOTS, key_column, KEY_WIDTH)

    # The gradient of an element's share is its value times `grad`, plus `shift`.
    grad = _load(grad_total + base * WIDTH, slot, SLOTS, column, WIDTH)
    top = finite_peak(tl.load(peak + base + slot, slot < SLOTS, 0))
    if grad_norm is None:
        grad *= 1 / divisor(tl.load(norm + base + slot, slot < SLOTS, 1), 1)
        mean = _load(total + base * WIDTH, slot, SLOTS, column, WIDTH)
        shift = -_row_products(grad, mean)
    else:
        shift = tl.load(grad_norm + base + slot, slot < SLOTS, 0)

    grad_query = tl.zeros_like(queries)
    for offset in range(0, length, ROWS):  # no iterations for an unused tile
        row = offset + tl.arange(0, ROWS)[None, :, None]
        # This load comes first, or Triton lays out the whole loop to suit it, at twice the cost.
        logit = _load(logits + begin * SLOTS, row, length, slot, SLOTS)
        key = _load(keys + begin * KEY_WIDTH, row, length, key_column, KEY_WIDTH)
        if RELU:
            key = tl.where(key < 0, 0, key)
        value = key if values is None else _load(values + begin * WIDTH, row, length, column, WIDTH)
        share = tl.exp(_with_weight(logit, log_weight, begin, row, length) - top)
        grad_logit = share * (_row_products(grad, value) + shift)
        if grad_logits is not None:
            _store(grad_logits + begin * SLOTS, grad_logit, row, length, slot, SLOTS)
        grad_query += tl.sum(grad_logit * key, 1, keep_dims=True)

        grad_key = tl.sum(grad_logit * queries, 0, keep_dims=True)
        grad_value = tl.sum(share * grad, 0, keep_dims=True)
        if values is None:
            grad_key += grad_value
        else:
            _store(grad_values + begin * WIDTH, grad_value, row, length, column, WIDTH)
        if RELU:
            grad_key = tl.where(key == 0, 0, grad_key)
        _store(grad_keys + begin * KEY_WIDTH, grad_key, row, length, key_column, KEY_WIDTH)
    tile_grad_query += tile * SLOTS * KEY_WIDTH
    _store(tile_grad_query, grad_query, slot, SLOTS, key_column, KEY_WIDTH)


@triton.jit
def _load(
    matrix: tensor, row: tensor, rows: tensor, column: tensor, COLUMNS: tl.constexpr
) -> tensor:
    return tl.load(matrix + (row * COLUMNS + column), (row < rows) & (column < COLUMNS), 0)


@triton.jit
def _store(
    matrix: tensor, block: tensor, row: tensor, rows: tensor, column: tensor, COLUMNS: tl.constexpr
) -> None:
    tl.store(matrix + (row * COLUMNS + column), block, (row < rows) & (column < COLUMNS))


@triton.jit
def _row_products(a: tensor, b: tensor) -> tensor:
    # Adding 0 rounds each product. If it were fused into the sum, the lanes' copies would differ.
    return tl.sum(a * b + 0.0, 2, keep_dims=True)


@triton.jit
def _with_weight(
    logit: tensor, log_weight: tensor, begin: tensor, row: tensor, rows: tensor
) -> tensor:
    """Adds the logarithm of each element's weight, and returns -inf beyond the last row."""
    if log_weight is not None:
        logit += tl.load(log_weight + begin + row, row < rows, 0)
    return tl.where(row < rows, logit, float("-inf"))
