"""The Numba kernels: the two products on variable-size sets, and softmax attention.

The products avoid the reference's copies to and from tiles, with which DiffEM takes 1.8 times as
long.

Softmax works as in FlashAttention, on one block of logits at a time, which the backward pass
computes again. Lanes are slots. A thread takes a range of rows, so that several can share a set.
Its arrays are contiguous. ``product`` is always the address of ``matmul.compiled``.
"""

from typing import Any

import numpy as np

from pyg_setpool.ops.attend.cpu.matmul import multiply
from pyg_setpool.ops.attend.cpu.vectors import exp, maximum
from pyg_setpool.ops.cpu.jit import helper, inline, kernel, optimize_for_size
from pyg_setpool.ops.cpu.lanes import reduce_add
from pyg_setpool.ops.cpu.simd import (
    add,
    advance,
    align,
    imin,
    keep_alive,
    load,
    load_masked,
    mul,
    num_lanes,
    pointer,
    store,
    store_masked,
    sub,
    zeros,
)

_ROWS, _SLOTS = 256, 128  # of a block of logits
_PITCH = _SLOTS + 16  # not a power of two, or a column would fall into few cache sets


@kernel
def multiply_sets(
    product: int, a: Any, b: Any, c: Any, steps: Any, sizes: Any, ptr: Any, sums: bool,
    first: int, last: int,
) -> None:  # fmt: skip
    """Computes one matrix product per group for the sets from ``first`` up to ``last``.

    The arrays only supply addresses, and ``steps`` their strides. With ``sums`` this computes
    ``weighted_sums``, and otherwise ``set_products``.
    """
    (p, q, r), (groups, slots, width) = steps, sizes
    for s in range(first, last):
        start, rows = ptr[s], ptr[s + 1] - ptr[s]
        for g in range(groups if sums or rows else 0):
            left = advance(pointer(a), start * p[0] + g * p[1]), p[0], p[2]
            if sums:
                right = advance(pointer(b), start * q[0] + g * q[1]), q[0], q[2]
                out = advance(pointer(c), s * r[0] + g * r[1]), r[2], 1
                multiply(product, _transposed(left), right, out, (slots, rows, width), False)
            else:
                right = advance(pointer(b), s * q[0] + g * q[1]), q[3], q[2]
                out = advance(pointer(c), start * r[0] + g * r[1]), r[0], 1
                multiply(product, left, right, out, (rows, width, slots), False)


@inline
def _transposed(matrix: Any) -> Any:
    return matrix[0], matrix[2], matrix[1]


@helper
def _matrix(array: Any, row: int, group: int) -> Any:
    """Returns the matrix ``array[row:, group]`` of a contiguous array."""
    _, groups, width = array.shape
    return advance(pointer(array), (row * groups + group) * width), groups * width, np.int64(1)


@kernel
def softmax_sums(
    product: int, keys: Any, values: Any, query: Any, log_weight: Any, ptr: Any,
    total: Any, norm: Any, peak: Any, begin: int, end: int, spare: int,
) -> None:  # fmt: skip
    """Writes the ``Sums`` of the rows from ``begin`` up to ``end``.

    Those of a set that starts earlier go to the set ``spare``. ``query`` is ``[K, G, D]`` and
    ``total`` ``[sets * K, G, *]``. ``norm`` must start at 0, and ``peak`` at the lowest float.
    """
    optimize_for_size()
    (slots, groups, depth), width = query.shape, values.shape[2]
    scratch = np.empty((_ROWS + 2) * _PITCH, keys.dtype)
    scales, lanes = align(pointer(scratch)), num_lanes(pointer(scratch))
    shares = advance(scales, _PITCH)
    for n in range((len(ptr) - 1) * groups):
        s, g = n // groups, n % groups
        first, last = max(ptr[s], begin), imin(ptr[s + 1], end)
        s = s if first == ptr[s] else spare
        for start in range(first, last, _ROWS):
            key, value = _matrix(keys, start, g), _matrix(values, start, g)
            for k in range(0, slots, _SLOTS):
                rows, count = imin(_ROWS, last - start), imin(_SLOTS, slots - k)
                queries, block = _transposed(_matrix(query, k, g)), (shares, _PITCH, 1)
                multiply(product, key, queries, block, (rows, depth, count), False)
                for j in range(0, count, lanes):
                    slot, active = (s * groups + g) * slots + k + j, imin(lanes, count - j)
                    before = top = load_masked(pointer(peak), slot, active)
                    for i in range(rows):
                        top = maximum(top, add(load(shares, i * _PITCH + j), log_weight[start + i]))
                    mass, scale = zeros(shares), exp(sub(before, top))
                    for i in range(rows):
                        logit = add(load(shares, i * _PITCH + j), log_weight[start + i])
                        share = exp(sub(logit, top))
                        store(shares, i * _PITCH + j, share)
                        mass = add(mass, share)
                    mass = add(mass, mul(load_masked(pointer(norm), slot, active), scale))
                    store_masked(pointer(norm), slot, active, mass)
                    store_masked(pointer(peak), slot, active, top)
                    store(scales, j, scale)
                for j in range(count if start > first else 0):
                    for c in range(width if scales[j] != 1 else 0):  # the peak has risen
                        total[s * slots + k + j, g, c] *= scales[j]
                out, shape = _matrix(total, s * slots + k, g), (count, rows, width)
                multiply(product, _transposed(block), value, out, shape, start > first)
    keep_alive(scratch)


