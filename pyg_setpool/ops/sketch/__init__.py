"""The sketch primitive: per set and channel, the count and the sum of the values in fixed bins."""

from types import ModuleType

from torch import Tensor

from pyg_setpool.ops.backend import choose_backend
from pyg_setpool.ops.sketch import function, reference
from pyg_setpool.ops.sketch.bins import bin_edges, gain_of
from pyg_setpool.ops.sketch.error import error_bound
from pyg_setpool.ops.sketch.reference import quantiles
from pyg_setpool.segments import Segments, values_are_readable

__all__ = ["bin_edges", "error_bound", "gain_of", "quantiles", "sketch", "weigh"]


def sketch(
    z: Tensor, segments: Segments, centre: Tensor, gain: Tensor, num_bins: int
) -> tuple[Tensor, Tensor]:
    """Takes ``z`` ``[N, C]``, grouped by set. Gives totals and counts, ``[sets, C, bins]``."""
    return _backend(z).sketch(z, segments, centre, gain, num_bins)


def weigh(total: Tensor, count: Tensor, weight: Tensor) -> Tensor:
    """The sum of a sketch's ``quantiles`` under ``weight`` ``[C, knots]``: ``[sets, C]``."""
    return _backend(total).weigh(total, count, weight)


def _backend(x: Tensor) -> ModuleType:
    return function if values_are_readable(x) and choose_backend(x.device) == "numba" else reference
