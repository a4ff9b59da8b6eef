"""The text format of the TU graph collection (Morris et al., 2020)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.graphs.attributes import Attributes, joined, refuse_attributes
from pyg_setpool.data.graphs.dataset import (
    Graphs,
    labelled_adjacency,
    sizes_to_ptr,
    undirected_adjacency,
)
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.tabular.labels import read_labels
from pyg_setpool.data.tabular.matrix import Matrix

_INDICATOR = "_graph_indicator.txt"
_REQUIRED = {
    "graph_indicator": "each node's graph number",
    "A": "one edge on each line",
    "graph_labels": "each graph's class or regression targets",
}
_BLOCK = 2**20  # edges that are checked at a time


def holds_tu(files: Files) -> bool:
    return bool(_indicators(files))


def read_tu(path: Path, source: Source) -> Graphs:
    """Read the dataset in a folder or zip."""
    refuse_attributes(source, "The features of TU files")
    source = replace(source, features=source.features or "both")  # use whichever files there are
    parts = _Parts(Files(path, (".txt",), depth=3))
    indicator = parts.open("graph_indicator")
    graph = indicator.numbers(1, whole=True)  # [N, 1], from 1
    indicator.require(graph >= 1, "graph {} does not exist. Number the graphs from 1.")
    if source.like:
        indicator.require(graph <= 2 * len(graph), "graph {} is beyond the nodes. Renumber them.")
    targets = (
        source.no_labels(graph.max()) if source.like else _labels(parts, graph, indicator, source)
    )
    graph = graph[:, 0] - 1
    order = graph.argsort(kind="stable")  # the files may interleave the graphs' nodes
    table = parts.open("A")
    edges = _edges(table, graph, order.argsort())

    def features(part: str, count: int, counter: Matrix, rows: np.ndarray) -> dict[str, Any]:
        found = Attributes(source, parts.name, part)
        for kind in ("attributes", "labels"):
            if parts.find(name := f"{part}_{kind}"):
                found.add(kind, kind, partial(_values, parts.open, name, count, counter))
        return found.fields(rows)

    fields = features("node", len(graph), indicator, order)
    if source.edge_features:
        adjacency, origin = labelled_adjacency(edges, len(graph))
        fields = joined(fields, features("edge", len(edges), table, origin))
    else:
        adjacency = undirected_adjacency(edges, len(graph))
    source.notify(parts.files.account(parts.opened))
    return Graphs(
        name=parts.name,
        ptr=sizes_to_ptr(np.bincount(graph)),
        adjacency=adjacency,
        names=tuple(map(str, range(1, graph.max() + 2))),
        **fields,
        **targets,
    )


class _Parts:
    """The files of the one dataset among `files`."""

    def __init__(self, files: Files) -> None:
        found = _indicators(files)
        if len(found) > 1:
            raise DataError(
                f"{files.path} holds several datasets: {', '.join(map(str, found))}. "
                "Pass a folder or zip that holds one."
            )
        self.files, self.folder = files, found[0].parent
        self.name = found[0].name[: -len(_INDICATOR)]
        self.opened: list[PurePosixPath] = []

    def find(self, part: str) -> PurePosixPath | None:
        wanted = self.folder, f"{self.name}_{part}.txt".lower()
        return next((f for f in self.files.names if (f.parent, f.name.lower()) == wanted), None)

    def open(self, part: str) -> Matrix:
        if (file := self.find(part)) is None:
            place = self.files.locate(self.folder / f"{self.name}_{part}.txt")
            raise DataError(f"{place} is missing. Add it, with {_REQUIRED[part]}.")
        self.opened.append(file)
        table = Matrix(self.files.locate(file), self.files.text(file))
        if not table.first and part != "A":
            raise DataError(f"{table.path} is empty. Fill it in, or restore it from a copy.")
        return table


def _indicators(files: Files) -> list[PurePosixPath]:
    """The topmost indicator files. Each marks a dataset."""
    found = sorted(name for name in files.names if name.name.lower().endswith(_INDICATOR))
    # PyG keeps a variant of the dataset in raw_cleaned, beside raw.
    found = [name for name in found if name.parent.name != "raw_cleaned"] or found
    return [name for name in found if len(name.parts) == min(len(other.parts) for other in found)]


def _labels(parts: _Parts, graph: np.ndarray, indicator: Matrix, source: Source) -> dict[str, Any]:
    """The collection keeps regression targets in graph_attributes, with or without classes."""
    task, part = source.task, "graph_labels"
    if parts.find("graph_attributes") and (task == "regression" or not parts.find(part)):
        task, part = task or "regression", "graph_attributes"
    labels = parts.open(part)
    labels.allow_gaps(graph.max())
    targets = read_labels(labels.parsed(spelled=task == "classification"), task, labels.error)
    count = len(targets["y"])
    indicator.require(
        graph <= count,
        f"graph {{}} has no label: {labels.path} has {count} rows. Give it one row per graph.",
    )
    labels.check_rows(count, graph.max(), "graph", indicator)
    return targets


def _values(open_part: Callable[[str], Matrix], part: str, count: int, counter: Matrix) -> Any:
    table, (unit, kind) = open_part(part), part.split("_")
    values: Any = table.labels() if kind == "labels" else table.numbers()
    table.check_rows(len(values[0][1] if kind == "labels" else values), count, unit, counter)
    return values


def _edges(table: Matrix, graph: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Between the `place`s of their nodes."""
    edges = table.numbers(2, whole=True)
    for start in range(0, len(edges), _BLOCK):
        part = edges[start : start + _BLOCK] - 1
        table.require(
            (part >= 0) & (part < len(graph)),
            f"node {{}} does not exist. Number the nodes from 1 to {len(graph)}, "
            "as the rows of the graph indicator file.",
            start,
        )
        ends = graph[part] + 1
        if (crossing := np.flatnonzero(ends[:, 0] != ends[:, 1])).size:
            first, second = ends[crossing[0]]
            raise table.error(
                start + crossing[0],
                f"the edge joins graph {first} to graph {second}. "
                "Remove it, or correct the graph indicator file.",
            )
        edges[start : start + _BLOCK] = place[part]
    return edges
