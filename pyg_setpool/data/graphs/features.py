"""The choice of node features, and their expansion into a matrix batch by batch."""

from dataclasses import dataclass, replace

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

    def standardized(self, nodes: np.ndarray) -> "Features":
        """Give the real columns mean 0 and variance 1 over `nodes`. Constant ones only shift."""
        sample = self.values[nodes].astype(np.float64)
        if sample.size == 0 or self.kind == "atoms":
            return self
        scale = np.where(np.ptp(sample, axis=0) > 0, sample.std(axis=0), 1)
        values = (self.values - sample.mean(axis=0)) / scale
        return replace(self, values=values.astype(np.float32))


def choose_features(graphs: Graphs, kind: str | None = None) -> Features:
    """The features called `kind`, or else "atoms", or the first of `KINDS` that the data has."""
    attributes, labels = graphs.attributes, graphs.node_labels
    has = attributes is not None, labels is not None
    available = *has, all(has), True, graphs.atoms is not None
    offered = [name for name, ok in zip(KINDS, available, strict=True) if ok]
    kind = kind or ("atoms" if "atoms" in offered else offered[0])
    if kind not in offered:
        lacking = kind if kind != "both" else "attributes" if attributes is None else "labels"
        lacking = "OGB atom features" if kind == "atoms" else f"node {lacking}"
        raise DataError(f"{graphs.name} has no {lacking}. Use --features {' or '.join(offered)}.")

    values = np.empty((graphs.ptr[-1], 0), dtype=np.float32)
    codes, widths = values.astype(np.int64), np.empty(0, dtype=np.int64)
    if graphs.atoms is not None and kind == "atoms":
        values = graphs.atoms
    if attributes is not None and kind in ("attributes", "both"):
        values = attributes
    if labels is not None and kind in ("labels", "both"):
        codes, widths = labels, labels.max(axis=0) + 1
    if kind == "degree":
        # The PSWE paper's widths: 500 for REDDIT, 300 for IMDB, which other data shares.
        widths = np.array([500 if graphs.name.upper().startswith("REDDIT") else 300])
        codes = np.minimum(np.diff(graphs.adjacency.indptr)[:, None], widths - 1)
    starts = values.shape[1] + sizes_to_ptr(widths)
    return Features(kind, values, codes + starts[:-1], int(starts[-1]))
