"""Fixed bins around a centre. Saved states depend on them, so they must never change.

With d = |value - centre| / scale, the bins have equal widths in log2(1 + 8 d), up to about d =
1,000 on either side. The outer two are unbounded. The logarithm is read from the bits of a float32:
it is exact at powers of two and linear between them. That is cheap, and the same on every device.
"""

import torch
from torch import Tensor

from pyg_setpool import _compat

FINENESS = 8
OCTAVES = 13
ONE = 0x3F800000  # the bits of 1.0
OCTAVE = 2**23  # what a doubling adds to the bits


def gain_for_scale(scale: Tensor) -> Tensor:
    return FINENESS / scale.clamp(min=1e-30)


def find_bins(z: Tensor, centre: Tensor, gain: Tensor, num_bins: int) -> Tensor:
    """Returns the bin of each value of ``z`` ``[N, C]``. A NaN goes to an outer bin."""
    distance = ((z - centre) * gain).float()
    bits = _bits_of(distance.abs() + 1)
    steps = (bits - ONE).long() * num_bins // (OCTAVES * OCTAVE)  # in half bins
    position = torch.where(distance < 0, num_bins - 1 - steps, num_bins + steps)
    return (position >> 1).clamp(0, num_bins - 1)


def _bits_of(x: Tensor) -> Tensor:
    """Returns the bits of float32 values that are at least 1, or NaN."""
    if not _compat.transforms_active():
        return x.view(torch.int32) & 0x7FFFFFFF
    # Under vmap, torch 2.8 cannot view another dtype.
    mantissa, exponent = x.nan_to_num(nan=2.0**100).frexp()
    return (exponent + 125) * OCTAVE + (mantissa * (2 * OCTAVE)).int()


def bin_edges(centre: Tensor, gain: Tensor, num_bins: int) -> Tensor:
    """Returns the edges ``[C, num_bins + 1]``, from minus to plus infinity."""
    steps = torch.arange(-num_bins, num_bins + 1, 2, device=centre.device)
    level = steps.abs().to(centre.dtype) * OCTAVES / num_bins
    distance = (level.floor().exp2() * (1 + level.frac()) - 1).masked_fill(
        steps.abs() == num_bins, torch.inf
    )
    return centre[:, None] + distance * steps.sign() / gain[:, None]
