"""The Numba kernels for small sets: the two products, and softmax around them.

They avoid the reference's copies to and from tiles, with which PMA takes up to 1.3 times as long,
and DiffEM 1.8 times.
"""

from typing import Any

import numpy as np

from pyg_setpool.ops.cpu.jit import helper, inline, kernel
from pyg_setpool.ops.cpu.simd import (
    add,
    advance,
    fma,
    keep_alive,
    load,
    load_masked,
    num_lanes,
    pointer,
    store_masked,
    zeros,
)

_DEPTH = 256  # terms per partial sum, which limits rounding and cache use


@inline
def _store(c: Any, offset: int, width: int, value: Any, accumulate: bool) -> None:
    store_masked(
        c, offset, width, add(value, load_masked(c, offset, width)) if accumulate else value
    )


@helper
def _block(a: Any, b: Any, c: Any, shape: Any, steps: Any, accumulate: bool) -> None:
    """Computes up to four rows of the product, two vectors at a time."""
    (rows, depth, columns), (a_row, a_term, b_term, c_row), width = shape, steps, num_lanes(c)
    i1, i2, i3 = min(1, rows - 1), min(2, rows - 1), rows - 1
    a1, a2, a3 = advance(a, i1 * a_row), advance(a, i2 * a_row), advance(a, i3 * a_row)
    j = 0
    while j < columns:
        s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = zeros(c)
        pair, active = columns - j >= 2 * width, min(width, columns - j)
        if pair:
            for k in range(depth):
                u, v, pos = load(b, k * b_term + j), load(b, k * b_term + j + width), k * a_term
                s0, t0 = fma(s0, u, a[pos]), fma(t0, v, a[pos])
                s1, t1 = fma(s1, u, a1[pos]), fma(t1, v, a1[pos])
                s2, t2 = fma(s2, u, a2[pos]), fma(t2, v, a2[pos])
                s3, t3 = fma(s3, u, a3[pos]), fma(t3, v, a3[pos])
        else:
            for k in range(depth):
                u, pos = load_masked(b, k * b_term + j, active), k * a_term
                s0, s1 = fma(s0, u, a[pos]), fma(s1, u, a1[pos])
                s2, s3 = fma(s2, u, a2[pos]), fma(s3, u, a3[pos])
        for _ in range(1 + pair):
            _store(c, j, active, s0, accumulate)
            if rows > 1:
                _store(c, c_row + j, active, s1, accumulate)
            if rows > 2:
                _store(c, 2 * c_row + j, active, s2, accumulate)
            if rows > 3:
                _store(c, 3 * c_row + j, active, s3, accumulate)
            s0, s1, s2, s3, j = t0, t1, t2, t3, j + width


@helper
def _multiply(a: Any, b: Any, c: Any, shape: Any, steps: Any, b_column: int, scratch: Any) -> None:
    """Computes ``c = a @ b``. ``c`` has contiguous rows; if ``b`` has not, it is copied to
    ``scratch``."""
    (rows, depth, columns), (a_row, a_term, b_term, c_row) = shape, steps
    for start in range(0, max(depth, 1), _DEPTH):
        terms, right, step = min(_DEPTH, depth - start), advance(b, start * b_term), b_term
        if b_column != 1:
            for j in range(columns):
                for k in range(terms):
                    scratch[k * columns + j] = right[k * b_term + j * b_column]
            right, step = scratch, columns
        for i in range(0, rows, 4):
            left, out = advance(a, i * a_row + start * a_term), advance(c, i * c_row)
            block = min(4, rows - i), terms, columns
            _block(left, right, out, block, (a_row, a_term, step, c_row), start > 0)


@kernel
def multiply_sets(
    a: Any, b: Any, c: Any, steps: Any, sizes: Any, ptr: Any, sums: bool, first: int, last: int
) -> None:
    """Computes one matrix product per group for the sets from ``first`` up to ``last``.

    The arrays only supply addresses, and ``steps`` their strides. With ``sums`` this computes
    ``weighted_sums``, and otherwise ``set_products``.
    """
    (p, q, r), (groups, slots, width) = steps, sizes
    scratch = np.empty(_DEPTH * max(slots, width), c.dtype)
    for s in range(first, last):
        start, rows = ptr[s], ptr[s + 1] - ptr[s]
        if sums:
            b_index, c_index, shape = start, s, (slots, rows, width)
            strides = p[2], p[0], q[0], r[2]
        else:
            b_index, c_index, shape = s, start, (rows, width, slots)
            strides = p[0], p[2], q[3], r[0]
        for g in range(groups if sums or rows else 0):
            left = advance(pointer(a), start * p[0] + g * p[1])
            right = advance(pointer(b), b_index * q[0] + g * q[1])
            out = advance(pointer(c), c_index * r[0] + g * r[1])
            _multiply(left, right, out, shape, strides, q[2], pointer(scratch))
    keep_alive(scratch)


@kernel
def softmax_sums(
    shares: Any, values: Any, total: Any, norm: Any, peak: Any, ptr: Any, first: int, last: int
) -> None:
    """Writes the ``Sums`` of the sets from ``first`` up to ``last``. All arrays are contiguous.

    ``shares`` ``[N, slots]`` holds the logits, and is overwritten with ``exp(logit - peak)``.
    """
    slots, width = total.shape[1:]
    for s in range(first, last):
        start, end = ptr[s], ptr[s + 1]
        for k in range(slots):
            top, mass = -np.inf, 0.0
            for i in range(start, end):
                top = shares[i, k] if shares[i, k] > top else top
            for i in range(start, end):
                shares[i, k] = np.exp(shares[i, k] - (0.0 if top == -np.inf else top))
                mass += shares[i, k]
            peak[s, k], norm[s, k] = top, mass
        left = advance(pointer(shares), start * slots)
        right = advance(pointer(values), start * width)
        out, shape = advance(pointer(total), s * slots * width), (slots, end - start, width)
        _multiply(left, right, out, shape, (1, slots, width, width), 1, out)


@kernel
def softmax_sums_backward(
    shares: Any,
    values: Any,
    grad_total: Any,
    grad_norm: Any,
    grad_shares: Any,
    grad_values: Any,
    ptr: Any,
    first: int,
    last: int,
) -> None:
    """Writes the gradients of the shares and the values of ``softmax_sums``."""
    slots, width = grad_total.shape[1:]
    scratch = np.empty(_DEPTH * slots, values.dtype)
    for s in range(first, last):
        start, rows = ptr[s], ptr[s + 1] - ptr[s]
        grad, padding = advance(pointer(grad_total), s * slots * width), pointer(scratch)
        left = advance(pointer(values), start * width)
        out = advance(pointer(grad_shares), start * slots)
        _multiply(left, grad, out, (rows, width, slots), (width, 1, 1, slots), width, padding)
        left = advance(pointer(shares), start * slots)
        out = advance(pointer(grad_values), start * width)
        _multiply(left, grad, out, (rows, slots, width), (slots, 1, width, width), 1, padding)
        for i in range(start, start + rows):
            for k in range(slots):
                grad_shares[i, k] += grad_norm[s, k]
    keep_alive(scratch)
