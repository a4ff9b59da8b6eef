"""The nodes and edges of networkx graphs as flat arrays."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.graphs.attributes import Attributes, Categories, joined
from pyg_setpool.data.graphs.dataset import labelled_adjacency, sizes_to_ptr
from pyg_setpool.data.tabular.cells import (
    FLOAT32_MAX,
    Invalid,
    as_words,
    categories,
    is_text,
    parse,
    spell,
)
from pyg_setpool.data.tabular.labels import Blame, choose_columns

_CATEGORIES = {"label", "node_label", "edge_label", "type", "node_type", "edge_type"}
_ID = re.compile(r"(node|vertex|edge)?[ _]?(id|uid|uuid|guid|name|index|idx)", re.IGNORECASE)
# The attributes by which an editor's files are known, and what it adds to them.
_EDITORS = [
    ({"x", "y", "shape_type"}, set()),  # yEd
    ({"x", "y", "size", "r", "g", "b"}, {"z"}),  # Gephi
    ({"SUID"}, {"selected", "shared name", "shared_name", "shared interaction"}),  # Cytoscape
    ({"index", "x", "y", "vx", "vy"}, {"fx", "fy"}),  # D3
]
# What `str` puts around numbers: [np.float64(0.5), ...], tensor([[0.5]], dtype=torch.float64).
_WRAPPING = re.compile(r"\b(?:np\.\w+|tensor|array)\(|,\s*dtype=[\w.]+|[\[\]()]")


@dataclass(frozen=True)
class Located:
    """A graph, and for each of its nodes the start of a message that gives the node's place."""

    graph: nx.Graph
    where: Callable[[Hashable], str]


def flatten(name: str, graphs: Sequence[Located], source: Source) -> dict[str, Any]:
    """The fields of `Graphs` that come from nodes and edges."""
    ptr = sizes_to_ptr(np.array([len(one.graph) for one in graphs]))
    if ptr[-1] == 0 and not source.like:
        raise DataError(f"No graph of {name} has a node. Check how the graphs were made.")
    pairs, nodes, edges = [], [], []
    for start, one in zip(ptr.tolist(), graphs, strict=False):
        number = {node: n for n, node in enumerate(one.graph, start)}
        pairs += [(number[u], number[v]) for u, v in one.graph.edges()]
        nodes += [_Item(one, node, "", record) for node, record in one.graph.nodes(data=True)]
        if source.edge_features:
            listed = one.graph.edges(data=True)
            edges += [_Item(one, u, f" has an edge to {quote(v)} that", r) for u, v, r in listed]
    adjacency, origin = labelled_adjacency(np.array(pairs, np.int64).reshape(-1, 2), ptr[-1])

    keys = sorted({str(key) for item in (*nodes, *edges) for key in item.record})
    chosen = choose_columns(keys, source.attributes, name, "--attributes")
    fields = _gather(Attributes(source, name, "node"), nodes, slice(None), chosen or None)
    if source.edge_features:
        own = [key for key in chosen if any(key in item.record for item in edges)]
        fields = joined(
            fields, _gather(Attributes(source, name, "edge"), edges, origin, own or None)
        )
    return fields | {"ptr": ptr, "adjacency": adjacency}


def _gather(
    found: Attributes, items: list["_Item"], rows: Any, chosen: list[str] | None
) -> dict[str, Any]:
    def blame(row: int, message: str) -> DataError:
        owner, node, which, _ = items[row]
        return DataError(f"{owner.where(node)}{which} {message}")

    if not items:
        found.add_empty()
    keys = {str(key): key for item in items for key in item.record}
    # A measured colour has fractions, and an editor's has none.
    marks = (
        keys.keys() - {"r"} if any(_is_fraction(i.record.get("r")) for i in items) else keys.keys()
    )
    edited = {key for mark, more in _EDITORS if mark <= marks for key in mark | more}
    trained = {key: kind for kind, own in (found.like or {}).items() for key in own}
    chosen, ignored = list(trained) if found.like else chosen, []
    for key in sorted(keys):
        values = [item.record.get(keys[key]) for item in items]
        if key not in chosen if chosen is not None else _is_no_feature(key, values, items, edited):
            ignored.append(key)
            continue
        cells = [as_cells(value) for value in values]
        kind = trained.get(key) or _kind(key, cells)
        # A label that never repeats names its node. As a feature, it would be a column per node.
        if not any(cells) or (kind == "labels" and not chosen and _never_repeats(cells)):
            ignored.append(key)
        else:
            found.add(kind, key, partial(_column, kind, key, values, cells, blame))
    return found.fields(rows, ignored)


