"""Numba kernels for the sketch. Each works on the channels from ``first`` up to ``last``."""

from typing import Any

import numpy as np

from pyg_setpool.ops.cpu.jit import inline, kernel

BLOCK = 128  # channels at a time, so that their bins stay in the cache


@kernel
def sketch(z: Any, bins: Any, ptr: Any, total: Any, count: Any, first: int, last: int) -> None:
    num_bins = total.shape[2]
    # Sums and counts are interleaved. The extra bin keeps the channels' busiest bins in different
    # cache sets.
    cells = np.zeros((min(BLOCK, last - first), num_bins + 1, 2))
    for s in range(len(ptr) - 1):
        for a in range(first, last, BLOCK):
            b = min(a + BLOCK, last)
            for i in range(ptr[s], ptr[s + 1]):
                row, row_bins = z[i, a:b], bins[i, a:b]
                for c in range(b - a):
                    cells[c, np.uint32(row_bins[c]), 0] += row[c]
                    cells[c, np.uint32(row_bins[c]), 1] += 1
            for c in range(b - a):
                sums, counts, line = total[s, a + c], count[s, a + c], cells[c].ravel()
                for k in range(num_bins):
                    sums[k], counts[k] = line[2 * k], line[2 * k + 1]
                line[:] = 0


@kernel
def sketch_backward(bins: Any, ptr: Any, grad: Any, grad_z: Any, first: int, last: int) -> None:
    for s in range(len(ptr) - 1):
        table = grad[s, first:last]
        for i in range(ptr[s], ptr[s + 1]):
            row_bins, out = bins[i, first:last], grad_z[i, first:last]
            for c in range(last - first):
                out[c] = table[c, np.uint32(row_bins[c])]


@inline
def _pool_channel(
    total: Any, count: Any, weight: Any, grad: float, grad_total: Any, grad_weight: Any
) -> float:
    """Returns one channel's weighted sum of quantiles, and writes any non-empty gradients.

    Lengths are those of ``reference.Cuts``, where a bin is ``knots`` times its count long.
    """
    size, knots, backward = max(count.sum(), 1), len(weight), len(grad_total) > 0
    out, grad, knot, remaining = 0.0, grad / size, 0, size
    for k in range(len(count)):
        slope = np.float64(weight[knot]) * knots  # d result / d total[k], times size
        if count[k] > 0:
            length = count[k] * knots
            if length < remaining:
                remaining -= length
                if backward:
                    grad_weight[knot] += grad * knots * total[k]
            else:
                slope, share = np.float64(0), 1 / count[k]
                while length > 0:
                    step = min(length, remaining)
                    slope += step * share * weight[knot]
                    if backward:
                        grad_weight[knot] += grad * step * share * total[k]
                    length, remaining = length - step, remaining - step
                    if remaining == 0:
                        knot, remaining = min(knot + 1, knots - 1), size
            out += slope * total[k]
        if backward:
            grad_total[k] = grad * slope
    return out / size


@kernel
def pool_quantiles(total: Any, count: Any, weight: Any, out: Any, first: int, last: int) -> None:
    empty = np.empty(0, total.dtype)
    for s in range(len(total)):
        for c in range(first, last):
            out[s, c] = _pool_channel(total[s, c], count[s, c], weight[c], 0.0, empty, empty)


@kernel
def pool_quantiles_backward(
    total: Any,
    count: Any,
    weight: Any,
    grad: Any,
    grad_total: Any,
    grad_weight: Any,
    first: int,
    last: int,
) -> None:
    sums = np.empty(weight.shape[1])
    for c in range(first, last):
        sums[:] = 0
        for s in range(len(total)):
            _pool_channel(total[s, c], count[s, c], weight[c], grad[s, c], grad_total[s, c], sums)
        for knot in range(len(sums)):
            grad_weight[c, knot] = sums[knot]
