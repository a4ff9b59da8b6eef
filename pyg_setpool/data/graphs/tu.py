"""The text format of the TU graph collection (Morris et al., 2020)."""

from pathlib import Path, PurePosixPath

import numpy as np

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.graphs.dataset import Graphs, sizes_to_ptr, undirected_adjacency
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.tabular.labels import read_labels
from pyg_setpool.data.tabular.matrix import Matrix

_INDICATOR = "_graph_indicator.txt"
_REQUIRED = {
    "graph_indicator": "each node's graph number",
    "A": "one edge a line",
    "graph_labels": "each graph's class or regression targets",
}


def holds_tu(files: Files) -> bool:
    return bool(_indicators(files))


def read_tu(path: Path, task: str | None = None) -> Graphs:
    """Read the dataset in a folder or zip. Edge labels and edge attributes are ignored."""
    name, tables = _open(Files(path, (".txt",), depth=3), task)
    indicator, labels = tables["graph_indicator"], tables["graph_labels"]
    graph = indicator.numbers(1, whole=True)  # [N, 1], from 1
    indicator.require(graph >= 1, "graph {} does not exist. Number the graphs from 1.")
    labels.allow_gaps(graph.max())
    if labels.path.lower().endswith("_graph_attributes.txt"):
        task = task or "regression"
    targets = read_labels(labels.parsed(spelled=task == "classification"), task, labels.error)
    count = len(targets["y"])
    indicator.require(
        graph <= count,
        f"graph {{}} has no label: {labels.path} has {count} rows. Give it one row a graph.",
    )
    graph = graph[:, 0] - 1
    labels.check_rows(count, graph.max() + 1, "graph", indicator)

    edges = _edges(tables["A"], graph)
    order = graph.argsort(kind="stable")  # the files may interleave the graphs' nodes
    attributes = node_labels = None
    if (table := tables.get("node_attributes")) is not None:
        attributes = table.numbers()
        table.check_rows(len(attributes), len(graph), "node", indicator)
        attributes = attributes[order]
    if (table := tables.get("node_labels")) is not None:
        codes = [np.unique(column, return_inverse=True)[1] for column in table.labels().T]
        table.check_rows(len(codes[0]), len(graph), "node", indicator)
        node_labels = np.stack(codes, axis=1)[order]

    return Graphs(
        name=name,
        ptr=sizes_to_ptr(np.bincount(graph)),
        adjacency=undirected_adjacency(order.argsort().astype(edges.dtype)[edges], len(graph)),
        attributes=attributes,
        node_labels=node_labels,
        names=tuple(map(str, range(1, count + 1))),
        **targets,
    )


def _indicators(files: Files) -> list[PurePosixPath]:
    """The topmost indicator files. Each marks a dataset."""
    found = sorted(name for name in files.names if name.name.lower().endswith(_INDICATOR))
    # PyG keeps a variant of the dataset in raw_cleaned, beside raw.
    found = [name for name in found if name.parent.name != "raw_cleaned"] or found
    return [name for name in found if len(name.parts) == min(len(other.parts) for other in found)]


def _open(files: Files, task: str | None) -> tuple[str, dict[str, Matrix]]:
    found = _indicators(files)
    if not found:
        raise DataError(
            f"{files.path} holds no NAME{_INDICATOR}. Pass a folder or zip that has this file, "
            "NAME_A.txt and NAME_graph_labels.txt."
        )
    if len(found) > 1:
        raise DataError(
            f"{files.path} holds several datasets: {', '.join(map(str, found))}. "
            "Pass a folder or zip that holds one."
        )
    folder, name = found[0].parent, found[0].name[: -len(_INDICATOR)]
    siblings = {file.name.lower(): file for file in files.names if file.parent == folder}
    # The collection keeps regression targets in graph_attributes, with or without classes.
    classes, quantities = (f"{name.lower()}_graph_{end}.txt" for end in ("labels", "attributes"))
    if quantities in siblings and (task == "regression" or classes not in siblings):
        siblings[classes] = siblings[quantities]
    tables = {}
    for part in (*_REQUIRED, "node_attributes", "node_labels"):
        expected = f"{name}_{part}.txt"
        if file := siblings.get(expected.lower()):
            tables[part] = table = Matrix(files.locate(file), files.read(file))
            if not table.first and part != "A":
                raise DataError(f"{table.path} is empty. Fill it in, or restore it from a copy.")
        elif part in _REQUIRED:
            place = files.locate(folder / expected)
            raise DataError(f"{place} is missing. Add it, with {_REQUIRED[part]}.")
    return name, tables


def _edges(table: Matrix, graph: np.ndarray) -> np.ndarray:
    edges = table.numbers(2, whole=True)
    edges -= 1
    table.require(
        (edges >= 0) & (edges < len(graph)),
        f"node {{}} does not exist. Number the nodes from 1 to {len(graph)}, "
        "as the rows of the graph indicator file.",
    )
    ends = graph[edges] + 1
    if (crossing := np.flatnonzero(ends[:, 0] != ends[:, 1])).size:
        first, second = ends[crossing[0]]
        raise table.error(
            crossing[0],
            f"the edge joins graph {first} to graph {second}. "
            "Remove it, or correct the graph indicator file.",
        )
    return edges
