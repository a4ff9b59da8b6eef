"""The Numba kernel for fixed bins. It works on the channels from ``first`` up to ``last``."""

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
