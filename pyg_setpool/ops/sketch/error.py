"""How far a sketch's quantiles can lie from those of the values themselves."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool.ops.sketch.reference import divisor, find_cuts


def error_bound(total: Tensor, mass: Tensor, count: Tensor, edges: Tensor, knots: int) -> Tensor:
    """For each quantile, ``[sets, C, knots]``, rounding aside. ``mass`` may be ``count``.

    Only a bin that a cut parts can err. Its mean overstates the values before the cut by as much
    as it understates those after it, and neither lie beyond the bin's edges.
    """
    at, before, after, size = find_cuts(mass, knots)
    held, edges = count.gather(2, at), edges.expand(*at.shape[:2], -1)
    mean = total.gather(2, at) / divisor(mass.gather(2, at))
    rounding = 4 * torch.finfo(mean.dtype).eps * mean.abs()
    below = (mean - edges.gather(2, at) - rounding).clamp(min=0)
    above = (edges.gather(2, at + 1) - mean - rounding).clamp(min=0)
    moved = (before * below).minimum(after * above).masked_fill((held < 2) | (before <= 0), 0)
    # What a band gains at its end it may have lost at its start, so the two do not add.
    return (moved.maximum(F.pad(moved, (0, 1))[..., 1:]) / size).to(total.dtype)
