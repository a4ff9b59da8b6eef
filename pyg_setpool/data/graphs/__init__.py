"""Graph datasets: TU files, molecules, folders of graph files, and graphs in memory."""

from pyg_setpool.data.graphs.dataset import Graphs
from pyg_setpool.data.graphs.read import BUILT_IN, count_graphs, read_graphs

__all__ = ["BUILT_IN", "Graphs", "count_graphs", "read_graphs"]
