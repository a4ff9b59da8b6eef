"""A dataset of graphs, held as flat arrays."""

import hashlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from pyg_setpool.data.datasets.base import Dataset


@dataclass(frozen=True, eq=False)
class Features:
    """Real columns, then one-hot columns, which are stored as the positions of their ones.

    For molecules, `values` holds the integer codes that ogb's encoders embed.
    """

    values: np.ndarray  # [rows, A], where A may be 0
    ones: np.ndarray  # [rows, K], from A to `width` - 1, where K may be 0
    width: int

    @property
    def is_real(self) -> bool:
        return self.values.dtype.kind == "f"

    def dense(self, rows: np.ndarray) -> np.ndarray:
        x = np.zeros((len(rows), self.width), np.float32 if self.is_real else np.int64)
        x[:, : self.values.shape[1]] = self.values[rows]
        np.put_along_axis(x, self.ones[rows], 1, axis=1)
        return x

    def compact(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns `dense` without the one-hot columns that are empty in these rows, and the
        columns that remain. If that would not halve it, it stays whole, with None."""
        ones, real = self.ones[rows], self.values.shape[1]
        used = np.bincount(ones.ravel(), minlength=self.width) > 0
        used[:real] = True
        if not 0 < 2 * used.sum() <= self.width:
            return self.dense(rows), None
        narrow = Features(self.values[rows], (used.cumsum() - 1)[ones], used.sum())
        return narrow.dense(np.arange(len(rows))), np.flatnonzero(used)

    def scaling(self, rows: np.ndarray) -> list[list[float]]:
        """Returns the mean and deviation of the real columns. Constant ones are only shifted."""
        if not self.is_real or len(rows) * self.values.shape[1] == 0:
            return [[0.0], [1.0]]
        sample = self.values[rows].astype(np.float64)
        scale = np.where(np.ptp(sample, axis=0) > 0, sample.std(axis=0), 1)
        return [sample.mean(axis=0).tolist(), scale.tolist()]

    def scaled(self, shift: Any, scale: Any) -> "Features":
        if not self.is_real:
            return self
        return replace(self, values=((self.values - shift) / scale).astype(np.float32))


@dataclass(frozen=True, eq=False, kw_only=True)
class Graphs(Dataset):
    """G undirected graphs with N nodes in all. A graph's nodes are consecutive, and the arrays of
    edges have one row per entry of `adjacency`."""

    ptr: np.ndarray  # [G + 1]: graph g has the nodes ptr[g] to ptr[g + 1] - 1
    adjacency: csr_array  # [N, N], symmetric, without self-loops
    features: str  # the value of `--features`
    node_features: Features  # what the model is given
    edge_features: Features | None = None
    edge_weights: np.ndarray | None = None
    # All that was read, whether the model uses it or not. The digest covers these.
    attributes: np.ndarray | None = None  # [N, A], float32
    node_labels: np.ndarray | None = None  # [N, columns], each column numbered from 0
    edge_attributes: np.ndarray | None = None
    edge_labels: np.ndarray | None = None
    atoms: np.ndarray | None = None  # [N, 9], OGB's codes
    bonds: np.ndarray | None = None  # [entries, 3]
    ogb_name: str | None = None  # such as "ogbg-molbace", for its evaluator
    keys: Sequence[Hashable] | None = None  # for `content_keys`, if the reader has them

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.ptr)

    def nodes(self, ids: np.ndarray) -> np.ndarray:
        """Returns the nodes of the graphs `ids`, graph after graph."""
        return gather_ranges(self.ptr, ids)[0]

    def content_keys(self) -> Iterator[Hashable]:
        if self.keys is not None:
            yield from self.keys
            return
        rowptr, columns = self.adjacency.indptr, self.adjacency.indices
        on_nodes = [a for a in (self.attributes, self.node_labels, self.atoms) if a is not None]
        on_edges = self.edge_attributes, self.edge_labels, self.edge_weights, self.bonds
        for start, end in zip(self.ptr[:-1].tolist(), self.ptr[1:].tolist(), strict=True):
            entries = slice(rowptr[start], rowptr[end])
            arrays = [np.diff(rowptr[start : end + 1]), columns[entries] - start]
            arrays += [array[start:end] for array in on_nodes]
            arrays += [array[entries] for array in on_edges if array is not None]
            yield hashlib.sha256(b"|".join(array.tobytes() for array in arrays)).digest()

    def digest(self) -> str:
        sha = hashlib.sha256(ascii((self.task, self.classes, self.names, self.ogb_name)).encode())
        structure = self.ptr, self.adjacency.indptr, self.adjacency.indices
        features = self.attributes, self.node_labels, self.atoms, self.bonds
        optional = self.edge_attributes, self.edge_labels, self.edge_weights
        present = [array for array in optional if array is not None]
        for array in (*structure, self.y, *features, *(self.split or ()), *present):
            if array is None:
                sha.update(b"none")
                continue
            sha.update(repr(array.shape).encode())
            for part in np.array_split(array, 32):  # integers count as int64, however stored
                sha.update((part.astype(np.int64) if part.dtype.kind in "iu" else part).tobytes())
        return sha.hexdigest()


def undirected_adjacency(edges: np.ndarray, num_nodes: int) -> tuple[csr_array, np.ndarray]:
    """Returns edges `[E, 2]` as a symmetric boolean matrix without repeats or self-loops, and
    for each of its entries the first row of `edges` that gave it."""
    shape, count = (num_nodes, num_nodes), len(edges)
    dtype = np.int32 if max(count, num_nodes) < 2**31 else np.int64
    # Entries hold `count - row`, so that the maximum is the first row, and none is 0.
    upper = csr_array(shape, dtype=dtype)
    step = max(2**16, count // 32)  # bounds the memory
    for start in range(0, count, step):
        low, high = np.sort(edges[start : start + step], axis=1).T.astype(np.int64)
        rows = np.unique(low * num_nodes + high, return_index=True)[1]
        rows = rows[low[rows] != high[rows]]
        entries = low[rows].astype(dtype), high[rows].astype(dtype)
        upper = upper.maximum(csr_array(((count - start - rows).astype(dtype), entries), shape))
    matrix = (upper + upper.T).tocsr()
    del upper
    matrix.sort_indices()
    pattern = np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr
    return csr_array(pattern, shape), np.subtract(count, matrix.data, out=matrix.data)


def gather_ranges(ptr: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Joins the ranges `ids` of `ptr`. Returns their members, and a `ptr` over those."""
    sizes = ptr[ids + 1] - ptr[ids]
    joined = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    return np.arange(joined[-1]) + np.repeat(ptr[ids] - joined[:-1], sizes), joined
