"""The sketch primitive: per set and channel, the count and the sum of the values in fixed bins."""

from pyg_setpool.ops.sketch.bins import bin_edges, gain_of
from pyg_setpool.ops.sketch.error import error_bound
from pyg_setpool.ops.sketch.reference import quantiles, sketch

__all__ = ["bin_edges", "error_bound", "gain_of", "quantiles", "sketch"]
