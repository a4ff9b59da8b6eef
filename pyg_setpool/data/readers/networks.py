"""One graph from a GraphML, GML or node-link JSON file, read with networkx."""

import json
import re
import warnings
from collections import Counter
from collections.abc import Hashable
from typing import Any

import networkx as nx
from defusedxml import DefusedXmlException, ElementTree

from pyg_setpool.data.errors import DataError, quote, reading
from pyg_setpool.data.io.files import File

# A string, which stays as it is, or a key with a number that networkx does not read.
_GML_NUMBER = re.compile(
    r'"[^"]*"|(\b[a-z]\w*[ \t]+)([-+]?)(?:(inf(?:inity)?|nan?)|(\d+)(e[-+]?\d+))(?=[\s\]])',
    re.IGNORECASE,
)


def read_graphml(file: File) -> nx.Graph:
    """Returns the graph, with defaults filled in and every value as text."""
    with reading(file), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about ports, and keys without a type
        try:
            root = ElementTree.fromstring(file.text().lstrip())
        except DefusedXmlException as error:
            raise DataError(f"{file}: XML entities are refused. Remove the DOCTYPE.") from error
        for element in root.iter():  # the namespace may be left out
            if "}" not in element.tag:
                element.tag = f"{{{_TextReader.NS_GRAPHML}}}{element.tag}"
        graphs = root.findall(".//{*}graph")
        if len(graphs) != 1:  # networkx would read only the first, or flatten nested ones
            raise DataError(f"{file} has {len(graphs)} graphs. Use one file per graph.")
        nodes = [node.get("id") for node in root.iterfind(".//{*}node")]
        edges = [(edge.get("source"), edge.get("target")) for edge in root.iterfind(".//{*}edge")]
        _check_ids(file, nodes, edges)
        reader = _TextReader()
        graph = reader.make_graph(graphs[0], *reader.find_graphml_keys(root))

    is_from_yed = root.find("{*}key[@yfiles.type]") is not None
    for attributes in graph.nodes.values():
        attributes.update(graph.graph["node_default"] | attributes)
        if is_from_yed and "x" in attributes:  # marks yEd's layout; networkx omits it at times
            attributes.setdefault("shape_type", "")
    for *_, attributes in graph.edges(data=True):
        attributes.update(graph.graph["edge_default"] | attributes)
    return graph


def read_gml(file: File) -> nx.Graph:
    """Returns the graph, whose nodes are the file's ids. A `label` is an ordinary attribute."""
    # networkx refuses a repeated edge unless the file declares a multigraph.
    text = re.sub(r"\bmultigraph[ \t]+[01]\b", "", file.text())
    text = re.sub(r"(\bgraph\s*\[)", r"\1 multigraph 1 ", text, count=1)
    with reading(file):
        return nx.parse_gml(_GML_NUMBER.sub(_rewrite_gml_number, text), label=None)


def read_node_link(file: File) -> nx.Graph:
    """Returns the graph of a JSON file with `nodes`, and `links` or `edges`."""
    with reading(file):
        data = json.loads(file.text())
        if not _has_nodes(data) or not ("links" in data or "edges" in data):
            raise DataError(
                f"{file} needs 'nodes', and 'links' or 'edges'. "
                "Save it with networkx.node_link_data."
            )
        nodes, edges = data["nodes"], data.get("links") or data.get("edges") or []
        ids = [_hashable(node.get("id", index)) for index, node in enumerate(nodes)]
        ends = [(_hashable(edge.get("source")), _hashable(edge.get("target"))) for edge in edges]
        _check_ids(file, ids, ends)
        directed = bool(data.get("directed"))
        return nx.node_link_graph({"nodes": nodes, "edges": edges}, directed, edges="edges")


def is_node_link(file: File) -> bool:
    """Returns whether a JSON file holds a graph. Invalid JSON is an error, as it may be one."""
    with reading(file):
        return _has_nodes(json.loads(file.text()))


class _TextReader(nx.GraphMLReader):
    """Converts no value, since networkx refuses a whole file for one such as " true"."""

    def construct_types(self) -> None:
        super().construct_types()
        for name in self.python_type:
            self.python_type[name] = lambda text: text or ""


def _check_ids(file: File, nodes: list[Any], edges: list[tuple[Any, Any]]) -> None:
    """networkx would merge nodes that share an id, and add a node that only an edge names."""
    counts = Counter(nodes)
    if repeated := [node for node, count in counts.items() if count > 1]:
        raise DataError(f"{file}: node {quote(repeated[0])} appears twice. Use distinct ids.")
    if absent := [node for edge in edges for node in edge if node not in counts]:
        raise DataError(
            f"{file}: an edge leads to node {quote(absent[0])}, which is not in the graph. "
            "Add the node, or remove the edge."
        )


def _rewrite_gml_number(match: re.Match[str]) -> str:
    """networkx refuses igraph's -Inf and NaN, and reads its 1e-05 as 1 and an attribute e."""
    key, sign, word, digits, exponent = match.groups()
    if key is None:
        return match[0]
    if digits:
        return f"{key}{sign}{digits}.0{exponent}"
    return f"{key}{sign}INF" if word.lower().startswith("inf") else f"{key}NAN"


def _has_nodes(data: Any) -> bool:
    return isinstance(data, dict) and isinstance(data.get("nodes"), list)


def _hashable(node: Any) -> Hashable:
    return tuple(map(_hashable, node)) if isinstance(node, list) else node
