"""Mini-batches cut from a dataset's flat arrays, with no loop over graphs."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import identity
from torch import Tensor

from pyg_setpool.data.graphs.dataset import Graphs, gather_ranges
from pyg_setpool.data.graphs.features import Features


class Batch(NamedTuple):
    """B graphs with n nodes, and their adjacency with self-loops, A + I, in CSR form."""

    x: Tensor  # [n, features]
    y: Tensor  # [B]
    graph: Tensor  # [n], each node's graph
    rowptr: Tensor  # [n + 1]
    col: Tensor  # [entries]
    norm: Tensor  # [entries], GCN's weights: 1 / sqrt(degree of row x degree of column)
    bonds: Tensor | None  # [edges, 3], in the order of `edge_index`
    filled: Tensor | None  # [B], whether a graph has nodes; None if all do
    columns: Tensor | None = None  # the features that x holds, if it leaves out some that are 0

    def rows(self) -> Tensor:
        return torch.repeat_interleave(self.rowptr.diff(), output_size=len(self.col))

    def edge_index(self) -> Tensor:
        """As PyG has it: sources above targets, without self-loops."""
        edges = torch.stack([self.col, self.rows()])
        return edges[:, edges[0] != edges[1]]


class Batcher:
    def __init__(self, graphs: Graphs, features: Features, device: str) -> None:
        self.graphs, self.features, self.device = graphs, features, device
        looped = (graphs.adjacency + identity(graphs.ptr[-1], dtype=bool, format="csr")).tocsr()
        looped.sort_indices()  # as the bonds are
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
        (x, columns), y = self.features.narrowed(nodes), self.graphs.y[ids]
        bonds, filled = self.graphs.bonds, np.diff(ptr) > 0
        if bonds is not None:
            bonds = bonds[gather_ranges(self.graphs.adjacency.indptr, nodes)[0]]
        arrays = (
            x,
            y,
            graph,
            rowptr,
            col,
            self.norm[entries],
            bonds,
            None if all(filled) else filled,
            columns,
        )
        tensors: list[Any] = [
            a if a is None else torch.from_numpy(a).to(self.device) for a in arrays
        ]
        return Batch(*tensors)
