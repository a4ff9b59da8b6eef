"""The choice of node features, and their expansion into a matrix batch by batch."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.graphs.dataset import Graphs, sizes_to_ptr

KINDS = ("attributes", "labels", "both", "degree", "atoms")


@dataclass(frozen=True, eq=False)
class Features:
    """Real columns, then one-hot columns. Those are stored as the places of their ones.

    The kind "atoms" differs: `dense` gives int64 codes, which `ogb.atom_encoder` embeds.
    """

    kind: str
    values: np.ndarray  # [N, A], float32; A may be 0
    ones: np.ndarray  # [N, K], in A..width - 1; K may be 0
    width: int

    def dense(self, nodes: np.ndarray) -> np.ndarray:
        x = np.zeros((len(nodes), self.width), dtype=self.values.dtype)
        x[:, : self.values.shape[1]] = self.values[nodes]
        np.put_along_axis(x, self.ones[nodes], 1, axis=1)
        return x

    def narrowed(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """`dense` without the one-hot columns that these nodes leave empty, and the columns that
        are left. Where that would not halve it, it stays whole, and the columns are None."""
        ones, real = self.ones[nodes], self.values.shape[1]
        used = np.bincount(ones.ravel(), minlength=self.width) > 0
        used[:real] = True
        if not 0 < 2 * used.sum() <= self.width:
            return self.dense(nodes), None
        narrow = Features(self.kind, self.values[nodes], (used.cumsum() - 1)[ones], used.sum())
        return narrow.dense(np.arange(len(nodes))), np.flatnonzero(used)

    def scaled(self, shift: Any, scale: Any) -> "Features":
        if self.values.dtype.kind != "f":
            return self
        return replace(self, values=((self.values - shift) / scale).astype(np.float32))

    def scaling(self, rows: np.ndarray) -> list[list[float]]:
        """What gives the real columns mean 0 and variance 1 over `rows`. Constants only shift."""
        sample = self.values[rows].astype(np.float64)
        if sample.size == 0 or self.kind == "atoms":
            return [[0.0], [1.0]]
        scale = np.where(np.ptp(sample, axis=0) > 0, sample.std(axis=0), 1)
        return [sample.mean(axis=0).tolist(), scale.tolist()]


def choose_features(graphs: Graphs, kind: str | None = None, trained_on: str = "") -> Features:
    """The features called `kind`, or else the reader's default, or the first of `KINDS`."""
    attributes, labels = graphs.attributes, graphs.node_labels
    has = attributes is not None, labels is not None
    available = *has, all(has), True, graphs.atoms is not None
    offered = [name for name, ok in zip(KINDS, available, strict=True) if ok]
    preferred = "both" if graphs.prefers_both else "atoms"
    kind = kind or (preferred if preferred in offered else offered[0])
    if kind not in offered:
        lacking = kind if kind != "both" else "attributes" if attributes is None else "labels"
        lacking = "OGB atom features" if kind == "atoms" else f"node {lacking}"
        remedy = f"Use --features {' or '.join(offered)}"
        remedy = f"The model needs them, as {trained_on} has them" if trained_on else remedy
        raise DataError(f"{graphs.name} has no {lacking}. {remedy}.")
    count = int(graphs.ptr[-1])
    if kind == "degree":
        # The PSWE paper's widths: 500 for REDDIT, 300 for IMDB, which other data shares.
        width = 500 if (trained_on or graphs.name).upper().startswith("REDDIT") else 300
        degrees = np.minimum(np.diff(graphs.adjacency.indptr)[:, None], width - 1)
        return _features(kind, count, None, degrees, [width])
    values = graphs.atoms if kind == "atoms" else attributes if kind != "labels" else None
    labels = labels if kind in ("labels", "both") else None
    return _features(kind, count, values, labels, _widths(graphs, "node"))


def edge_features(graphs: Graphs) -> Features:
    """A row for each entry of the adjacency."""
    if graphs.edge_attributes is None and graphs.edge_labels is None:
        raise DataError(f"{graphs.name} has no edge features. Leave out --edge-features.")
    arrays = graphs.edge_attributes, graphs.edge_labels
    return _features("both", graphs.adjacency.nnz, *arrays, _widths(graphs, "edge"))


def _widths(graphs: Graphs, part: str) -> list[int]:
    """New data need not have every category of the training data."""
    labels = graphs.reading.get(part, {}).get("labels", {})
    return [len(values) for columns in labels.values() for values in columns]


def _features(
    kind: str, count: int, values: np.ndarray | None, codes: np.ndarray | None, widths: list[int]
) -> Features:
    values = np.empty((count, 0), np.float32) if values is None else values
    if codes is None:
        codes, widths = np.empty((count, 0), np.int64), []
    starts = values.shape[1] + sizes_to_ptr(np.array(widths, np.int64))
    return Features(kind, values, codes + starts[:-1], int(starts[-1]))
