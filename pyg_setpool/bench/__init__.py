"""What the `pyg-setpool` command does. Only `compare`, `predict` and `report` are public."""

from pyg_setpool.bench.cli.api import compare, predict, report

__all__ = ["compare", "predict", "report"]
