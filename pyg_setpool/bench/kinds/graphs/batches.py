"""Mini-batches cut from a dataset's flat arrays, with no loop over graphs."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import identity

from pyg_setpool.bench.models.backbones import Batch
from pyg_setpool.data.graphs.dataset import Graphs, gather_ranges
from pyg_setpool.data.graphs.features import Features


class Batcher:
    def __init__(
        self, graphs: Graphs, features: Features, device: str, edges: Features | None = None
    ) -> None:
        self.graphs, self.features, self.edges, self.device = graphs, features, edges, device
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
        if self.edges:
            bonds = self.edges.dense(gather_ranges(self.graphs.adjacency.indptr, nodes)[0])
        elif bonds is not None:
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
