"""Compare pools as the `pyg-setpool` command does. Only `compare` and `report` are public."""

from pyg_setpool.bench.cli.api import compare, report

__all__ = ["compare", "report"]
