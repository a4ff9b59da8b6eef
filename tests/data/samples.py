"""Small TU datasets, written by the tests that read them."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

# A triangle, a pair, and a last graph of two nodes and no edges.
TOY = {
    "A": "1, 2\n2, 1\n2, 3\n3, 2\n1, 3\n3, 1\n4, 5\n5, 4\n",
    "graph_indicator": "1\n1\n1\n2\n2\n3\n3\n",
    "graph_labels": "1\n-1\n1\n",
    "node_attributes": "0.5, 1\n1.5, 2\n2.5, 3\n-3.5, 4\n4.5, 5\n5.5, 6\n6.5, 7\n",
    "node_labels": "1\n2\n3\n1\n2\n3\n1\n",
}


def write_tu(folder, name="TOY", base=TOY, **changes):
    """Write `base` with some files replaced, or left out where the change is None."""
    folder.mkdir(parents=True, exist_ok=True)
    for part, content in (base | changes).items():
        if content is not None:
            data = content if isinstance(content, bytes) else content.encode()
            (folder / f"{name}_{part}.txt").write_bytes(data)
    return folder


def write_zip(path, prefix="TOY/", base=TOY):
    with zipfile.ZipFile(path, "w") as archive:
        for part, content in base.items():
            archive.writestr(f"{prefix}TOY_{part}.txt", content)
    return path


def paths(labels, signal=3.0):
    """Files for path graphs of 2 to 6 nodes, whose first attribute is `signal` x label + noise."""
    rng = np.random.default_rng(0)
    graph = np.arange(len(labels)).repeat(rng.integers(2, 7, len(labels)))
    x = rng.normal(size=(len(graph), 2))
    x[:, 0] += signal * np.asarray(labels)[graph]
    linked = np.flatnonzero(graph[:-1] == graph[1:]) + 1
    return {
        "A": "".join(f"{i}, {i + 1}\n{i + 1}, {i}\n" for i in linked),
        "graph_indicator": "".join(f"{g + 1}\n" for g in graph),
        "graph_labels": "".join(f"{label}\n" for label in labels),
        "node_attributes": "".join(f"{a}, {b}\n" for a, b in x),
    }


def real_zip(name):
    path = Path(os.environ.get("PYG_SETPOOL_DATA", ""), "tu", f"{name}.zip")
    if "PYG_SETPOOL_DATA" not in os.environ or not path.exists():
        pytest.skip(f"set PYG_SETPOOL_DATA to a folder that holds tu/{name}.zip")
    return path
