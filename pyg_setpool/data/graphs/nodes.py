"""The nodes and edges of networkx graphs as flat arrays."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np

from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.graphs.dataset import sizes_to_ptr, undirected_adjacency
from pyg_setpool.data.tabular.cells import FLOAT32_MAX, Invalid, categories, is_text, parse, spell
from pyg_setpool.data.tabular.labels import Blame

_NAMES = {"id", "name"}
_CATEGORIES = {"label", "node_label", "type", "node_type"}
# What `str` puts around numbers: [np.float64(0.5), ...], tensor([[0.5]], dtype=torch.float64).
_WRAPPING = re.compile(r"\b(?:np\.\w+|tensor|array)\(|,\s*dtype=[\w.]+|[\[\]()]")


@dataclass(frozen=True)
class Located:
    """A graph, and for each of its nodes the start of a message that gives the node's place."""

    graph: nx.Graph
    where: Callable[[Hashable], str]


def flatten(name: str, sources: Sequence[Located], notify: Callable[[str], None]) -> dict[str, Any]:
    """The `ptr`, `adjacency`, `attributes` and `node_labels` of `Graphs`."""
    ptr = sizes_to_ptr(np.array([len(source.graph) for source in sources]))
    if ptr[-1] == 0:
        raise DataError(f"No graph of {name} has a node. Check how the graphs were made.")
    edges = []
    for start, source in zip(ptr.tolist(), sources, strict=False):
        number = {node: n for n, node in enumerate(source.graph, start)}
        edges += [(number[u], number[v]) for u, v in source.graph.edges()]
    nodes = [(source, node) for source in sources for node in source.graph]
    records = [source.graph.nodes[node] for source, node in nodes]

    def blame(row: int, message: str) -> DataError:
        source, node = nodes[row]
        return DataError(f"{source.where(node)} {message}")

    found: dict[str, dict[Hashable, Any]] = {"attributes": {}, "labels": {}, "ignored": {}}
    for key in sorted({key for record in records for key in record}, key=str):
        kind, column = _column(key, [record.get(key) for record in records], blame)
        found[kind][key] = column
    if told := [f"{kind} {quote_all(keys)}" for kind, keys in found.items() if keys]:
        notify(f"{name}, on the nodes: {'; '.join(told)}")
    attributes, labels = (list(found[kind].values()) for kind in ("attributes", "labels"))
    return {
        "ptr": ptr,
        "adjacency": undirected_adjacency(np.array(edges, np.int64).reshape(-1, 2), ptr[-1]),
        "attributes": np.hstack(attributes) if attributes else None,
        "node_labels": np.hstack(labels) if labels else None,
    }


def as_cells(value: Any) -> list[float | str]:
    """A number, a text, an array, or an array written as text, since GraphML has none."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [cell for item in value for cell in as_cells(item)]
    if isinstance(cell := parse(value), str):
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


def _column(key: Hashable, values: list[Any], blame: Blame) -> tuple[str, np.ndarray | None]:
    """One node attribute as "attributes" or "labels" [N, columns], or else as "ignored"."""
    if str(key).lower() in _NAMES or any(isinstance(value, Mapping) for value in values):
        return "ignored", None
    for row, value in enumerate(values):
        if value is None:
            raise blame(row, f"lacks {quote(key)}. Give it to every node, or to none.")
        if isinstance(value, Invalid):
            raise blame(row, f"has {quote(value)} in {quote(key)}, not a number. Correct it.")
    cells = stack([as_cells(value) for value in values], key, blame)

    def require(ok: np.ndarray, remedy: str) -> None:
        if not ok.all():
            row, column = np.argwhere(~ok)[0]
            raise blame(row, f"has {quote(spell(cells[row, column]))} in {quote(key)}{remedy}")

    text = is_text(cells)
    numbers = np.where(text, 0, cells).astype(np.float64)
    require(np.abs(numbers) <= FLOAT32_MAX, ". Replace it with a finite 32-bit number, or a label.")
    if cells.size == 0:
        return "ignored", None
    if str(key).lower() not in _CATEGORIES and text.mean() < 0.5:
        require(~text, ", where other nodes have numbers. Correct it.")
        return "attributes", numbers.astype(np.float32)
    codes = np.stack([categories(column)[1] for column in cells.T], axis=1)
    # A value that never repeats names its node. As a feature, it would be one column a node.
    return ("ignored", None) if codes.max() + 1 == len(codes) > 1 else ("labels", codes)
