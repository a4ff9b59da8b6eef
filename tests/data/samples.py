"""Small datasets, written by the tests that read them."""

import gzip
import json
import os
import zipfile
from pathlib import Path

import networkx as nx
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


UNTIDY = {
    "clean": lambda text: text,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "empty spreadsheet rows": lambda text: text + ",\n,\n",
    "comment": lambda text: "# exported on Monday, by script\n" + text,
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "stray spaces": lambda text: " " + text.replace("\n", " \t\n  ").replace(",", " ,"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(", ", "\t"),
    "spaces": lambda text: text.replace(", ", "  "),
    "trailing commas": lambda text: text.replace("\n", ",\n"),
    "quotes": lambda text: '"' + text.replace(", ", '","').replace("\n", '"\n"')[:-1],
    "typographic minus": lambda text: text.replace("-", "\N{MINUS SIGN}"),
}


def edges(graphs):
    return np.stack(graphs.adjacency.nonzero(), axis=1).tolist()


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


def real_data(name):
    path = Path(os.environ.get("PYG_SETPOOL_DATA", ""), name)
    if "PYG_SETPOOL_DATA" not in os.environ or not path.exists():
        pytest.skip(f"set PYG_SETPOOL_DATA to a folder that holds {name}")
    return path


def real_zip(name):
    return real_data(f"tu/{name}.zip")


def zip_folder(folder, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in folder.rglob("*"):
            archive.write(file, file.relative_to(folder.parent))
    return path


def _atom(number):
    return f"{number},0,1,5,0,0,1,0,0\n"


# A chain of three atoms, a lone atom, and two pairs.
MOLECULES = {
    "raw/num-node-list": "3\n1\n2\n2\n",
    "raw/num-edge-list": "2\n0\n1\n1\n",
    "raw/node-feat": "".join(map(_atom, range(8))),
    "raw/edge": "2,1\n0,1\n0,1\n1,0\n",
    "raw/edge-feat": "1,0,0\n2,0,1\n3,0,0\n0,1,0\n",
    "raw/graph-label": "1\n0\n0\n1\n",
    "split/scaffold/train": "3\n0\n",
    "split/scaffold/valid": "1\n",
    "split/scaffold/test": "2\n",
}


def write_ogb(folder, changes=()):
    for stem, content in (MOLECULES | dict(changes)).items():
        (folder / stem).parent.mkdir(parents=True, exist_ok=True)
        if content is not None:
            data = content if isinstance(content, bytes) else content.encode()
            (folder / f"{stem}.csv.gz").write_bytes(gzip.compress(data))
    return folder


def toy_networkx():
    """The graphs of TOY, with a patient each."""
    graphs = [nx.complete_graph(3), nx.path_graph(2), nx.empty_graph(2)]
    rows = zip([0.5, 1.5, 2.5, -3.5, 4.5, 5.5, 6.5], range(1, 8), "CNOCNOC", strict=True)
    for graph, label, patient in zip(graphs, [1, -1, 1], ["p1", "p2", "p1"], strict=True):
        graph.graph.update(label=label, patient=patient)
        for node, (a, b, element) in zip(graph, rows, strict=False):
            graph.nodes[node].update(b=b, a=a, element=element)
    return graphs


def write_json(graph, path, key="links"):
    nodes = [{"id": node, **attributes} for node, attributes in graph.nodes(data=True)]
    links = [{"source": u, "target": v} for u, v in graph.edges()]
    path.write_text(json.dumps({"nodes": nodes, key: links}, indent=1))


WRITERS = {"graphml": nx.write_graphml, "gml": nx.write_gml, "json": write_json}
LABELS = "file, label, patient\ng10, 1, p1\ng1, 1, p1\ng2, -1, p2\n"


def write_folder(folder, suffix="graphml", labels=LABELS, graphs=None):
    folder.mkdir(parents=True, exist_ok=True)
    for name, graph in zip(["g1", "g2", "g10"], graphs or toy_networkx(), strict=True):
        WRITERS[suffix](graph, folder / f"{name}.{suffix}")
    (folder / "labels.csv").write_bytes(labels if isinstance(labels, bytes) else labels.encode())
    return folder


def assert_toy(graphs, name="TOY"):
    assert graphs.name == name
    assert graphs.ptr.tolist() == [0, 3, 5, 7]  # the last graph, without edges, is kept
    assert graphs.y.tolist() == [1, 0, 1]
    assert edges(graphs) == [[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1], [3, 4], [4, 3]]
    assert graphs.attributes.T.tolist() == [[0.5, 1.5, 2.5, -3.5, 4.5, 5.5, 6.5], [*range(1, 8)]]
    assert graphs.node_labels[:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
