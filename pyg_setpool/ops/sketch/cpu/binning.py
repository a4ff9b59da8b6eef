"""Numba kernels that assign values to bins, in the channels from ``first`` up to ``last``."""

import math
from typing import Any

import numpy as np

from pyg_setpool.ops.cpu.jit import kernel
from pyg_setpool.ops.sketch.bins import OCTAVE, OCTAVES, ONE


@kernel
def fixed_bins(
    z: Any, centre: Any, gain: Any, layout: Any, bins: Any, first: int, last: int
) -> None:
    """Computes ``bins.find_bins``. ``layout`` holds the number of bins."""
    num_bins, centre, gain = layout[0], centre[first:last], gain[first:last]
    for i in range(len(z)):
        row, out = z[i, first:last], bins[i, first:last]
        for c in range(last - first):
            distance = np.float32((row[c] - centre[c]) * gain[c])
            bits = int(np.float32(abs(distance) + np.float32(1)).view(np.uint32)) & 0x7FFFFFFF
            level = np.uint32(min(bits - ONE, OCTAVES * OCTAVE - 1))
            scaled = np.uint64(level) * np.uint64(np.uint32(num_bins)) // np.uint64(OCTAVE)
            steps = np.int32(np.uint32(scaled) // np.uint32(OCTAVES))
            out[c] = (num_bins - 1 - steps if distance < 0 else num_bins + steps) >> 1


@kernel
def value_range(z: Any, weight: Any, ptr: Any, low: Any, high: Any, first: int, last: int) -> None:
    """Widens ``low`` and ``high`` to each set's finite values. ``weight`` may be empty."""
    for s in range(len(ptr) - 1):
        lows, highs = low[s, first:last], high[s, first:last]
        for i in range(ptr[s], ptr[s + 1]):
            if len(weight) > 0 and weight[i] == 0:
                continue
            row = z[i, first:last]
            for c in range(last - first):
                value = row[c]
                lows[c] = value if (value < lows[c]) & (value > -np.inf) else lows[c]
                highs[c] = value if (value > highs[c]) & (value < np.inf) else highs[c]


@kernel
def adaptive_bins(
    z: Any, ptr: Any, gain: Any, first_cell: Any, layout: Any, bins: Any, first: int, last: int
) -> None:
    """Computes ``grid.find_bins``.

    ``gain`` is 1 / width, and ``layout`` holds the number of bins and their ``subdivision``.
    """
    last_bin, per_octave, octaves = np.float64(layout[0] - 1), layout[1], layout[2]
    bias = 1023 + int(math.log2(per_octave))
    for s in range(len(ptr) - 1):
        scale, start = gain[s, first:last], first_cell[s, first:last]
        for i in range(ptr[s], ptr[s + 1]):
            row, out = z[i, first:last], bins[i, first:last]
            for c in range(last - first):
                distance = np.float64(abs(np.float64(row[c]) * scale[c]))
                exponent = ((int(distance.view(np.int64)) >> 52) & 0x7FF) - bias
                exponent = min(max(exponent, -octaves), 0)
                per_width = np.int64((1023 - exponent) << 52).view(np.float64)
                cell = np.floor(distance * per_width) + np.int32(per_octave * (exponent + octaves))
                position = (-1 - cell if row[c] < 0 else cell) - start[c]
                position = position if position < last_bin else last_bin  # also for NaN
                out[c] = np.int32(position if position > 0 else 0.0)
