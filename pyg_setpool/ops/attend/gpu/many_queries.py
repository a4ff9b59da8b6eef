"""Attention of any number of queries under any activation, with matrix products.

``log_weight`` is ``[groups, rows, slots]`` and ``values`` ``[rows, groups, width]``. A total is
``[sets or tiles, groups, slots, width]``, and its ``norm`` and ``peak`` lack the last axis. Every
tensor is contiguous. No weight is stored: each kernel computes those that it needs.
"""

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.attend.gpu.merge import divisor, finite_peak
from pyg_setpool.ops.gpu.jit import kernel
from pyg_setpool.ops.gpu.tiles import find_tile, split_program_id


@kernel
def sum_tiles(
    log_weight: tensor,
    values: tensor,
    ptr: tensor,
    tile_total: tensor,
    tile_norm: tensor,
    tile_peak: tensor,
    total: tensor,
    norm: tensor,
    peak: tensor,
    num_rows: tensor,
    num_sets: tensor,
    groups: tensor,
    slots: tensor,
    width: tensor,
    divided: tensor,
    divide: tensor,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Writes each tile's ``Sums``, whose peak is 0 unless the activation is ``divided``.

    This completes the sets that have one tile.
    """
    rest, column = split_program_id(tl.program_id(0), width, WIDTH)
    rest, slot = split_program_id(rest, slots, SLOTS)
    tile, group = rest // groups, (rest % groups).to(tl.int64)
    set_id, start, size, first = find_tile(ptr, num_sets, tile, TILE)
    if first >= size:
        return
    begin, length = start + first, tl.minimum(size - first, TILE).to(tl.int32)
    log_weight += (group * num_rows + begin) * slots
    values += (begin * groups + group) * width
    dtype: tl.constexpr = total.dtype.element_ty

    top = tl.full((SLOTS,), float("-inf"), dtype)
    for offset in range(0, length * divided, ROWS):
        logs = _by_slot(log_weight, offset + tl.arange(0, ROWS), length, slot, slots)
        top = tl.maximum(top, tl.max(logs, 1))
    top = tl.where(divided != 0, top, 0)

    sums, mass = tl.zeros((SLOTS, WIDTH), dtype), tl.zeros((SLOTS,), dtype)
    for offset in range(0, length, ROWS):
        row = offset + tl.arange(0, ROWS)
        weight = tl.exp(_by_slot(log_weight, row, length, slot, slots) - finite_peak(top)[:, None])
        value = _load(values, row, length, groups * width, column, width)
        sums = tl.dot(weight, value, sums, input_precision=PRECISION, out_dtype=dtype)
        mass += tl.sum(weight, 1)

    if size <= TILE:
        base, sums = (set_id * groups + group) * slots, sums / divisor(mass, divide)[:, None]
    else:
        base, total, norm, peak = rest.to(tl.int64) * slots, tile_total, tile_norm, tile_peak
    _store(total + base * width, sums, slot, slots, width, column, width)
    if tl.min(column) == 0:
        tl.store(norm + base + slot, mass, slot < slots)
        tl.store(peak + base + slot, top, slot < slots)


@kernel
def weights_backward(
    log_weight: tensor,
    values: tensor,
    ptr: tensor,
    total: tensor,
    norm: tensor,
    peak: tensor,
    grad_total: tensor,
    grad_norm: tensor,
    grad_log_weight: tensor,
    num_rows: tensor,
    num_sets: tensor,
    groups: tensor,
    slots: tensor,
    width: tensor,
    divide: tensor,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Writes the gradient of ``log_weight``. Reads ``total`` if ``divide``, else ``grad_norm``."""
    rest, slot = split_program_id(tl.program_id(0), slots, SLOTS)
    tile, group = rest // groups, (rest % groups).to(tl.int64)
    set_id, start, size, first = find_tile(ptr, num_sets, tile, ROWS)
    if first >= size:
        return
    begin, length = start + first, tl.minimum(size - first, ROWS).to(tl.int32)
    base, logit_base = (set_id * groups + group) * slots, (group * num_rows + begin) * slots
    values += (begin * groups + group) * width
    row = tl.arange(0, ROWS)
    dtype: tl.constexpr = total.dtype.element_ty

    products = tl.zeros((ROWS, SLOTS), dtype)
    shift = tl.load(grad_norm + base + slot, (slot < slots) & (divide == 0), 0)
    for offset in range(0, width, WIDTH):
        column = offset + tl.arange(0, WIDTH)
        value = _load(values, row, length, groups * width, column, width)
        grad = _load(grad_total + base * width, slot, slots, width, column, width)
        products = tl.dot(value, grad.T, products, input_precision=PRECISION, out_dtype=dtype)
        mean = _load(total + base * width, slot, slots * divide, width, column, width)
        shift -= tl.sum(grad * mean, 1)

    weight = _weights(
        log_weight + logit_base, norm + base, peak + base, row, length, slot, slots, divide
    )
    grads = weight * (products + shift[None, :])
    _store(grad_log_weight + logit_base, grads, row, length, slots, slot, slots)


@kernel
def rows_backward(
    log_weight: tensor,
    query: tensor,
    ptr: tensor,
    norm: tensor,
    peak: tensor,
    grad_total: tensor,
    grad_logits: tensor,
    grad_keys: tensor,
    grad_values: tensor,
    num_rows: tensor,
    num_sets: tensor,
    groups: tensor,
    slots: tensor,
    width: tensor,
    divide: tensor,
    summed: tensor,
    with_keys: tensor,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Writes the gradients of the keys and the values, or with ``summed`` their sum to the first.

    Without ``with_keys``, the gradient of the keys is taken to be 0.
    """
    rest, column = split_program_id(tl.program_id(0), width, WIDTH)
    tile, group = rest // groups, (rest % groups).to(tl.int64)
    set_id, start, size, first = find_tile(ptr, num_sets, tile, ROWS)
    if first >= size:
        return
    begin, length = start + first, tl.minimum(size - first, ROWS).to(tl.int32)
    base, logit_base = (set_id * groups + group) * slots, (group * num_rows + begin) * slots
    row = tl.arange(0, ROWS)
    dtype: tl.constexpr = query.dtype.element_ty

    key_grads, value_grads = tl.zeros((ROWS, WIDTH), dtype), tl.zeros((ROWS, WIDTH), dtype)
    for offset in range(0, slots, SLOTS):
        slot = offset + tl.arange(0, SLOTS)
        weight = _weights(
            log_weight + logit_base, norm + base, peak + base, row, length, slot, slots, divide
        )
        grad = _load(grad_total + base * width, slot, slots, width, column, width)
        value_grads = tl.dot(weight, grad, value_grads, input_precision=PRECISION, out_dtype=dtype)
        grads = _load(grad_logits + logit_base, row, length * with_keys, slots, slot, slots)
        queries = _load(
            query + group * slots * width, slot, slots * with_keys, width, column, width
        )
        key_grads = tl.dot(grads, queries, key_grads, input_precision=PRECISION, out_dtype=dtype)

    target, pitch = (begin * groups + group) * width, groups * width
    if summed != 0:
        key_grads += value_grads
    else:
        _store(grad_values + target, value_grads, row, length, pitch, column, width)
    _store(grad_keys + target, key_grads, row, length, pitch, column, width)


@triton.jit
def _load(
    matrix: tensor, row: tensor, rows: tensor, pitch: tensor, column: tensor, columns: tensor
) -> tensor:
    """Loads a block of a matrix, with zeros beyond its edges."""
    mask = (row[:, None] < rows) & (column[None, :] < columns)
    return tl.load(matrix + (row[:, None] * pitch + column[None, :]), mask, 0)


@triton.jit
def _store(
    matrix: tensor,
    block: tensor,
    row: tensor,
    rows: tensor,
    pitch: tensor,
    column: tensor,
    columns: tensor,
) -> None:
    mask = (row[:, None] < rows) & (column[None, :] < columns)
    tl.store(matrix + (row[:, None] * pitch + column[None, :]), block, mask)


@triton.jit
def _by_slot(log_weight: tensor, row: tensor, rows: tensor, slot: tensor, slots: tensor) -> tensor:
    """Loads a block of log weights as ``[slots, rows]``, with -inf beyond the edges."""
    mask = (row[None, :] < rows) & (slot[:, None] < slots)
    return tl.load(log_weight + (row[None, :] * slots + slot[:, None]), mask, float("-inf"))


@triton.jit
def _weights(
    log_weight: tensor,
    norm: tensor,
    peak: tensor,
    row: tensor,
    rows: tensor,
    slot: tensor,
    slots: tensor,
    divide: tensor,
) -> tensor:
    """Recomputes the attention weights ``[rows, slots]``, with zeros beyond the edges."""
    top, mass = tl.load(peak + slot, slot < slots, 0), tl.load(norm + slot, slot < slots, 1)
    logs = _by_slot(log_weight, row, rows, slot, slots).T
    return tl.exp(logs - finite_peak(top)[None, :]) / divisor(mass, divide)[None, :]
