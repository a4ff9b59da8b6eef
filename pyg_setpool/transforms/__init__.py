"""Point clouds to kNN graphs, and images to sets."""

from pyg_setpool.transforms.images import grid_set, patch_set
from pyg_setpool.transforms.knn import KNNGraph, knn_graph

__all__ = ["KNNGraph", "grid_set", "knn_graph", "patch_set"]
