"""Compare pools as the `pyg-setpool` command does. Only `compare` and `report` are public."""

from pyg_setpool.bench.results.report import report
from pyg_setpool.bench.run.runner import compare

__all__ = ["compare", "report"]
