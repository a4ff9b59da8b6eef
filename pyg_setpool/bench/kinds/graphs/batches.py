"""Mini-batches from a dataset's flat arrays, or from PyG's tensors, with no loop over graphs."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, identity
from torch import Tensor

from pyg_setpool import _onnx
from pyg_setpool.bench.models.backbones import Batch
from pyg_setpool.data.datasets.graphs import Features, Graphs, gather_ranges
from pyg_setpool.segments import Segments, require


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


def batch_from_edges(
    x: Tensor,
    edge_index: Any,
    sets: Segments,
    edge_attr: Tensor | None,
    edge_weight: Tensor | None,
    dtype: torch.dtype,
) -> Batch:
    """Returns the batch that `Batcher` gives for these graphs, in operators that can be exported.

    Edges count in both directions, self-loops are dropped, and of repeated edges the first counts.
    """
    size, ends = x.size(0), _check_edges(edge_index, x.size(0), edge_attr, edge_weight)
    # A self-loop for each node, and then each edge followed by its reverse.
    loops = torch.arange(size, device=x.device)
    row, col = (torch.cat([loops, pairs.flatten()]) for pairs in (ends, ends.flip(1)))
    order = _onnx.argsort(keys := row * size + col)
    keys = keys[order]
    order = order[keys != torch.cat([keys.new_full([1], -1), keys])[:-1]]
    row, col = row[order], col[order]

    weight = torch.ones_like(row, dtype=torch.float64)
    if edge_weight is not None:
        both_ways = edge_weight.detach().reshape(-1, 1).expand(-1, 2).flatten()
        weight = torch.cat([weight.new_ones(size), both_ways.double()])[order]
    if edge_attr is not None:
        edge_attr = edge_attr[(order[order >= size] - size) // 2]
    degree = weight.new_zeros(size).scatter_add(0, row, weight)
    norm = (weight * (degree[row] * degree[col]).rsqrt()).to(dtype)
    rowptr = loops.new_zeros(size + 1).scatter_add(0, row + 1, torch.ones_like(row)).cumsum(0)

    graph, has_nodes = sets.ungroup(sets.index_and_position(size)[0]), sets.sizes > 0
    all_filled = not torch.compiler.is_exporting() and has_nodes.all()
    y = sets.sizes  # only its length is used
    return Batch(x, y, graph, rowptr, col, norm, edge_attr, None if all_filled else has_nodes)


def _check_edges(edge_index: Any, num_nodes: int, *per_edge: Tensor | None) -> Tensor:
    """Returns `edge_index` as `[edges, 2]`."""
    if not isinstance(edge_index, Tensor) or edge_index.is_floating_point():
        raise TypeError("Expected 'edge_index' to be a tensor of integers, [2, edges]")
    if edge_index.dim() != 2 or edge_index.size(0) != 2:
        raise ValueError(f"Expected 'edge_index' as [2, edges], got {list(edge_index.shape)}")
    for values in per_edge:
        if values is not None and values.size(0) != edge_index.size(1):
            raise ValueError(
                f"Expected 'edge_attr' and 'edge_weight' to have one row for each of the "
                f"{edge_index.size(1)} edges, got {values.size(0)}"
            )
    require(
        valid := ((edge_index < 0) | (edge_index >= num_nodes)).long().sum() == 0,
        "Expected 'edge_index' to hold row numbers of 'x'",
        lambda: f"Number the nodes from 0 to {num_nodes - 1}",
    )
    return _onnx.guarded(edge_index.long().T, valid)
