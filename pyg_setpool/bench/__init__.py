"""Compare pools as the `pyg-setpool` command does. Only `compare` and `report` are public."""

from pyg_setpool.bench.reports import report
from pyg_setpool.bench.runner import compare

__all__ = ["compare", "report"]
