"""One graph from a GraphML, GML or node-link JSON file, read with networkx."""

import inspect
import re
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from itertools import product
from typing import Any

import networkx as nx
from defusedxml import DefusedXmlException, ElementTree

from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.graphs.networks.flatten import Located
from pyg_setpool.data.io.text import decode, parse_json
from pyg_setpool.data.tabular.cells import Invalid, parse

# What networkx lets through from a file that is not as it expects.
_FAULTS = (nx.NetworkXError, ValueError, LookupError, TypeError, AttributeError, RecursionError)
_NODE_ID = {
    ".graphml": r"""<node\b[^>]*\bid\s*=\s*["']{}["']""",
    ".gml": r"""\bid\s+"?{}["\s\]]""",
    ".json": r""""id"\s*:\s*"?{}["\s,}]""",
}
SUFFIXES = tuple(_NODE_ID)
_GML_NUMBER = re.compile(
    r'"[^"]*"|(\b[a-z]\w*[ \t]+)([-+]?)(?:(inf(?:inity)?|nan?)|(\d+)(e[-+]?\d+))(?=[\s\]])',
    re.IGNORECASE,
)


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


def _check_ids(place: str, text: str, suffix: str, nodes: list[Any], ends: list[Any]) -> None:
    """networkx would merge two nodes of one id, and add the node that an edge leads to."""
    counts = Counter(nodes)
    for node in (node for node, count in counts.items() if count > 1):
        here = _locate(place, text, _NODE_ID[suffix].replace("{}", re.escape(str(node))), skip=1)
        raise DataError(f"{here}: node {quote(node)} appears twice. Give each node its own id.")
    for node in (end for end in ends if end not in counts):
        pattern = rf"""\b(source|target)["\s:=']+{re.escape(str(node))}["'\s,\]}}]"""
        raise DataError(
            f"{_locate(place, text, pattern)}: an edge leads to node {quote(node)}, which this "
            "graph lacks. Add the node, or remove the edge."
        )


class _Reader(nx.GraphMLReader):
    """Leaves the meaning of each value to `cells.parse`, so that none stops the reading."""

    def construct_types(self) -> None:
        super().construct_types()
        for name, kind in self.python_type.items():
            self.python_type[name] = str if kind is str else _typed


def _typed(text: str) -> float | Invalid:
    return Invalid(text) if isinstance(cell := parse(text), str) else cell


def _graphml(place: str, text: str) -> nx.Graph:
    body = text.lstrip()  # nothing may precede the XML declaration
    try:
        root = ElementTree.fromstring(body)
    except DefusedXmlException as error:
        here = _locate(place, text, "<!DOCTYPE")
        raise DataError(f"{here}: XML entities are refused. Remove the DOCTYPE.") from error
    except ElementTree.ParseError as error:
        line = error.position[0] + text.count("\n", 0, len(text) - len(body))
        cause = f"not valid XML ({str(error).partition(':')[0]}). Correct it, or export it again."
        raise DataError(f"{place}, line {line}: {cause}") from error
    for element in root.iter():  # the namespace may be left out
        element.tag = (
            element.tag if "}" in element.tag else f"{{{_Reader.NS_GRAPHML}}}{element.tag}"
        )
    graphs = root.findall(".//{*}graph")
    if len(graphs) > 1:
        here = _locate(place, text, r"<graph\b", skip=1)
        raise DataError(f"{here}: a second graph begins. Give each graph its own file.")
    ends = [edge.get(end) for edge in root.findall(".//{*}edge") for end in ("source", "target")]
    _check_ids(place, text, ".graphml", [n.get("id") for n in root.findall(".//{*}node")], ends)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about ports, and keys without a type
        reader = _Reader()
        graph = reader.make_graph(graphs[0], *reader.find_graphml_keys(root))
    records = {"node": graph.nodes.values(), "edge": [edge[2] for edge in graph.edges(data=True)]}
    for part, attributes in records.items():
        for record, default in product(attributes, graph.graph[f"{part}_default"].items()):
            record.setdefault(*default)
    if root.find("{*}key[@yfiles.type]") is not None:  # networkx leaves it out for some shapes
        for record in (record for record in graph.nodes.values() if "x" in record):
            record.setdefault("shape_type", "")
    return graph


def _gml(place: str, text: str) -> nx.Graph:
    # networkx refuses a repeated edge unless the graph declares them.
    lenient = re.sub(r"\bmultigraph[ \t]+[01]\b", "", text)
    lenient = re.sub(r"(\bgraph\s*\[)", r"\1 multigraph 1 ", lenient, count=1)
    lenient = _GML_NUMBER.sub(_gml_number, lenient)
    try:
        return nx.parse_gml(lenient, label=None)
    except nx.NetworkXError as error:
        if match := re.search(r"undefined (source|target) '?([^']*)", str(error)):
            _check_ids(place, text, ".gml", [], [match[2]])
        if match := re.search(r"node id '?([^']*)'? is duplicated", str(error)):
            _check_ids(place, text, ".gml", [match[1]] * 2, [])
        raise


def _gml_number(match: re.Match[str]) -> str:
    """networkx refuses igraph's -Inf and NaN, and reads its 1e-05 as 1 and an attribute e."""
    key, sign, word, digits, exponent = match.groups()
    if key is None:
        return match[0]
    number = f"{digits}.0{exponent}" if digits else "INF" if word.lower()[0] == "i" else "NAN"
    return key + ("" if number == "NAN" else sign) + number


def _json(place: str, text: str) -> nx.Graph | None:
    data: Any = parse_json(place, text)
    if not isinstance(data, dict) or not isinstance(data.get("nodes"), list):
        return None
    if "links" not in data and "edges" not in data:
        raise DataError(f"{place} has no 'links' or 'edges'. Save it with networkx.node_link_data.")
    edges = data.get("links") or data.get("edges") or []
    ids = [_hashable(node.get("id", n)) for n, node in enumerate(data["nodes"])]
    ends = [_hashable(edge[end]) for edge in edges for end in ("source", "target")]
    _check_ids(place, text, ".json", ids, ends)
    keyword = "edges" if "edges" in inspect.signature(nx.node_link_graph).parameters else "link"
    return nx.node_link_graph({"nodes": data["nodes"], "e": edges}, **{keyword: "e"})


def _hashable(node: Any) -> Hashable:
    return tuple(map(_hashable, node)) if isinstance(node, list) else node
