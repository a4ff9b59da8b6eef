"""The text format of the TU graph collection (Morris et al., 2020)."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import pandas as pd

from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.io.files import File
from pyg_setpool.data.readers.cells import MISSING, to_numbers
from pyg_setpool.data.readers.raw import (
    Attribute,
    RawGraphs,
    has_measurements,
    integer_categories,
    sizes_to_ptr,
)
from pyg_setpool.data.readers.table import Table

_NUMBERING = "Number the nodes from 1 through the whole dataset, as the graph indicator's rows."


def read_tu(files: Mapping[str, File]) -> RawGraphs:
    """Reads the files of one dataset, which are given by their parts, such as "node_labels"."""
    indicator = Table(files["graph_indicator"], spaces=True)
    graph = indicator.numbers(1, np.int32)[:, 0] - 1
    if len(graph) == 0:
        raise DataError(f"{indicator.file} is empty. Fill it in, or restore it from a copy.")
    valid = (graph >= 0) & (graph < 2 * len(graph) + 100)
    indicator.require(valid, "there is no such graph. Number the graphs from 1.")
    order = graph.argsort(kind="stable")  # the files may interleave the graphs' nodes
    edges = order.argsort().astype(np.int32)[_read_edges(Table(files["a"], spaces=True), graph)]

    def attributes(unit: str, rows: np.ndarray | slice, count: int) -> dict[str, Attribute]:
        present = [kind for kind in ("attributes", "labels") if f"{unit}_{kind}" in files]
        return {kind: _attribute(files[f"{unit}_{kind}"], kind, rows, count) for kind in present}

    ptr, nodes = sizes_to_ptr(np.bincount(graph)), attributes("node", order, len(graph))
    keys = None if has_measurements(nodes.get("attributes")) else list(range(len(ptr) - 1))
    return RawGraphs(ptr, edges, nodes, attributes("edge", slice(None), len(edges)), keys=keys)


def _read_edges(table: Table, graph: np.ndarray) -> np.ndarray:
    edges, sizes = table.numbers(2, np.int32), np.bincount(graph)
    edges -= 1
    # With numbers that start again in each graph, all edges would land in the first graph.
    if len(edges) and edges.max() < sizes.max():
        never_reached = np.setdiff1d(np.flatnonzero(sizes > 1), graph[: max(0, edges.max()) + 1])
        if len(never_reached) > 1 or (len(never_reached) and edges.min() < 0):
            raise DataError(
                f"{table.file} seems to number the nodes within each graph: no edge goes beyond "
                f"node {edges.max() + 1} of {len(graph)}. {_NUMBERING}"
            )
    exists = ((edges >= 0) & (edges < len(graph))).all(axis=1)
    table.require(exists, f"there is no such node among the {len(graph)}. {_NUMBERING}")
    table.require(
        graph[edges[:, 0]] == graph[edges[:, 1]],
        f"the edge joins two graphs. Remove it, or correct the graph indicator. {_NUMBERING}",
    )
    return edges


def _attribute(file: File, kind: str, rows: np.ndarray | slice, count: int) -> Attribute:
    unit = "edge" if isinstance(rows, slice) else "node"

    @cache
    def numbers() -> np.ndarray:
        values = (table := Table(file, spaces=True)).numbers()
        table.check_rows(len(values), count, unit)
        return values[rows]

    @cache
    def categories() -> list[pd.Categorical]:
        columns = _read_labels(table := Table(file, spaces=True))
        table.check_rows(len(columns[0]) if columns else 0, count, unit)
        return [column[rows] for column in columns]

    return Attribute(kind, numbers, categories)


def _read_labels(table: Table) -> list[pd.Categorical]:
    """Labels are integers or text. A mixture is an error, unless the text is codes such as 1_11."""
    try:
        return integer_categories(table.numbers(dtype=np.int64))
    except DataError:
        cells = table.cells()
        for _, column in cells.items():
            values, is_text = to_numbers(column)
            is_codes = is_text.any() and column[is_text].str.contains("_").all()
            is_beside_text = np.isfinite(values).all() and cells.shape[1] > 1
            if np.isfinite(values).any() and not (is_codes or is_beside_text):
                raise
            if (missing := column.isin(MISSING)).any():
                cause = f"the label {quote(column[missing].iloc[0])} marks a missing value"
                raise table.error(missing.idxmax(), f"{cause}. Fill it in.") from None
        return [pd.Categorical(column) for _, column in cells.items()]
