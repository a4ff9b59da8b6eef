"""What the `pyg-setpool` command does. Only the functions listed here are public."""

from pyg_setpool.bench.cli.api import compare, load, predict, report

__all__ = ["compare", "load", "predict", "report"]
