"""One graph from a GraphML, GML or node-link JSON file, read with networkx."""

import inspect
import re
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any
from xml.parsers import expat

import networkx as nx

from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.graphs.nodes import Located
from pyg_setpool.data.io.text import decode, parse_json

# What networkx lets through from a file that is not as it expects.
_FAULTS = (nx.NetworkXError, ValueError, LookupError, TypeError, AttributeError, RecursionError)
_NODE_ID = {
    ".graphml": r"""<node\b[^>]*\bid\s*=\s*["']{}["']""",
    ".gml": r"""\bid\s+"?{}["\s\]]""",
    ".json": r""""id"\s*:\s*"?{}["\s,}]""",
}
SUFFIXES = tuple(_NODE_ID)


def read_graph(place: str, suffix: str, read: Callable[[], bytes]) -> Located | None:
    """`None` for a JSON file that holds something else."""
    text, suffix = decode(read()), suffix.lower()
    try:
        graph = {".graphml": _graphml, ".gml": _gml, ".json": _json}[suffix](place, text)
    except DataError:
        raise
    except _FAULTS as error:
        line = re.search(r" at \((\d+), \d+\)", cause := str(error))
        place += f", line {line[1]}" if line else ""
        cause = cause.replace(line[0], "") if line else cause
        raise DataError(
            f"{place}: networkx cannot read it ({cause[:200].strip()}). "
            "Correct it, or export it again."
        ) from error

    def where(node: Hashable) -> str:
        pattern = _NODE_ID[suffix].replace("{}", re.escape(str(node)))
        return f"{_locate(place, decode(read()), pattern)}: node {quote(node)}"

    return None if graph is None else Located(graph, where)


def _locate(place: str, text: str, pattern: str, skip: int = 0) -> str:
    """`place`, with the line of a match where there is one."""
    matches = list(re.finditer(pattern, text))[skip:]
    return f"{place}, line {text.count(chr(10), 0, matches[0].start()) + 1}" if matches else place


def _stray_edge(place: str, node: object) -> DataError:
    return DataError(
        f"{place}: an edge leads to node {quote(node)}, which this graph lacks. "
        "Add the node, or remove the edge."
    )


def _repeated_node(place: str, node: object) -> DataError:
    return DataError(f"{place}: node {quote(node)} appears twice. Give each node its own id.")


def _graphml(place: str, text: str) -> nx.Graph:
    body = text.lstrip()  # nothing may precede the XML declaration
    _check_xml(place, body, text.count("\n", 0, len(text) - len(body)))
    # networkx adds the namespace only to a root without attributes.
    body = re.sub(
        r"<graphml\b(?![^>]*\bxmlns\s*=)",
        f'<graphml xmlns="{nx.GraphMLReader.NS_GRAPHML}"',
        body,
        count=1,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about ports, and keys without a type
        graph = nx.parse_graphml(body)
    graph.graph.pop("edge_default", None)
    for name, value in graph.graph.pop("node_default", {}).items():
        for attributes in graph.nodes.values():
            attributes.setdefault(name, value)
    return graph


def _check_xml(place: str, body: str, skipped: int) -> None:
    """Refuse entities, before anything can expand them, and what networkx would pass over."""
    parser = expat.ParserCreate()
    nodes: set[str | None] = set()
    ends: dict[str | None, str] = {}
    types: dict[str | None, str | None] = {}
    tags: Counter[str] = Counter()
    value: list[str] = []
    kind = None

    def here() -> str:
        return f"{place}, line {parser.CurrentLineNumber + skipped}"

    def doctype(name: str, system: str | None, public: str | None, has_subset: int) -> None:
        if has_subset:
            raise DataError(f"{here()}: XML entities are refused. Remove the DOCTYPE.")

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal kind
        tags[tag] += 1
        value.clear()
        kind = types.get(attributes.get("key")) if tag == "data" else None
        if tag == "graph" and tags[tag] > 1:
            raise DataError(f"{here()}: a second graph begins. Give each graph its own file.")
        if tag == "key":
            types[attributes.get("id")] = attributes.get("attr.type")
        if tag == "node":
            if attributes.get("id") in nodes:
                raise _repeated_node(here(), attributes.get("id"))
            nodes.add(attributes.get("id"))
        if tag == "edge":
            for end in (attributes.get("source"), attributes.get("target")):
                if end not in nodes:
                    ends.setdefault(end, here())

    def end(tag: str) -> None:
        convert = {"int": int, "long": int, "float": float, "double": float}.get(kind or "")
        if tag == "data" and convert and value:
            try:
                convert("".join(value))
            except ValueError:
                cell = quote("".join(value))
                raise DataError(f"{here()}: {cell} is not a valid {kind}. Correct it.") from None

    parser.StartDoctypeDeclHandler, parser.CharacterDataHandler = doctype, value.append
    parser.StartElementHandler, parser.EndElementHandler = start, end
    try:
        parser.Parse(body, True)
    except expat.ExpatError as error:
        raise DataError(
            f"{place}, line {error.lineno + skipped}: not valid XML "
            f"({expat.ErrorString(error.code)}). Correct it, or export it again."
        ) from error
    for node, where in ends.items():
        if node not in nodes:
            raise _stray_edge(where, node)


def _gml(place: str, text: str) -> nx.Graph:
    # networkx refuses a repeated edge unless the graph declares them.
    lenient = re.sub(r"\bmultigraph[ \t]+[01]\b", "", text)
    lenient = re.sub(r"(\bgraph\s*\[)", r"\1 multigraph 1 ", lenient, count=1)
    try:
        return nx.parse_gml(lenient, label=None)
    except nx.NetworkXError as error:
        if match := re.search(r"undefined (source|target) '?([^']*)", str(error)):
            pattern = rf'\b{match[1]}\s+"?{re.escape(match[2])}["\s\]]'
            raise _stray_edge(_locate(place, text, pattern), match[2]) from error
        if match := re.search(r"node id '?([^']*)'? is duplicated", str(error)):
            pattern = _NODE_ID[".gml"].replace("{}", re.escape(match[1]))
            raise _repeated_node(_locate(place, text, pattern, skip=1), match[1]) from error
        raise


def _json(place: str, text: str) -> nx.Graph | None:
    data: Any = parse_json(place, text)
    if not isinstance(data, dict) or not isinstance(data.get("nodes"), list):
        return None
    if "links" not in data and "edges" not in data:
        raise DataError(f"{place} has no 'links' or 'edges'. Save it with networkx.node_link_data.")
    edges = data.get("links") or data.get("edges") or []
    ids = Counter(_hashable(node.get("id", n)) for n, node in enumerate(data["nodes"]))
    for node, count in ids.items():
        if count > 1:
            pattern = _NODE_ID[".json"].replace("{}", re.escape(str(node)))
            raise _repeated_node(_locate(place, text, pattern, skip=1), node)
    for node in (_hashable(edge[end]) for edge in edges for end in ("source", "target")):
        if node not in ids:
            pattern = rf'"(source|target)"\s*:\s*"?{re.escape(str(node))}["\s,}}]'
            raise _stray_edge(_locate(place, text, pattern), node)
    keyword = "edges" if "edges" in inspect.signature(nx.node_link_graph).parameters else "link"
    return nx.node_link_graph({"nodes": data["nodes"], "e": edges}, **{keyword: "e"})


def _hashable(node: Any) -> Hashable:
    return tuple(map(_hashable, node)) if isinstance(node, list) else node
