"""Mini-batches cut from a dataset's flat arrays, with no loop over graphs."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, identity

from pyg_setpool.bench.models.backbones import Batch
from pyg_setpool.data.datasets.graphs import Features, Graphs, gather_ranges


class Batcher:
    def __init__(
        self, graphs: Graphs, nodes: Features, device: str, edges: Features | None = None
    ) -> None:
        self.graphs, self.nodes, self.edges, self.device = graphs, nodes, edges, device
        adjacency = graphs.adjacency
        self.looped = (adjacency + identity(graphs.ptr[-1], dtype=bool, format="csr")).tocsr()
        self.looped.sort_indices()  # as the edges' features are
        self.degree = np.diff(self.looped.indptr)
        if graphs.edge_weights is not None:
            weighted = csr_array(
                (graphs.edge_weights, adjacency.indices, adjacency.indptr), adjacency.shape
            )
            self.degree = 1 + weighted.sum(axis=1)

    def collate(self, ids: np.ndarray) -> Batch:
        graphs = self.graphs
        nodes, ptr = gather_ranges(graphs.ptr, ids)
        entries, rowptr = gather_ranges(self.looped.indptr, nodes)
        graph = np.arange(len(ids)).repeat(np.diff(ptr))
        row = np.arange(len(nodes)).repeat(np.diff(rowptr))
        col = row + (self.looped.indices[entries] - nodes[row])  # a graph's nodes stay consecutive
        degree = self.degree[nodes].astype(np.float64)
        norm = ((degree[row] * degree[col]) ** -0.5).astype(np.float32)

        edge_attr = None
        if self.edges or graphs.bonds is not None or graphs.edge_weights is not None:
            edges = gather_ranges(graphs.adjacency.indptr, nodes)[0]
            if graphs.edge_weights is not None:
                norm[row != col] *= graphs.edge_weights[edges]
            if self.edges:
                edge_attr = self.edges.dense(edges)
            elif graphs.bonds is not None:
                edge_attr = graphs.bonds[edges].astype(np.int64)
        (x, columns), has_nodes = self.nodes.compact(nodes), np.diff(ptr) > 0
        filled = None if has_nodes.all() else has_nodes
        arrays = x, graphs.y[ids], graph, rowptr, col, norm, edge_attr, filled, columns
        tensors: list[Any] = [
            a if a is None else torch.from_numpy(a).to(self.device) for a in arrays
        ]
        return Batch(*tensors)
