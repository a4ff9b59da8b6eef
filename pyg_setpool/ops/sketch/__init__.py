"""The sketch primitive: per set and channel, the count and the sum of the values in fixed bins.

With weights, a bin's mass stands in for its count. A floating-point ``count`` is such a mass.
"""

from types import ModuleType

from torch import Tensor

from pyg_setpool import _onnx
from pyg_setpool.ops.backend import choose_backend
from pyg_setpool.ops.sketch import autograd, reference
from pyg_setpool.ops.sketch.bins import bin_edges, gain_of
from pyg_setpool.ops.sketch.error import error_bound
from pyg_setpool.ops.sketch.reference import quantiles
from pyg_setpool.segments import Segments, values_are_readable

__all__ = ["bin_edges", "error_bound", "gain_of", "quantiles", "sketch", "weigh", "weighted_sketch"]


def sketch(
    z: Tensor, segments: Segments, centre: Tensor, gain: Tensor, num_bins: int
) -> tuple[Tensor, Tensor]:
    """Takes ``z`` ``[N, C]``, grouped by set. Gives totals and counts, ``[sets, C, bins]``."""
    return _backend(z).sketch(z, segments, centre, gain, num_bins)


def weighted_sketch(
    z: Tensor, segments: Segments, centre: Tensor, gain: Tensor, num_bins: int, counted: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """``sketch`` under ``segments.weight``. Gives weighted totals, masses, and the counts of the
    elements of positive weight, which have no bins unless ``counted``."""
    assert segments.weight is not None
    weight = segments.weight.to(z.dtype)
    return _backend(z).weighted_sketch(z, weight, segments.ptr, centre, gain, num_bins, counted)


def weigh(total: Tensor, count: Tensor, weight: Tensor) -> Tensor:
    """The sum of a sketch's ``quantiles`` under ``weight`` ``[C, knots]``: ``[sets, C]``."""
    return _backend(total).weigh(total, count, weight)


def _backend(x: Tensor) -> ModuleType:
    _onnx.refuse("Streaming PSWE", 'Use PSWEAggregation with quantiles="barycentric"')
    return autograd if values_are_readable(x) and choose_backend(x.device) == "numba" else reference
