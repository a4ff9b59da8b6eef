"""Expressive set pooling for PyTorch Geometric."""

from pyg_setpool.nn import FSPoolAggregation, PSWEAggregation
from pyg_setpool.ops.backend import use_backend

__version__ = "0.1.0"

__all__ = [
    "FSPoolAggregation",
    "PSWEAggregation",
    "use_backend",
]
