"""A dataset of labelled graphs, held as flat arrays."""

import hashlib
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from pyg_setpool.data.dataset import Labelled


@dataclass(frozen=True, eq=False, kw_only=True)
class Graphs(Labelled):
    """G undirected graphs with N nodes in all. A graph's nodes are consecutive."""

    ptr: np.ndarray  # [G + 1]: graph g owns the nodes ptr[g] to ptr[g + 1] - 1
    adjacency: csr_array  # [N, N], from `undirected_adjacency`
    attributes: np.ndarray | None = None  # [N, A], float32
    node_labels: np.ndarray | None = None  # [N, columns], each column numbered from 0
    prefers_both: bool = False  # whether the default features are attributes and labels together
    ogb_name: str | None = None  # such as "ogbg-molbace", for `ogb.evaluator`
    atoms: np.ndarray | None = None  # [N, 9], int64, for `ogb.atom_encoder`
    bonds: np.ndarray | None = None  # [entries, 3], int64, in the order of `adjacency.indices`
    edge_attributes: np.ndarray | None = None  # [entries, A], read only on request
    edge_labels: np.ndarray | None = None  # [entries, columns], likewise

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.ptr)

    def nodes(self, ids: np.ndarray) -> np.ndarray:
        """The nodes of the graphs `ids`, graph after graph."""
        return gather_ranges(self.ptr, ids)[0]

    def digest(self) -> str:
        """A hash of the graphs, their features and labels. Groups are hashed with the folds."""
        edges = self.adjacency.indptr.astype(np.int64), self.adjacency.indices.astype(np.int64)
        features = self.attributes, self.node_labels, self.atoms, self.bonds
        asked = [a for a in (self.edge_attributes, self.edge_labels) if a is not None]
        sha = hashlib.sha256(ascii((self.task, self.classes, self.names, self.ogb_name)).encode())
        for array in (self.ptr, *edges, self.y, *features, *(self.split or ()), *asked):
            sha.update(b"none" if array is None else repr(array.shape).encode() + array.tobytes())
        return sha.hexdigest()


def undirected_adjacency(edges: np.ndarray, num_nodes: int) -> csr_array:
    """Edges [E, 2] as a symmetric boolean matrix, without duplicates or self-loops."""
    directed = csr_array((num_nodes, num_nodes), dtype=bool)
    for part in np.array_split(edges, 8 if len(edges) > 2**20 else 1):  # to bound the memory
        source, target = part[part[:, 0] != part[:, 1]].T
        entries = np.ones(len(source), dtype=bool)
        directed += csr_array((entries, (source, target)), shape=directed.shape)
    return (directed + directed.T).tocsr().sorted_indices()


def labelled_adjacency(edges: np.ndarray, num_nodes: int) -> tuple[csr_array, np.ndarray]:
    """`undirected_adjacency`, and for each of its entries the first row of `edges` behind it."""
    rows = np.flatnonzero(edges[:, 0] != edges[:, 1])
    source, target = edges[rows].T.astype(np.int64)
    places = np.stack([source * num_nodes + target, target * num_nodes + source], axis=1)
    first = np.unique(places.ravel(), return_index=True)[1]
    return undirected_adjacency(edges, num_nodes), rows[first // 2]


def sizes_to_ptr(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def gather_ranges(ptr: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join the ranges `ids` of `ptr`. Returns their members, and a `ptr` over those."""
    sizes = ptr[ids + 1] - ptr[ids]
    joined = sizes_to_ptr(sizes)
    return np.arange(joined[-1]) + np.repeat(ptr[ids] - joined[:-1], sizes), joined
