"""A dataset of labelled graphs, held as flat arrays."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

TASKS = ("classification", "binary", "regression")


class Fold(NamedTuple):
    """Three disjoint int64 arrays of graphs, counted from 0."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


@dataclass(frozen=True, eq=False)
class Graphs:
    """G undirected graphs with N nodes in all. A graph's nodes are consecutive.

    `task` says what `y` holds:

    - "classification": int64 [G], places in `classes`.
    - "binary": float32 [G, tasks], 0 or 1, and NaN for a missing label. `classes` is empty.
    - "regression": float32 [G, tasks], all finite. `classes` is empty.
    """

    name: str
    ptr: np.ndarray  # [G + 1]: graph g owns the nodes ptr[g] to ptr[g + 1] - 1
    adjacency: csr_array  # [N, N], from `undirected_adjacency`
    y: np.ndarray
    classes: tuple[str, ...]
    attributes: np.ndarray | None = None  # [N, A], float32
    node_labels: np.ndarray | None = None  # [N, columns], each column numbered from 0
    task: str = "classification"
    names: tuple[str, ...] = ()  # [G]: file stems or numbers; left out, "0", "1" and so on
    split: Fold | None = None  # the dataset's own
    ogb_name: str | None = None  # such as "ogbg-molbace", for `ogb.evaluator`
    atoms: np.ndarray | None = None  # [N, 9], int64, for `ogb.atom_encoder`
    bonds: np.ndarray | None = None  # [entries, 3], int64, in the order of `adjacency.indices`
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)  # for `read_groups`
    targets: tuple[str, ...] = ()  # what the user calls the columns of `y`, if each has a name

    def __post_init__(self) -> None:
        if not self.names:
            object.__setattr__(self, "names", tuple(map(str, range(len(self)))))

    def __len__(self) -> int:
        return len(self.y)

    @property
    def num_outputs(self) -> int:
        """The width of a model's output: the number of classes, or of tasks."""
        return len(self.classes) if self.task == "classification" else self.y.shape[1]

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.ptr)

    def nodes(self, ids: np.ndarray) -> np.ndarray:
        """The nodes of the graphs `ids`, graph after graph."""
        return gather_ranges(self.ptr, ids)[0]

    def digest(self) -> str:
        """A hash of all but `name`, `columns` and `targets`. Groups are hashed with the folds."""
        edges = self.adjacency.indptr.astype(np.int64), self.adjacency.indices.astype(np.int64)
        features = self.attributes, self.node_labels, self.atoms, self.bonds
        sha = hashlib.sha256(ascii((self.task, self.classes, self.names, self.ogb_name)).encode())
        for array in (self.ptr, *edges, self.y, *features, *(self.split or ())):
            sha.update(b"none" if array is None else repr(array.shape).encode() + array.tobytes())
        return sha.hexdigest()


def undirected_adjacency(edges: np.ndarray, num_nodes: int) -> csr_array:
    """Edges [E, 2] as a symmetric boolean matrix, without duplicates or self-loops."""
    source, target = edges[edges[:, 0] != edges[:, 1]].T
    entries = np.ones(len(source), dtype=bool)
    directed = csr_array((entries, (source, target)), shape=(num_nodes, num_nodes))
    return (directed + directed.T).tocsr().sorted_indices()


def labelled_adjacency(edges: np.ndarray, num_nodes: int) -> tuple[csr_array, np.ndarray]:
    """`undirected_adjacency`, and for each of its entries the first row of `edges` behind it."""
    rows = np.flatnonzero(edges[:, 0] != edges[:, 1])
    source, target = edges[rows].T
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
