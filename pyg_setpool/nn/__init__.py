"""The pooling operators."""

from pyg_setpool.nn.fspool import FSPoolAggregation
from pyg_setpool.nn.pswe import PSWEAggregation

__all__ = ["FSPoolAggregation", "PSWEAggregation"]
