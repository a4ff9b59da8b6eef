"""The Numba kernels: the two products, and softmax around them. They spare small sets the copies
into tiles and back, and a small call its many operators."""

import math
from typing import Any

import numpy as np

from pyg_setpool.ops.native.jit import helper, inline, kernel
from pyg_setpool.ops.native.lanes import add_lanes
from pyg_setpool.ops.native.simd import (
    add,
    add_product,
    keep_alive,
    lanes,
    load,
    load_part,
    mul,
    pointer,
    shift,
    store_part,
    zeros,
)

_DEPTH = 256  # terms that are summed at a time, which bounds both rounding and the cache in use


@inline
def _put(c: Any, offset: int, width: int, value: Any, more: bool) -> None:
    store_part(c, offset, width, add(value, load_part(c, offset, width)) if more else value)


@helper
def _block(a: Any, b: Any, c: Any, shape: Any, steps: Any, more: bool) -> None:
    """Up to four rows of the product, two vectors at a time. Missing rows repeat the last."""
    (rows, depth, columns), (a_row, a_term, b_term, c_row), width = shape, steps, lanes(c)
    i1, i2, i3 = min(1, rows - 1), min(2, rows - 1), rows - 1
    a1, a2, a3 = shift(a, i1 * a_row), shift(a, i2 * a_row), shift(a, i3 * a_row)
    j = 0
    while j < columns:
        s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = zeros(c)
        pair, part = columns - j >= 2 * width, min(width, columns - j)
        if pair:
            for k in range(depth):
                u, v, at = load(b, k * b_term + j), load(b, k * b_term + j + width), k * a_term
                s0, t0 = add_product(s0, u, a[at]), add_product(t0, v, a[at])
                s1, t1 = add_product(s1, u, a1[at]), add_product(t1, v, a1[at])
                s2, t2 = add_product(s2, u, a2[at]), add_product(t2, v, a2[at])
                s3, t3 = add_product(s3, u, a3[at]), add_product(t3, v, a3[at])
        else:
            for k in range(depth):
                u, at = load_part(b, k * b_term + j, part), k * a_term
                s0, s1 = add_product(s0, u, a[at]), add_product(s1, u, a1[at])
                s2, s3 = add_product(s2, u, a2[at]), add_product(s3, u, a3[at])
        for _ in range(1 + pair):
            _put(c, j, part, s0, more)
            if rows > 1:
                _put(c, c_row + j, part, s1, more)
            if rows > 2:
                _put(c, 2 * c_row + j, part, s2, more)
            if rows > 3:
                _put(c, 3 * c_row + j, part, s3, more)
            s0, s1, s2, s3, j = t0, t1, t2, t3, j + width


@helper
def _multiply(a: Any, b: Any, c: Any, shape: Any, steps: Any, b_column: int, room: Any) -> None:
    """``c = a @ b``. The columns of ``c`` are adjacent; those of ``b`` are made so, in ``room``."""
    (rows, depth, columns), (a_row, a_term, b_term, c_row) = shape, steps
    for start in range(0, max(depth, 1), _DEPTH):
        terms, right, step = min(_DEPTH, depth - start), shift(b, start * b_term), b_term
        if b_column != 1:
            for j in range(columns):
                for k in range(terms):
                    room[k * columns + j] = right[k * b_term + j * b_column]
            right, step = room, columns
        for i in range(0, rows, 4):
            left, out = shift(a, i * a_row + start * a_term), shift(c, i * c_row)
            block = min(4, rows - i), terms, columns
            _block(left, right, out, block, (a_row, a_term, step, c_row), start > 0)


@kernel
def multiply_sets(
    a: Any, b: Any, c: Any, steps: Any, sizes: Any, ptr: Any, sums: bool, first: int, last: int
) -> None:
    """A product for each group of the sets from ``first`` up to ``last``.

    The arrays give only their addresses, and ``steps`` their strides. With ``sums``, the operands
    are those of ``weighted_sums``, and otherwise those of ``set_products``.
    """
    (p, q, r), (groups, slots, width) = steps, sizes
    room = np.empty(_DEPTH * max(slots, width), c.dtype)
    for s in range(first, last):
        start, rows = ptr[s], ptr[s + 1] - ptr[s]
        if sums:
            at_b, at_c, shape = start, s, (slots, rows, width)
            strides = p[2], p[0], q[0], r[2]
        else:
            at_b, at_c, shape = s, start, (rows, width, slots)
            strides = p[0], p[2], q[3], r[0]
        for g in range(groups if sums or rows else 0):
            left = shift(pointer(a), start * p[0] + g * p[1])
            right = shift(pointer(b), at_b * q[0] + g * q[1])
            out = shift(pointer(c), at_c * r[0] + g * r[1])
            _multiply(left, right, out, shape, strides, q[2], pointer(room))
    keep_alive(room)


