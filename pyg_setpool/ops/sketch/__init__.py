"""The sketch primitive: per set and channel, the count and the sum of the values in each bin.

With weights, a bin's mass stands in for its count. A floating-point ``count`` is such a mass.
"""

from types import ModuleType

import torch
from torch import Tensor

from pyg_setpool import _onnx
from pyg_setpool.ops.backend import choose_backend
from pyg_setpool.ops.sketch import autograd, grid, reference
from pyg_setpool.ops.sketch.bins import bin_edges, gain_of
from pyg_setpool.ops.sketch.error import error_bound
from pyg_setpool.ops.sketch.reference import quantiles
from pyg_setpool.segments import Segments, values_are_readable

__all__ = [
    "adaptive_bins",
    "bin_edges",
    "empty_range",
    "error_bound",
    "fixed_bins",
    "gain_of",
    "grid",
    "quantiles",
    "sketch",
    "value_range",
    "weigh",
    "weighted_sketch",
]


def empty_range(like: Tensor, *shape: int) -> tuple[Tensor, Tensor]:
    """The least and the greatest of no values."""
    largest = torch.finfo(like.dtype).max
    return like.new_full(shape, largest), like.new_full(shape, -largest)


def value_range(z: Tensor, segments: Segments) -> tuple[Tensor, Tensor]:
    """The least and the greatest finite values of positive weight, ``[sets, C]`` each.

    Here and below, ``z`` is ``[N, C]`` and grouped by set.
    """
    start = empty_range(z, segments.num_sets, z.size(1))
    return _backend(z).value_range(z.detach(), segments, *start)


def adaptive_bins(z: Tensor, segments: Segments, layout: grid.Grid) -> Tensor:
    """The bin of each value, under its own set's grid."""
    return _backend(z).adaptive_bins(z.detach(), segments, layout)


def fixed_bins(z: Tensor, centre: Tensor, gain: Tensor, num_bins: int) -> Tensor:
    """The bin of each value, under bins that all sets share."""
    if not centre.shape == gain.shape == z.shape[1:]:
        raise ValueError(
            f"Expected a centre and a scale for each of {z.size(1)} slices, got shapes "
            f"{list(centre.shape)} and {list(gain.shape)}. Set them with calibrate()"
        )
    return _backend(z).fixed_bins(z.detach(), centre, gain, num_bins)


def sketch(z: Tensor, bins: Tensor, segments: Segments, num_bins: int) -> tuple[Tensor, Tensor]:
    """The bins' totals and counts, ``[sets, C, bins]``."""
    return _backend(z).sketch(z, bins, segments.ptr, num_bins)


def weighted_sketch(
    z: Tensor, bins: Tensor, segments: Segments, num_bins: int, counted: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """``sketch`` under ``segments.weight``. Gives weighted totals, masses, and the counts of the
    elements of positive weight, which have no bins unless ``counted``."""
    assert segments.weight is not None
    weight = segments.weight.to(z.dtype)
    return _backend(z).weighted_sketch(z, weight, bins, segments.ptr, num_bins, counted)


def weigh(total: Tensor, count: Tensor, weight: Tensor) -> Tensor:
    """The sum of a sketch's ``quantiles`` under ``weight`` ``[C, knots]``: ``[sets, C]``."""
    return _backend(total).weigh(total, count, weight)


def _backend(x: Tensor) -> ModuleType:
    _onnx.refuse("Streaming PSWE", 'Use PSWEAggregation with quantiles="barycentric"')
    return autograd if values_are_readable(x) and choose_backend(x.device) == "numba" else reference
