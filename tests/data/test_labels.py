from dataclasses import replace

import numpy as np
import pytest

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.manifest import Split
from tests.data.helpers import load
from tests.data.samples import paths, toy_networkx, write_folder, write_tu


def labelled(folder, labels, task=None):
    text = "".join(f"{label}\n" for label in labels)
    return load(write_tu(folder, base=paths([0] * len(labels)), graph_labels=text), task=task)


@pytest.mark.parametrize(
    ("labels", "task", "expected", "y"),
    [
        ([-1, 1, -1], None, "classification", [0, 1, 0]),
        ([6, 5, 4, 3, 2, 1], None, "classification", [5, 4, 3, 2, 1, 0]),
        (["1_2", "12_", "1_2"], None, "classification", [1, 0, 1]),
        (["class b", "class a"], None, "classification", [1, 0]),
        (["B", "B+", "B-", "C", "C#", "C'", "C*"], None, "classification", range(7)),
        ([".", ":", "a.b", "ab"], None, "classification", range(4)),
        (["1.", "1.5", "1"], "classification", "classification", [0, 1, 0]),
        (["tumor.", "tumor"], "classification", "classification", [1, 0]),
        ([0.5, 1, 2], None, "regression", [[0.5], [1], [2]]),
        ([3, 1, 2], "regression", "regression", [[3], [1], [2]]),
        ([0.5, 1.5, 0.5], "classification", "classification", [0, 1, 0]),
        ([1, 2, "3+"], "classification", "classification", [0, 1, 2]),
        ([1, "NA", 0], "binary", "binary", [[1], [np.nan], [0]]),
        (["1 0", "0 1"], None, "binary", [[1, 0], [0, 1]]),
    ],
)
def test_the_task_follows_from_the_labels_or_the_argument(tmp_path, labels, task, expected, y):
    graphs = labelled(tmp_path, labels, task)
    assert graphs.task == expected
    assert graphs.y.dtype == (np.int64 if expected == "classification" else np.float32)
    np.testing.assert_array_equal(graphs.y, y)


@pytest.mark.parametrize(
    ("labels", "task", "message"),
    [
        (range(30), None, "30 examples have 30 distinct labels.*--task"),
        ([0, 1] * 9 + [0.1], None, "line 19: '0.1' is a fraction among whole numbers"),
        (["1, 0", "2, 1"], None, "line 2: '2' is not 0, 1 or empty.*--task regression"),
        (["ill", "well", "Ill", "ill"], None, "line 3: 'Ill' differs from 'ill' only in case"),
        (["ill", "ill.", "well", "ill"], None, "line 2: 'ill.' differs from 'ill' only in.*punct"),
        (["ill.", "ill.", "Ill :"], None, "line 3: 'Ill :' differs from 'ill.'"),
        ([1, "nan", 0], None, "line 2: the label is missing.*--task binary"),
        ([0.5, "nan", 1.5], None, "line 2: the label is missing"),
        (["a", "b"], "regression", "line 1: 'a' is text"),
        (["1, 0", "0, 1"], "classification", "expected one class, found 2"),
        (["nan", "nan"], "binary", "no example has a label"),
        ([0, 1], "ranking", "Unknown task 'ranking'"),
    ],
)
def test_ambiguous_or_unfit_labels(tmp_path, labels, task, message):
    with pytest.raises(DataError, match=message):
        labelled(tmp_path, labels, task)


def test_the_digest_covers_each_field(tmp_path):
    graphs, ids = load(write_tu(tmp_path)), np.arange(3)[:, None]
    labels = graphs.schema.labels
    changes = [
        {},
        {"schema": replace(graphs.schema, labels=replace(labels, task="binary"))},
        {"schema": replace(graphs.schema, labels=replace(labels, classes=("a", "b")))},
        {"edge_weights": ids},
        {"names": ("a", "b", "c")},
        {"ogb_name": "ogbg-molbace"},
        {"split": Split(*ids)},
        {"split": Split(*ids[::-1])},
        {"atoms": ids},
        {"bonds": ids},
    ]
    assert len({replace(graphs, **change).digest() for change in changes}) == len(changes)


@pytest.mark.parametrize("source", ["tu", "csv", "networkx"])
@pytest.mark.parametrize(
    ("labels", "classes", "y"),
    [
        (["1.10", "1.1", "10.5"], ("1.1", "1.10", "10.5"), [1, 0, 2]),
        (["1.10", "1.1", "other"], ("1.1", "1.10", "other"), [1, 0, 2]),
        (["10", "2.0", "2"], ("2", "10"), [1, 0, 0]),
        (["-0", "0", "1"], ("0", "1"), [0, 0, 1]),
        ([f"{10**17}", f"{10**17 + 1}", "1"], ("1", f"{10**17}", f"{10**17 + 1}"), [1, 2, 0]),
    ],
)
def test_only_whole_numbers_have_several_spellings(tmp_path, source, labels, classes, y):
    data = toy_networkx()
    for graph, label in zip(data, labels, strict=True):
        graph.graph["label"] = label
    if source == "tu":
        data = write_tu(tmp_path, graph_labels="\n".join(labels))
    elif source == "csv":
        data = write_folder(tmp_path, labels="file,label\ng1,{}\ng2,{}\ng10,{}".format(*labels))
    graphs = load(data, task="classification")
    assert (graphs.classes, graphs.y.tolist()) == (classes, y)


def test_codes_on_nodes_stay_apart():
    data = toy_networkx()
    for graph in data:
        for node in graph:
            graph.nodes[node]["element"] = graph.nodes[node]["type"] = ("1.1", "1.10", "2")[node]
    graphs = load(data)
    assert graphs.node_labels.T.tolist() == [[0, 1, 2, 0, 1, 0, 1]]
    assert graphs.attributes[:3, 2].tolist() == pytest.approx([1.1, 1.1, 2])