@kernel
def softmax_sums(
    shares: Any, values: Any, total: Any, norm: Any, peak: Any, ptr: Any, first: int, last: int
) -> None:
    """The ``Sums`` of the sets from ``first`` up to ``last``. All arrays are contiguous.

    ``shares`` ``[N, slots]`` comes with the logits, and is left with ``exp(logit - peak)``.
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
        left, right = shift(pointer(shares), start * slots), shift(pointer(values), start * width)
        out, shape = shift(pointer(total), s * slots * width), (slots, end - start, width)
        _multiply(left, right, out, shape, (1, slots, width, width), 1, out)


@kernel
def pull_softmax_sums(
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
    """The gradients of the shares and of the values in ``softmax_sums``."""
    slots, width = grad_total.shape[1:]
    room = np.empty(_DEPTH * slots, values.dtype)
    for s in range(first, last):
        start, rows = ptr[s], ptr[s + 1] - ptr[s]
        grad, spare = shift(pointer(grad_total), s * slots * width), pointer(room)
        left, out = (
            shift(pointer(values), start * width),
            shift(pointer(grad_shares), start * slots),
        )
        _multiply(left, grad, out, (rows, width, slots), (width, 1, 1, slots), width, spare)
        left, out = (
            shift(pointer(shares), start * slots),
            shift(pointer(grad_values), start * width),
        )
        _multiply(left, grad, out, (rows, slots, width), (slots, 1, width, width), 1, spare)
        for i in range(start, start + rows):
            for k in range(slots):
                grad_shares[i, k] += grad_norm[s, k]
    keep_alive(room)


@kernel
def attend_few(
    x: Any, ptr: Any, query: Any, key_weight: Any, value_weight: Any, room: Any, out: Any
) -> None:
    """Adds softmax attention to ``out``, slot by slot, with the keys' projection folded in."""
    (heads, slots, width), channels = query.shape, x.shape[1]
    folded, scale = pointer(room), 1 / math.sqrt(width)
    pooled, shares = shift(folded, channels), shift(folded, 2 * channels)
    for i in range(heads * slots):
        first = i // slots * width * channels  # of this head's projections
        keys, values = shift(pointer(key_weight), first), shift(pointer(value_weight), first)
        _mix(shift(pointer(query), i * width), keys, width, channels, folded)
        for s in range(len(ptr) - 1):
            n, rows = ptr[s + 1] - ptr[s], shift(pointer(x), ptr[s] * channels)
            top, mass = -math.inf, 0.0
            for j in range(n):
                shares[j] = _dot(shift(rows, j * channels), folded, channels) * scale
                top = shares[j] if shares[j] > top else top
            for j in range(n):
                shares[j] = math.exp(shares[j] - (0.0 if top == -math.inf else top))
                mass += shares[j]
            for j in range(n):
                shares[j] /= 1.0 if mass == 0 else mass
            _mix(shares, rows, n, channels, pooled)
            result = shift(pointer(out), (s * heads * slots + i) * width)
            for d in range(width):
                result[d] += _dot(shift(values, d * channels), pooled, channels)


@helper
def _mix(factors: Any, rows: Any, count: int, channels: int, out: Any) -> None:
    """``out = factors @ rows``."""
    for c in range(channels):
        out[c] = 0
    for j in range(count):
        factor, row = factors[j], shift(rows, j * channels)
        for c in range(channels):
            out[c] += factor * row[c]


@helper
def _dot(a: Any, b: Any, channels: int) -> float:
    step = lanes(a)
    even = odd = zeros(a)
    whole = channels & -2 * step
    for c in range(0, whole, 2 * step):
        even = add(even, mul(load(a, c), load(b, c)))
        odd = add(odd, mul(load(a, c + step), load(b, c + step)))
    total = add_lanes(add(even, odd))
    for c in range(whole, channels):
        total += a[c] * b[c]
    return total
