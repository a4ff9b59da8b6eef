"""Fixed bins around a centre. Saved states depend on them, so they must never change.

With d = |value - centre| / scale, the bins have equal widths in log2(1 + 8 d), up to about d =
1,000 on either side. The outer two are unbounded. The logarithm is read from the bits of a float32:
it is exact at powers of two and linear between them. That is cheap, and the same on every device.
"""

import torch
from torch import Tensor

from pyg_setpool.ops.sketch.rounding import view_as

FINENESS = 8
OCTAVES = 13
ONE = 0x3F800000  # the bits of 1.0
OCTAVE = 2**23  # what a doubling adds to the bits


def gain_for_scale(scale: Tensor) -> Tensor:
    return FINENESS / scale.clamp(min=1e-30)


def find_bins(z: Tensor, centre: Tensor, gain: Tensor, num_bins: int) -> Tensor:
    """Returns the bin of each value of ``z`` ``[N, C]``. A NaN goes to an outer bin."""
    distance = ((z - centre) * gain).float()
    bits = view_as(distance.abs() + 1, torch.int32) & 0x7FFFFFFF  # a NaN may have a sign
    steps = (bits - ONE).long() * num_bins // (OCTAVES * OCTAVE)  # in half bins
    position = torch.where(distance < 0, num_bins - 1 - steps, num_bins + steps)
    return (position >> 1).clamp(0, num_bins - 1)


def bin_edges(centre: Tensor, gain: Tensor, num_bins: int) -> tuple[Tensor, Tensor]:
    """Returns the lower and upper edges ``[C, num_bins]``, from minus to plus infinity."""
    steps = torch.arange(-num_bins, num_bins + 1, 2, device=centre.device)
    level = steps.abs().to(centre.dtype) * OCTAVES / num_bins
    distance = (level.floor().exp2() * (1 + level.frac()) - 1).masked_fill(
        steps.abs() == num_bins, torch.inf
    )
    edges = centre[:, None] + distance * steps.sign() / gain[:, None]
    return edges[:, :-1], edges[:, 1:]
