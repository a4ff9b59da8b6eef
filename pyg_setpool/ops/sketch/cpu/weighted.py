"""Numba kernels for the sketch of weighted elements. Outputs that are empty are not wanted."""

from typing import Any

import numpy as np

from pyg_setpool.ops.native.jit import inline, kernel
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
    """Of the channels from ``first`` up to ``last``, laid out as in ``kernels.sketch``."""
    num_bins, counted = total.shape[2], count.shape[2] > 0
    cells = np.zeros((min(BLOCK, last - first), num_bins + 1, 3 if counted else 2))
    for s in range(len(ptr) - 1):
        for a in range(first, last, BLOCK):
            b = min(a + BLOCK, last)
            for i in range(ptr[s], ptr[s + 1]):
                row, at, w = z[i, a:b], bins[i, a:b], np.float64(weight[i])
                for c in range(b - a):
                    cells[c, np.uint32(at[c]), 0] += w * row[c]
                    cells[c, np.uint32(at[c]), 1] += w
                    if counted and w > 0:
                        cells[c, np.uint32(at[c]), 2] += 1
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
    """Of the rows from ``first`` up to ``last``, since a weight's gradient sums over channels."""
    for s in range(len(ptr) - 1):
        by_total, by_mass = grad_total[s], grad_mass[s]
        for i in range(max(ptr[s], first), min(ptr[s + 1], last)):
            row, at, out, w = z[i], bins[i], grad_z[i], weight[i]
            if len(grad_weight) == 0:
                for c in range(len(row)):
                    out[c] = w * by_total[c, np.uint32(at[c])]
            else:
                slope = 0.0
                for c in range(len(row)):
                    grad = by_total[c, np.uint32(at[c])]
                    out[c] = w * grad
                    slope += np.float64(grad) * row[c] + by_mass[c, np.uint32(at[c])]
                grad_weight[i] = slope


@inline
def _walk(
    total: Any,
    mass: Any,
    weight: Any,
    grad: float,
    grad_total: Any,
    grad_weight: Any,
    moves: Any,
) -> tuple[float, float]:
    """``kernels._walk`` for masses. The gradient of a bin's mass is its entry of ``moves`` plus the
    second result.

    More mass in a bin lengthens all bands, and pushes what follows along the line. At each cut,
    that moves some of the mean of the cut's bin from one band to the other.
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
            at, held = start * knots, np.float64(mass[k])
            slope, mean = np.float64(0), total[k] / held
            while end * knots > cut:
                slope += (cut - at) / held * weight[knot]
                if backward:
                    grad_weight[knot] += grad * (cut - at) * mean
                    jump = (np.float64(weight[knot]) - weight[knot + 1]) * mean
                    moved += jump * ((end * knots - cut) / held)
                    passed += jump * knots
                    stretch += jump * (knot + 1)
                knot, at = knot + 1, cut
                cut = (knot + 1) * size if knot + 1 < knots else np.inf
            slope += (end * knots - at) / held * weight[knot]
            if backward:
                grad_weight[knot] += grad * (end * knots - at) * mean
        out += slope * total[k]
        if backward:
            grad_total[k], moves[k] = grad * slope, grad * moved
    return out / size, grad * (stretch - passed - out / size)


@kernel
def weigh(total: Any, mass: Any, weight: Any, out: Any, first: int, last: int) -> None:
    """Of the channels from ``first`` up to ``last``."""
    nothing = np.empty(0, total.dtype)
    for s in range(len(total)):
        for c in range(first, last):
            out[s, c] = _walk(total[s, c], mass[s, c], weight[c], 0.0, nothing, nothing, nothing)[0]


@kernel
def weigh_backward(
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
            common = _walk(
                total[s, c], mass[s, c], weight[c], grad[s, c], grad_total[s, c], sums, moves
            )[1]
            out = grad_mass[s, c]
            for k in range(len(out)):
                out[k] = moves[k] + common
        for knot in range(len(sums)):
            grad_weight[c, knot] = sums[knot]
