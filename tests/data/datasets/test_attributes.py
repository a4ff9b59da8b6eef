"""Which attributes are features, and that the others cannot stop a run."""

import tracemalloc

import networkx as nx
import numpy as np
import pytest

from pyg_setpool.data.errors import DataError
from tests.data.helpers import load
from tests.data.samples import TOY, WRITERS, assert_toy, toy_networkx, write_folder, write_tu

EDITORS = {
    "yEd": {"x": "1.5", "y": "2", "shape_type": "ellipse"},
    "Gephi": {"x": 1.5, "y": 2.5, "size": 10.0, "r": 153, "g": 0, "b": 9},
    "Cytoscape": {"SUID": 7, "selected": False, "shared name": "node"},
}


def graphs_with(**columns):
    graphs = toy_networkx()
    for n, record in enumerate(record for graph in graphs for record in graph.nodes.values()):
        record["mass"] = record.pop("b")
        record.update({key: own[n] for key, own in columns.items() if own[n] is not None})
    return graphs


@pytest.mark.parametrize("editor", EDITORS)
def test_an_editors_attributes_are_no_features_unless_named(tmp_path, editor):
    added = {key: [value] * 7 for key, value in EDITORS[editor].items()}
    graphs = graphs_with(**added, label="0120101", node_id=[0, 1, 2, 0, 1, 0, 1])
    folder = write_folder(tmp_path / "TOY", graphs=graphs)
    assert_toy(load(folder))
    assert load(folder).node_labels.shape == (7, 1)
    first = next(iter(added))
    chosen = load(folder, attributes=("MASS", first))
    assert chosen.schema.features.nodes["attributes"] == {"mass": 1, first: 1}
    with pytest.raises(DataError, match=r"has no 'charge'\. Choose --attributes from"):
        load(folder, attributes=("charge",))


def test_plain_positions_are_features():
    assert load(graphs_with(x=range(7), y=range(7))).attributes.shape == (7, 4)
    measured = dict.fromkeys([*"xyrgb", "size", "index"], np.linspace(0.1, 0.7, 7))
    assert load(graphs_with(**measured)).attributes.shape == (7, 9)


@pytest.mark.parametrize("suffix", WRITERS)
def test_text_stays_text(tmp_path, suffix):
    people = ["Nan", "Inf", "Ann", "NA", "Bo", "null", "Cy"]
    graphs = graphs_with(region=["EU", "NA", "NA", "AS", "nan", "NA", "NA"], person=people)
    found = load(write_folder(tmp_path, suffix, graphs=graphs), features="labels")
    assert list(found.schema.features.nodes["labels"]) == ["element", "region"]
    assert found.node_labels[:, 1].tolist() == [1, 2, 2, 0, 3, 2, 2]


@pytest.mark.parametrize(
    ("values", "stops", "spared"),
    [
        (["x"] * 2 + [None] * 5, None, "both"),
        (["x"] * 6 + [None], "labels", None),
        ([1.0] * 6 + [None], None, "labels"),
        ([1.0] * 6 + [np.inf], None, "degree"),
        ([1.0] * 6 + ["1 mg"], "both", "degree"),
    ],
)
def test_an_attribute_stops_only_a_run_that_uses_it(values, stops, spared):
    graphs, said = graphs_with(remark=values), []
    load(graphs, features=spared, notify=said.append)
    assert "left out 'remark'" in said[-1]
    assert_toy(load(graphs, attributes=("a", "mass", "element")), "graphs")
    if spared != "both":
        with pytest.raises(DataError, match=r"'remark'.*--attributes and --features .*degree"):
            load(graphs, features=stops)


def test_uneven_tu_labels_stop_only_a_run_that_uses_them(tmp_path):
    write_tu(tmp_path, node_labels="0, 1\n0, 0, 4, 1\n" * 3 + "0, 1\n", node_attributes=None)
    assert load(tmp_path, features="degree").features == "degree"
    with pytest.raises(DataError, match=r"line 2: expected 2.*--features degree"):
        load(tmp_path)


def test_tu_labels_with_underscores_stay_apart(tmp_path):
    graphs = load(write_tu(tmp_path, node_labels="1_11\n11_1\n" * 3 + "1_11\n"))
    assert graphs.node_labels[:, 0].tolist() == [1, 0] * 3 + [1]
    for text in "2\n1_11\n11_1\n", "C\nNan\nO\n":
        graphs = load(write_tu(tmp_path, node_labels=text * 2 + text[:2]), features="labels")
        assert len(set(graphs.node_labels[:, 0])) == 3


def test_padded_and_unused_graphml_values(tmp_path):
    graphs = graphs_with(on=[True, False] * 3 + [True])
    nx.set_edge_attributes(graphs[0], 8.25, "weight")
    for file in write_folder(tmp_path, graphs=graphs).glob("*.graphml"):
        file.write_text(file.read_text().replace(">True<", "> true\n<").replace("8.25", "heavy"))
    assert load(tmp_path).attributes[:, 2].tolist() == [1, 0] * 3 + [1]


def test_a_class_called_na(tmp_path):
    write_folder(tmp_path, labels="file,label\ng1,EU\ng2,NA\ng10,SA\n")
    with pytest.raises(DataError, match=r"'NA' was read as a missing.*--task classification"):
        load(tmp_path)
    assert load(tmp_path, task="classification").classes == ("EU", "NA", "SA")


def test_edge_features_follow_their_edges_and_are_read_on_request(tmp_path):
    pairs = [tuple(map(int, line.split(","))) for line in TOY["A"].splitlines()]
    files = {"edge_attributes": "".join(f"{u * v}\n" for u, v in pairs)}
    files["edge_labels"] = "".join(f"{(u + v) % 2}\n" for u, v in pairs)
    networks = toy_networkx()
    for graph, start in zip(networks, [1, 4, 6], strict=True):
        for u, v, record in graph.edges(data=True):
            record.update(w=(u + start) * (v + start), parity="eo"[(u + v) % 2])
    for data in write_tu(tmp_path / "tu", **files), write_folder(tmp_path / "g", graphs=networks):
        graphs = load(data, edge_features=True)
        row, column = (ends + 1 for ends in graphs.adjacency.nonzero())
        expected = np.column_stack([row * column, np.eye(2)[(row + column) % 2]])
        np.testing.assert_array_equal(graphs.edge_features.dense(np.arange(8)), expected)
        assert load(data).edge_attributes is None
        assert load(data).digest() != graphs.digest()


@pytest.mark.parametrize("line", ["4, 5\n"])
def test_a_long_edge_file_takes_a_few_times_its_size(tmp_path, line):
    write_tu(tmp_path, A=(text := line * 2_000_000))
    tracemalloc.start()
    try:
        assert load(tmp_path).adjacency.nnz == 2
        assert tracemalloc.get_traced_memory()[1] < 8 * len(text)
    finally:
        tracemalloc.stop()


def test_each_column_of_text_labels_has_its_own_values(tmp_path):
    graphs = load(write_tu(tmp_path, node_labels="O,x\nC,O\n" * 3 + "N,x\n"))
    assert graphs.schema.features.nodes["labels"]["labels"] == [["C", "N", "O"], ["O", "x"]]
    assert graphs.node_labels.tolist() == [[2, 1], [0, 0]] * 3 + [[1, 1]]


def test_a_fault_far_down_has_its_line(tmp_path):
    for fault, message in ("1, x", "'x' is not a whole number"), ("1, 9", "there is no such node"):
        with pytest.raises(DataError, match=f"line 100003: {message}"):
            load(write_tu(tmp_path, A="# edges\n\n" + "4, 5\n" * 100_000 + fault))
