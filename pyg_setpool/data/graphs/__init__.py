"""Graph datasets: TU files, OGB molecules, folders of graph files, and graphs in memory."""

from pyg_setpool.data.graphs.dataset import Graphs
from pyg_setpool.data.graphs.read import BUILT_IN, holds_graphs, read_graphs

__all__ = ["BUILT_IN", "Graphs", "holds_graphs", "read_graphs"]