@kernel
def softmax_sums_backward(
    product: int, keys: Any, values: Any, query: Any, log_weight: Any, ptr: Any,
    mean: Any, grad_total: Any, norm: Any, peak: Any, grad_norm: Any,
    grad_keys: Any, grad_values: Any, grad_weight: Any, grad_query: Any, begin: int, end: int,
) -> None:  # fmt: skip
    """Writes the gradients of the rows from ``begin`` up to ``end``, and adds to the query's.

    ``mean`` is empty unless the total was divided. ``grad_keys`` may be ``grad_values``.
    ``grad_weight`` is empty, or holds a factor and an exponent for ``times_exp``: ``[2, N]``.
    """
    optimize_for_size()
    (slots, groups, depth), width = query.shape, values.shape[2]
    scratch = np.empty((2 * _ROWS + 1) * _PITCH + 2 * (slots + _SLOTS), keys.dtype)
    shares, lanes = align(pointer(scratch)), num_lanes(pointer(scratch))
    grads, scale = advance(shares, _ROWS * _PITCH), advance(shares, 2 * _ROWS * _PITCH)
    shift, shared = advance(scale, slots + _SLOTS), grad_keys.ctypes.data == grad_values.ctypes.data
    for n in range((len(ptr) - 1) * groups):
        s, g = n // groups, n % groups
        first, last = max(ptr[s], begin), imin(ptr[s + 1], end)
        # A share's gradient is scale * (value . grad_total + shift).
        for k in range(slots if first < last else 0):
            scale[k], shift[k] = 1, grad_norm[s, g, k]
            if len(mean):
                dot, offset = zeros(shares), ((s * slots + k) * groups + g) * width
                for c in range(offset, offset + width, lanes):
                    active = imin(lanes, offset + width - c)
                    line = load_masked(pointer(grad_total), c, active)
                    dot = add(dot, mul(line, load_masked(pointer(mean), c, active)))
                scale[k], shift[k] = 1 / (norm[s, g, k] or 1), -reduce_add(dot)
        for start in range(first, last, _ROWS):
            key, value = _matrix(keys, start, g), _matrix(values, start, g)
            grad_key, grad_value = _matrix(grad_keys, start, g), _matrix(grad_values, start, g)
            for k in range(0, slots, _SLOTS):
                rows, count = imin(_ROWS, last - start), imin(_SLOTS, slots - k)
                queries, grad = _matrix(query, k, g), _matrix(grad_total, s * slots + k, g)
                block, grad_block = (shares, _PITCH, 1), (grads, _PITCH, 1)
                multiply(product, key, _transposed(queries), block, (rows, depth, count), False)
                multiply(product, value, _transposed(grad), grad_block, (rows, width, count), False)
                for i in range(rows if grad_weight.size else 0):
                    factor, top = grad_weight[0, start + i], grad_weight[1, start + i]
                    for j in range(count):
                        exponent = shares[i * _PITCH + j] - peak[s, g, k + j]
                        if exponent > top:
                            factor, top = factor * np.exp(top - exponent), exponent
                        slope = scale[k + j] * (grads[i * _PITCH + j] + shift[k + j])
                        factor += np.exp(exponent - top) * slope
                    grad_weight[0, start + i], grad_weight[1, start + i] = factor, top
                for j in range(0, count, lanes):
                    tops = load_masked(pointer(peak), n * slots + k + j, imin(lanes, count - j))
                    scales, shifts = load(scale, k + j), load(shift, k + j)
                    for i in range(rows):
                        cell = i * _PITCH + j
                        logit = add(load(shares, cell), log_weight[start + i])
                        share = mul(exp(sub(logit, tops)), scales)
                        store(shares, cell, share)
                        store(grads, cell, mul(add(load(grads, cell), shifts), share))
                multiply(product, block, grad, grad_value, (rows, count, width), k > 0)
                shape, out = (rows, count, depth), _matrix(grad_query, k, g)
                multiply(product, grad_block, queries, grad_key, shape, shared or k > 0)
                multiply(product, _transposed(grad_block), key, out, (count, rows, depth), True)
    keep_alive(scratch)
