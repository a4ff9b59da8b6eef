"""Bins that are fixed around a centre. Saved states depend on them, so they must never change.

With d = |value - centre| / scale, the bins are even in log2(1 + 8 d), up to about d = 1,000 on
either side; the outer two go on for ever. The logarithm is the one that a float32's bits spell:
exact at powers of two and linear between them. It is cheap, and the same on every device.
"""

import torch
from torch import Tensor

from pyg_setpool import _compat

FINENESS = 8
OCTAVES = 13
ONE = 0x3F800000  # the bits of 1.0
OCTAVE = 2**23  # what a doubling adds to the bits


def gain_of(scale: Tensor) -> Tensor:
    return FINENESS / scale.clamp(min=1e-30)


def find_bins(z: Tensor, centre: Tensor, gain: Tensor, num_bins: int) -> Tensor:
    """The bin of each value of ``z`` ``[N, C]``. A NaN goes to an outer bin."""
    distance = ((z - centre) * gain).float()
    bits = _bits_of(distance.abs() + 1)
    steps = (bits - ONE).long() * num_bins // (OCTAVES * OCTAVE)  # in half bins
    place = torch.where(distance < 0, num_bins - 1 - steps, num_bins + steps)
    return (place >> 1).clamp(0, num_bins - 1)


def _bits_of(x: Tensor) -> Tensor:
    """Of values from 1 up, and NaN."""
    if not _compat.transforms_active():
        return x.view(torch.int32) & 0x7FFFFFFF
    # Under vmap, torch 2.8 cannot view another dtype.
    mantissa, exponent = x.nan_to_num(nan=2.0**100).frexp()
    return (exponent + 125) * OCTAVE + (mantissa * (2 * OCTAVE)).int()


def bin_edges(centre: Tensor, gain: Tensor, num_bins: int) -> Tensor:
    """``[C, num_bins + 1]``, from minus to plus infinity."""
    steps = torch.arange(-num_bins, num_bins + 1, 2, device=centre.device)
    level = steps.abs().to(centre.dtype) * OCTAVES / num_bins
    distance = (level.floor().exp2() * (1 + level.frac()) - 1).masked_fill(
        steps.abs() == num_bins, torch.inf
    )
    return centre[:, None] + distance * steps.sign() / gain[:, None]
