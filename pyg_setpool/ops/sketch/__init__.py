"""The sketch primitive: per set and channel, the count and the sum of the values in each bin.

With weights, a bin's mass (its total weight) replaces its count: a floating-point ``count`` is a
mass. All functions take ``z`` ``[N, C]`` grouped by set.
"""

from types import ModuleType

from torch import Tensor

from pyg_setpool.ops.backend import choose_backend
from pyg_setpool.ops.sketch import autograd, reference
from pyg_setpool.ops.sketch.adaptive import AdaptiveBins
from pyg_setpool.ops.sketch.bins import bin_edges, gain_for_scale
from pyg_setpool.ops.sketch.reference import error_bound, quantiles
from pyg_setpool.segments import Segments, values_are_readable

__all__ = [
    "AdaptiveBins",
    "bin_edges",
    "error_bound",
    "fixed_bins",
    "gain_for_scale",
    "pool_quantiles",
    "quantiles",
    "sketch",
    "weighted_sketch",
]


def fixed_bins(z: Tensor, centre: Tensor, gain: Tensor, num_bins: int) -> Tensor:
    """Returns the bin of each value, in bins that all sets share."""
    if not centre.shape == gain.shape == z.shape[1:]:
        raise ValueError(
            f"Expected a centre and a scale for each of {z.size(1)} slices, got shapes "
            f"{list(centre.shape)} and {list(gain.shape)}. Set them with calibrate()"
        )
    return _backend(z).fixed_bins(z.detach(), centre, gain, num_bins)


def sketch(z: Tensor, bins: Tensor, segments: Segments, num_bins: int) -> tuple[Tensor, Tensor]:
    """Returns the bins' totals and counts, ``[sets, C, bins]`` each."""
    return _backend(z).sketch(z, bins, segments.ptr, num_bins)


def weighted_sketch(
    z: Tensor, bins: Tensor, segments: Segments, num_bins: int, counted: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Like ``sketch``, with ``segments.weight``. Returns weighted totals, masses and counts.

    The counts are of the elements of positive weight. They are empty unless ``counted``.
    """
    assert segments.weight is not None
    weight = segments.weight.to(z.dtype)
    return _backend(z).weighted_sketch(z, weight, bins, segments.ptr, num_bins, counted)


def pool_quantiles(total: Tensor, count: Tensor, weight: Tensor) -> Tensor:
    """Returns the sum of the ``quantiles`` times ``weight`` ``[C, knots]``: ``[sets, C]``."""
    return _backend(total).pool_quantiles(total, count, weight)


def _backend(x: Tensor) -> ModuleType:
    return autograd if values_are_readable(x) and choose_backend(x.device) == "numba" else reference
