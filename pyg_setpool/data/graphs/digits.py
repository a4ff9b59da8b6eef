"""scikit-learn's handwritten digits as graphs."""

import numpy as np

from pyg_setpool.data.graphs.dataset import Graphs, sizes_to_ptr, undirected_adjacency

NEIGHBOURS = 4


def read_digits() -> Graphs:
    """A node for each inked pixel, with its column, row and intensity, each scaled to 0..1."""
    from sklearn.datasets import load_digits  # slow to load

    digits = load_digits()
    image, row, column = np.nonzero(digits.images)
    ptr = sizes_to_ptr(np.bincount(image))
    pos = np.stack([column, row], axis=1)

    nearest = []
    for start, points in zip(ptr, np.split(pos, ptr[1:-1]), strict=False):
        distance = ((points[:, None] - points) ** 2).sum(axis=2)
        # A grid is full of ties. Integers and a stable sort break them alike on every machine.
        nearest.append(start + distance.argsort(axis=1, kind="stable")[:, 1 : NEIGHBOURS + 1])
    source = np.arange(len(pos)).repeat(NEIGHBOURS)
    edges = np.stack([source, np.concatenate(nearest).ravel()], axis=1)

    intensity = digits.images[image, row, column]
    return Graphs(
        name="digits",
        ptr=ptr,
        adjacency=undirected_adjacency(edges, len(pos)),
        y=digits.target.astype(np.int64),
        classes=tuple(map(str, digits.target_names)),
        attributes=np.column_stack([pos / 7, intensity / 16]).astype(np.float32),
    )
