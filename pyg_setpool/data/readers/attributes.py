"""The nodes, edges and attributes of networkx graphs, as flat arrays."""

import re
from collections.abc import Callable, Hashable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.readers.cells import FLOAT32_MAX, to_categories, to_number, to_numbers
from pyg_setpool.data.readers.raw import DIRECTION, Attribute, RawGraphs, sizes_to_ptr

_CATEGORIES = {"label", "node_label", "edge_label", "type", "node_type", "edge_type"}
_ID = re.compile(r"(node|vertex|edge)?[ _]?(id|uid|uuid|guid|name|index|idx)", re.IGNORECASE)
# For each editor, the attributes that give it away, and the others that it adds.
_EDITORS = [
    ({"x", "y", "shape_type"}, set()),  # yEd
    ({"x", "y", "size", "r", "g", "b"}, {"z"}),  # Gephi
    ({"SUID"}, {"selected", "shared name", "shared_name", "shared interaction"}),  # Cytoscape
    ({"index", "x", "y", "vx", "vy"}, {"fx", "fy"}),  # D3
]
# What `str` puts around numbers: [np.float64(0.5), ...], tensor([[0.5]], dtype=torch.float64).
_BRACKETS = re.compile(r"\b(?:np\.\w+|tensor|array)\(|,\s*dtype=[\w.]+|[\[\]()]")


class _Item(NamedTuple):
    """A node, or an edge between two."""

    graph: int
    nodes: tuple[Hashable, ...]
    record: dict[Hashable, Any]


def from_networkx(graphs: list[nx.Graph], locations: list[str], is_gml: bool = False) -> RawGraphs:
    """`locations` name the graphs in messages. GML keeps a node's name in its `label`."""
    ptr = sizes_to_ptr(list(map(len, graphs)))
    pairs, nodes, edges = [], [], []
    for n, graph in enumerate(graphs):
        number = {node: position for position, node in enumerate(graph, ptr[n])}
        pairs += [(number[u], number[v]) for u, v in graph.edges()]
        nodes += [_Item(n, (node,), record) for node, record in graph.nodes(data=True)]
        edges += [_Item(n, (u, v), record) for u, v, record in graph.edges(data=True)]
    directed = any(not graph.has_edge(v, u) for graph in graphs for u, v in graph.edges())
    return RawGraphs(
        ptr,
        np.array(pairs, np.int64).reshape(-1, 2),
        _attributes(nodes, locations, is_gml),
        _attributes(edges, locations, False),
        named=True,
        left_out=[DIRECTION] if directed else [],
    )


def as_list(value: Any) -> list[Any]:
    """Flattens a number, a text, an array, or an array written as text, since GraphML has none."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [cell for item in value for cell in as_list(item)]
    if to_number(value) is not None:
        return [value]
    text = " ".join(str(value).split())
    bare = _BRACKETS.sub(" ", text).strip() if _BRACKETS.match(text) else text
    items = re.split(r"\s*[,;]\s*|\s+", bare)
    is_array = re.search(r"\d", text) and all(to_number(item) is not None for item in items)
    return items if is_array else [text]


def _attributes(items: list[_Item], locations: list[str], is_gml: bool) -> dict[str, Attribute]:
    def error(row: int, message: str) -> DataError:
        graph, nodes, _ = items[row]
        what = "node" if len(nodes) == 1 else "the edge from"
        return DataError(f"{locations[graph]}: {what} {' to '.join(map(quote, nodes))} {message}")

    keys = {str(key): key for item in items for key in item.record}
    marks = set(keys)
    if any(_is_fractional(item.record.get("r")) for item in items):
        marks.remove("r")  # a measured colour, and not an editor's
    editors = {key for required, more in _EDITORS if required <= marks for key in required | more}
    found = {}
    for name in sorted(keys):
        values = [item.record.get(keys[name]) for item in items]
        rows = list(map(as_list, values))
        kind = _detect_kind(name, rows)
        may_name = _ID.fullmatch(name) or (
            (editors or is_gml) and name.lower() in ("label", "edge label")
        )
        is_ignored = (
            name in editors
            or name.lower() in ("id", "name")
            or (may_name and _is_unique_per_graph(items, values))
            or any(isinstance(value, Mapping) for value in values)
            or 2 * sum(map(_is_absent, values)) > len(values)
            or not any(rows)
            or (kind == "labels" and _never_repeats(rows))  # which would be a column per node
        )
        parse = partial(_parse, name, values, rows, error)
        found[name] = Attribute(
            kind, cache(partial(parse, False)), cache(partial(parse, True)), not is_ignored
        )
    return found


def _detect_kind(name: str, rows: list[list[Any]]) -> str:
    values, is_text = to_numbers(pd.Series([cell for row in rows for cell in row], dtype=object))
    mostly_text = is_text.any() and is_text.sum() >= np.isfinite(values).sum()
    return "labels" if name.lower() in _CATEGORIES or mostly_text else "attributes"


def _parse(
    name: str,
    values: list[Any],
    rows: list[list[Any]],
    error: Callable[[int, str], DataError],
    as_categories: bool,
) -> Any:
    for n, row in enumerate(rows):
        if _is_absent(values[n]):
            raise error(n, f"lacks {quote(name)}. Give it to all, or to none.")
        if len(row) != len(rows[0]):
            counts = f"{len(row)} value(s) in {quote(name)}, where the first has {len(rows[0])}"
            raise error(n, f"has {counts}. Give all the same number.")
    words = as_categories and all(isinstance(value, str) for value in values)  # so NA is one too
    columns = []
    for _, column in pd.DataFrame(rows, dtype=object).items():
        numbers, is_text = to_numbers(column)
        valid = (np.abs(numbers) <= FLOAT32_MAX) | (is_text & as_categories) | words
        if not valid.all():
            cause = f"has {quote(column[valid.argmin()])} in {quote(name)}"
            raise error(int(valid.argmin()), f"{cause}, which is not a finite number. Correct it.")
        columns.append(to_categories(column) if as_categories else numbers)
    return columns if as_categories else np.stack(columns, axis=1)


def _is_absent(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _is_fractional(value: Any) -> bool:
    return (to_number(value) or 0) % 1 > 0


def _is_unique_per_graph(items: list[_Item], values: list[Any]) -> bool:
    pairs = [(i.graph, str(v)) for i, v in zip(items, values, strict=True) if v is not None]
    return len(set(pairs)) == len(pairs) and not any(map(_is_fractional, values))


def _never_repeats(rows: list[list[Any]]) -> bool:
    columns = zip(*rows, strict=False)
    return len(rows) > 1 and any(len(set(map(str, column))) == len(rows) for column in columns)
