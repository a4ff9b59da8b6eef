"""Expressive set pooling for PyTorch Geometric."""

from pyg_setpool import testing
from pyg_setpool.nn import (
    ISAB,
    SAB,
    DiffEMAggregation,
    FSPoolAggregation,
    PMAAggregation,
    PSWEAggregation,
    SSEAggregation,
    StreamingPSWEAggregation,
    UMBCAggregation,
)
from pyg_setpool.ops.backend import use_backend

__version__ = "0.1.0"

__all__ = [
    "ISAB",
    "SAB",
    "DiffEMAggregation",
    "FSPoolAggregation",
    "PMAAggregation",
    "PSWEAggregation",
    "SSEAggregation",
    "StreamingPSWEAggregation",
    "UMBCAggregation",
    "testing",
    "use_backend",
]
