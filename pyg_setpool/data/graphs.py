"""A graph classification dataset, held as flat arrays."""

import hashlib
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Graphs:
    """G undirected graphs with N nodes in all. A graph's nodes are consecutive."""

    name: str
    ptr: np.ndarray  # [G + 1]: graph g owns the nodes ptr[g] to ptr[g + 1] - 1
    adjacency: csr_array  # [N, N], from `undirected_adjacency`
    y: np.ndarray  # [G], places in `classes`
    classes: tuple[str, ...]
    attributes: np.ndarray | None = None  # [N, A], float32
    node_labels: np.ndarray | None = None  # [N, columns], each column numbered from 0

    def __len__(self) -> int:
        return len(self.y)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.ptr)

    def nodes(self, ids: np.ndarray) -> np.ndarray:
        """The nodes of the graphs `ids`, graph after graph."""
        return gather_ranges(self.ptr, ids)[0]

    def digest(self) -> str:
        """A hash of the content, which tells apart datasets of one name."""
        edges = self.adjacency.indptr.astype(np.int64), self.adjacency.indices.astype(np.int64)
        sha = hashlib.sha256()
        for array in (self.ptr, *edges, self.y, self.attributes, self.node_labels):
            sha.update(b"none" if array is None else repr(array.shape).encode() + array.tobytes())
        return sha.hexdigest()


def undirected_adjacency(edges: np.ndarray, num_nodes: int) -> csr_array:
    """Edges [E, 2] as a symmetric boolean matrix, without duplicates or self-loops."""
    source, target = edges[edges[:, 0] != edges[:, 1]].T
    entries = np.ones(len(source), dtype=bool)
    directed = csr_array((entries, (source, target)), shape=(num_nodes, num_nodes))
    return (directed + directed.T).tocsr().sorted_indices()


def sizes_to_ptr(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def gather_ranges(ptr: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join the ranges `ids` of `ptr`. Returns their members, and a `ptr` over those."""
    sizes = ptr[ids + 1] - ptr[ids]
    joined = sizes_to_ptr(sizes)
    return np.arange(joined[-1]) + np.repeat(ptr[ids] - joined[:-1], sizes), joined
