"""Mini-batches cut from a dataset's flat arrays, with no loop over graphs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import identity
from torch import Tensor

from pyg_setpool.data.features import Features
from pyg_setpool.data.graphs import Graphs, gather_ranges


class Batch(NamedTuple):
    """B graphs with n nodes, and their adjacency with self-loops, A + I, in CSR form."""

    x: Tensor  # [n, features]
    y: Tensor  # [B]
    graph: Tensor  # [n], each node's graph
    rowptr: Tensor  # [n + 1]
    col: Tensor  # [entries]
    norm: Tensor  # [entries], GCN's weights: 1 / sqrt(degree of row x degree of column)


class Batcher:
    def __init__(self, graphs: Graphs, features: Features, device: str) -> None:
        self.graphs, self.features, self.device = graphs, features, device
        looped = (graphs.adjacency + identity(graphs.ptr[-1], dtype=bool, format="csr")).tocsr()
        self.rowptr = looped.indptr.astype(np.int64)
        degree = np.diff(self.rowptr)
        row = np.arange(len(degree)).repeat(degree)
        self.hop = looped.indices - row  # column - row is the same wherever a graph is placed
        self.norm = ((degree[row] * degree[looped.indices]) ** -0.5).astype(np.float32)

    def collate(self, ids: np.ndarray) -> Batch:
        nodes, ptr = gather_ranges(self.graphs.ptr, ids)
        entries, rowptr = gather_ranges(self.rowptr, nodes)
        graph = np.arange(len(ids)).repeat(np.diff(ptr))
        col = np.arange(len(nodes)).repeat(np.diff(rowptr)) + self.hop[entries]
        x, y = self.features.dense(nodes), self.graphs.y[ids]
        arrays = x, y, graph, rowptr, col, self.norm[entries]
        return Batch(*(torch.from_numpy(array).to(self.device) for array in arrays))

    def batches(self, ids: np.ndarray, size: int) -> Iterator[Batch]:
        return (self.collate(ids[start : start + size]) for start in range(0, len(ids), size))
