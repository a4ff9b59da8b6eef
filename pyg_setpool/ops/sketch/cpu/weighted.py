"""Numba kernels for the sketch of weighted elements. An empty output is not computed."""

from typing import Any

import numpy as np

from pyg_setpool.ops.cpu.jit import inline, kernel
from pyg_setpool.ops.sketch.cpu.kernels import BLOCK


@kernel
def sketch(
    z: Any,
    weight: Any,
    bins: Any,
    ptr: Any,
    total: Any,
    mass: Any,
    count: Any,
    first: int,
    last: int,
) -> None:
    """Like ``kernels.sketch``, with weights."""
    num_bins, counted = total.shape[2], count.shape[2] > 0
    cells = np.zeros((min(BLOCK, last - first), num_bins + 1, 3 if counted else 2))
    for s in range(len(ptr) - 1):
        for a in range(first, last, BLOCK):
            b = min(a + BLOCK, last)
            for i in range(ptr[s], ptr[s + 1]):
                row, row_bins, w = z[i, a:b], bins[i, a:b], np.float64(weight[i])
                for c in range(b - a):
                    cells[c, np.uint32(row_bins[c]), 0] += w * row[c]
                    cells[c, np.uint32(row_bins[c]), 1] += w
                    if counted and w > 0:
                        cells[c, np.uint32(row_bins[c]), 2] += 1
            for c in range(b - a):
                sums, masses, line = total[s, a + c], mass[s, a + c], cells[c].ravel()
                if counted:
                    counts = count[s, a + c]
                    for k in range(num_bins):
                        sums[k], masses[k] = line[3 * k], line[3 * k + 1]
                        counts[k] = line[3 * k + 2]
                else:
                    for k in range(num_bins):
                        sums[k], masses[k] = line[2 * k], line[2 * k + 1]
                line[:] = 0


@kernel
def sketch_backward(
    z: Any,
    weight: Any,
    bins: Any,
    ptr: Any,
    grad_total: Any,
    grad_mass: Any,
    grad_z: Any,
    grad_weight: Any,
    first: int,
    last: int,
) -> None:
    """Works on a range of rows, not channels, since a weight's gradient sums over channels."""
    for s in range(len(ptr) - 1):
        total_grads, mass_grads = grad_total[s], grad_mass[s]
        for i in range(max(ptr[s], first), min(ptr[s + 1], last)):
            row, row_bins, out, w = z[i], bins[i], grad_z[i], weight[i]
            if len(grad_weight) == 0:
                for c in range(len(row)):
                    out[c] = w * total_grads[c, np.uint32(row_bins[c])]
            else:
                slope = 0.0
                for c in range(len(row)):
                    grad = total_grads[c, np.uint32(row_bins[c])]
                    out[c] = w * grad
                    slope += np.float64(grad) * row[c] + mass_grads[c, np.uint32(row_bins[c])]
                grad_weight[i] = slope


@inline
def _pool_channel(
    total: Any,
    mass: Any,
    weight: Any,
    grad: float,
    grad_total: Any,
    grad_weight: Any,
    moves: Any,
) -> tuple[float, float]:
    """Like ``kernels._pool_channel``, for masses. Also returns a term of the masses' gradient.

    The gradient of a bin's mass is that term plus its entry of ``moves``. More mass in a bin
    lengthens all bands, and shifts the later bins. At each cut, that moves some of the mean of the
    cut's bin from one band to the other.
    """
    size, knots, backward = 0.0, len(weight), len(grad_total) > 0
    for k in range(len(mass)):
        size += mass[k]
    size = size if size > 0 else 1.0
    grad = grad / size
    out, end, passed, stretch = 0.0, 0.0, 0.0, 0.0
    knot, cut = 0, size if knots > 1 else np.inf  # the band, and its end
    for k in range(len(mass)):
        start = end
        end += mass[k]
        slope, moved = np.float64(weight[knot]) * knots, passed
        if end * knots <= cut:
            if backward:
                grad_weight[knot] += grad * knots * total[k]
        else:
            row_bins, cut_count = start * knots, np.float64(mass[k])
            slope, mean = np.float64(0), total[k] / cut_count
            while end * knots > cut:
                slope += (cut - row_bins) / cut_count * weight[knot]
                if backward:
                    grad_weight[knot] += grad * (cut - row_bins) * mean
                    jump = (np.float64(weight[knot]) - weight[knot + 1]) * mean
                    moved += jump * ((end * knots - cut) / cut_count)
                    passed += jump * knots
                    stretch += jump * (knot + 1)
                knot, row_bins = knot + 1, cut
                cut = (knot + 1) * size if knot + 1 < knots else np.inf
            slope += (end * knots - row_bins) / cut_count * weight[knot]
            if backward:
                grad_weight[knot] += grad * (end * knots - row_bins) * mean
        out += slope * total[k]
        if backward:
            grad_total[k], moves[k] = grad * slope, grad * moved
    return out / size, grad * (stretch - passed - out / size)


@kernel
def pool_quantiles(total: Any, mass: Any, weight: Any, out: Any, first: int, last: int) -> None:
    """Of the channels from ``first`` up to ``last``."""
    empty = np.empty(0, total.dtype)
    for s in range(len(total)):
        for c in range(first, last):
            out[s, c] = _pool_channel(total[s, c], mass[s, c], weight[c], 0.0, empty, empty, empty)[
                0
            ]


@kernel
def pool_quantiles_backward(
    total: Any,
    mass: Any,
    weight: Any,
    grad: Any,
    grad_total: Any,
    grad_mass: Any,
    grad_weight: Any,
    first: int,
    last: int,
) -> None:
    sums, moves = np.empty(weight.shape[1]), np.empty(total.shape[2])
    for c in range(first, last):
        sums[:] = 0
        for s in range(len(total)):
            common = _pool_channel(
                total[s, c], mass[s, c], weight[c], grad[s, c], grad_total[s, c], sums, moves
            )[1]
            out = grad_mass[s, c]
            for k in range(len(out)):
                out[k] = moves[k] + common
        for knot in range(len(sums)):
            grad_weight[c, knot] = sums[knot]