class _Item(NamedTuple):
    """A node, or one of its edges."""

    owner: Located
    node: Hashable
    which: str
    record: dict[Hashable, Any]


def _is_no_feature(key: str, values: list[Any], items: list[_Item], edited: set[str]) -> bool:
    """Names and ids, nested records, an editor's own attributes, and what most items lack."""
    if key in edited or key.lower() in ("id", "name"):
        return True
    if _ID.fullmatch(key) or (edited and key.lower() in ("label", "edge label")):
        pairs = [(id(i.owner), str(v)) for i, v in zip(items, values, strict=True) if v is not None]
        if len(set(pairs)) == len(pairs) and not any(map(_is_fraction, values)):
            return True
    nested = any(isinstance(value, Mapping) for value in values)
    return nested or 2 * sum(map(_is_absent, values)) > len(values)


def _is_fraction(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(value % 1 > 0)


def _is_absent(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _kind(key: str, cells: list[list[float | str]]) -> str:
    flat = [cell for row in cells for cell in row if isinstance(cell, str) or np.isfinite(cell)]
    words = sum(isinstance(cell, str) and not isinstance(cell, Invalid) for cell in flat)
    return "labels" if key.lower() in _CATEGORIES or 2 * words >= len(flat) > 0 else "attributes"


def _never_repeats(cells: list[list[float | str]]) -> bool:
    columns = zip(*cells, strict=False)
    return len(cells) > 1 and any(len(set(map(spell, own))) == len(cells) for own in columns)


def as_cells(value: Any) -> list[float | str]:
    """A number, a text, an array, or an array written as text, since GraphML has none."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [cell for item in value for cell in as_cells(item)]
    if type(cell := parse(value)) is str:
        bare = _WRAPPING.sub(" ", cell).strip() if _WRAPPING.match(cell) else cell
        items = [parse(item) for item in re.split(r"\s*[,;]\s*|\s+", bare)]
        if not any(isinstance(item, str) for item in items) and re.search(r"\d", cell):
            return items
    return [cell]


def stack(rows: list[list[float | str]], key: Hashable, blame: Blame) -> np.ndarray:
    for n, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise blame(
                n,
                f"has {len(row)} value(s) in {quote(key)}, where the first has {len(rows[0])}. "
                "Give all the same number.",
            )
    return np.array(rows, dtype=object)


def _column(
    kind: str, key: str, values: list[Any], rows: list[list[float | str]], blame: Blame
) -> np.ndarray | Categories:
    for row, value in enumerate(values):
        if _is_absent(value):
            raise blame(row, f"lacks {quote(key)}. Give it to all, or to none.")
        if isinstance(value, Invalid):
            raise blame(row, f"has {quote(value)} in {quote(key)}, not a number. Correct it.")
    cells = stack(rows, key, blame)

    def require(ok: np.ndarray, remedy: str) -> None:
        if not ok.all():
            row, column = np.argwhere(~ok)[0]
            raise blame(row, f"has {quote(spell(cells[row, column]))} in {quote(key)}{remedy}")

    if kind == "labels" and all(isinstance(value, str) for value in values):
        cells = as_words(cells)
    text = is_text(cells)
    numbers = np.where(text, 0, cells).astype(np.float64)
    require(np.abs(numbers) <= FLOAT32_MAX, ". Replace it with a finite 32-bit number, or a label.")
    if kind == "labels":
        return [categories(column) for column in cells.T]
    require(~text, ", where others have numbers. Correct it.")
    return numbers.astype(np.float32)
