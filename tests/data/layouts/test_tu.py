import zipfile

import numpy as np
import pytest
from torch_geometric.data import Batch
from torch_geometric.datasets import TUDataset

from pyg_setpool.data.errors import DataError
from tests.data.helpers import load
from tests.data.samples import (
    TOY,
    UNTIDY,
    assert_toy,
    edges,
    real_zip,
    write_tu,
    write_zip,
)

SLOW = [
    pytest.param(name, marks=pytest.mark.slow)
    for name in ("PROTEINS", "PROTEINS_full", "IMDB-BINARY", "IMDB-MULTI", "REDDIT-BINARY")
]


@pytest.mark.parametrize("change", UNTIDY.values(), ids=UNTIDY)
def test_untidy_files(tmp_path, change):
    assert_toy(load(write_tu(tmp_path, **{part: change(text) for part, text in TOY.items()})))


@pytest.mark.parametrize(
    "changes",
    [
        {"A": TOY["A"] * 2},
        {"A": "1, 2\n3, 2\n1, 3\n5, 4\n"},
        {"A": TOY["A"] + "7, 7\n"},
        {"graph_labels": "6\n1\n6\n"},
        {"graph_labels": "10.0\n9\n1e1\n"},
        {"graph_labels": "très actif\ninactif\ntrès actif\n".encode("cp1252")},
        {"node_labels": "C\nN\nO\nC\nN\nO\nC\n"},
    ],
    ids=["duplicates", "one way", "self-loop", "1 and 6", "floats", "text classes", "text labels"],
)
def test_other_spellings_of_the_same_graphs(tmp_path, changes):
    assert_toy(load(write_tu(tmp_path, **changes)))


def test_interleaved_nodes(tmp_path):
    files = {
        "A": "1, 3\n1, 4\n",
        "graph_indicator": "2\n1\n2\n2\n",
        "graph_labels": "0\n1\n",
        "node_attributes": "10\n20\n30\n40\n",
        "node_labels": "0\n1\n2\n3\n",
    }
    graphs = load(write_tu(tmp_path, base=files))
    assert graphs.ptr.tolist() == [0, 1, 4]
    assert graphs.attributes[:, 0].tolist() == [20, 10, 30, 40]
    assert graphs.node_labels[:, 0].tolist() == [1, 0, 2, 3]
    assert edges(graphs) == [[1, 2], [1, 3], [2, 1], [3, 1]]


def test_no_edges_and_a_graph_without_nodes(tmp_path):
    graphs = load(write_tu(tmp_path, A="", graph_indicator="1\n" * 5 + "3\n" * 2))
    assert graphs.sizes.tolist() == [5, 0, 2]
    assert edges(graphs) == []


@pytest.mark.parametrize("inner", [".", "raw", "TOY", "TOY/raw"])
def test_folder_layouts_and_nothing_is_written(tmp_path, inner):
    folder = tmp_path / "mes données [1]"
    write_tu(folder / inner)
    (folder / inner / "._TOY_graph_indicator.txt").write_bytes(b"\0\5\26\7")
    write_tu(folder / "raw_cleaned", graph_labels="0\n1\n1\n")
    before = set(tmp_path.rglob("*"))
    assert_toy(load(folder))
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("prefix", ["", "TOY/", "TOY//", "é a/b/TOY/raw/", "TOY\\"])
def test_zip_layouts_and_nothing_is_extracted(tmp_path, prefix):
    path = write_zip(tmp_path / "autre nom é.zip", prefix)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/TOY/._TOY_graph_indicator.txt", b"\0\5\26\7")
    assert_toy(load(path))
    assert list(tmp_path.iterdir()) == [path]


def test_an_edit_shows_in_the_next_read(tmp_path):
    first = load(write_tu(tmp_path))
    second = load(write_tu(tmp_path, graph_labels="0\n1\n1\n"))
    assert second.y.tolist() == [0, 1, 1]
    assert second.digest() != first.digest()


@pytest.mark.parametrize(
    ("part", "content", "message"),
    [
        ("A", "1, 2\n\n2, 1, 3\n", r"line 3: expected 2 value\(s\), found 3"),
        ("A", "1, 2, 1\n", r"line 1: expected 2 value\(s\), found 3"),
        ("A", "1, 2\n2, x\n", "line 2: 'x' is not a whole number"),
        ("A", "from, to\n1, 2\n", "line 1: 'from' is not a whole number.*header"),
        ("A", "1, 2.5\n", "line 1: '2.5' is not a whole number"),
        ("A", "4, 5\r\n0, 1\r\n", "line 2: there is no such node.*from 1"),
        ("A", "1, 8\n", "line 1: there is no such node"),
        ("A", "1, 2\n3, 4\n", "line 2: the edge joins two graphs"),
        ("A", b"\x89PNG\0\xff", "line 1: "),
        ("A", None, "is missing"),
        ("graph_indicator", "0\n0\n0\n1\n1\n2\n2\n", "line 1: there is no such graph"),
        ("graph_indicator", "1\n1\n1\n2\n2\n3\n99999999999\n", "line 7: '99999999999' is not"),
        ("graph_indicator", "\n", "is empty"),
        ("graph_labels", "1\n2\n1\n2\n", "has 4 rows, but .* 3 graphs"),
        ("graph_labels", "1\n2x\n1\n", "line 2: '2x' is text where the labels are numbers"),
        ("graph_labels", "l\n2\n1\n", "line 1: 'l' is text where.*header"),
        ("graph_labels", "a\nNA\nb\n", "line 2: the label is missing"),
        ("graph_labels", "1\n0, 1\n1\n", r"line 2: expected 1 value\(s\), found more"),
        ("graph_labels", None, "is missing"),
        ("node_attributes", "1, 2\n3\n", r"line 2: expected 2 value\(s\), found 1"),
        ("node_attributes", "x\n1 2\n3 4\n", r"line 1: expected 2 value\(s\), found 1"),
        ("node_attributes", "1, 2\n, 3\n", "line 2: expected 2"),
        ("node_attributes", "1, 2\n3, nan\n", "line 2: 'nan' is not a finite"),
        ("node_attributes", "1e39, 2\n", "line 1: '1e.*39' is not a finite"),
        ("node_attributes", "1, 2\n" * 6, "has 6 rows, but .* 7 nodes"),
        ("node_labels", "1\n" * 9, "has 9 rows"),
    ],
)
def test_broken_files_give_the_place_and_the_cause(tmp_path, part, content, message):
    with pytest.raises(DataError, match=rf"TOY_{part}\.txt,? {message}"):
        load(write_tu(tmp_path, **{part: content}), features="both")


def test_no_dataset_or_several(tmp_path):
    with pytest.raises(DataError, match="It has no files"):
        load(tmp_path)
    write_tu(write_tu(tmp_path), "OTHER")
    with pytest.raises(DataError, match=r"several datasets: 'OTHER.*TOY"):
        load(tmp_path)


@pytest.mark.parametrize("damage", [lambda b: b[:200], lambda b: b.replace(b"4, 5", b"4, 4")])
def test_damaged_zip(tmp_path, damage):
    path = write_zip(tmp_path / "TOY.zip")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=r"Cannot read .*TOY\.zip"):
        load(path)


@pytest.mark.parametrize("name", ["MUTAG", "ENZYMES", *SLOW])
def test_real_data_as_pyg_reads_it(tmp_path, name):
    graphs = load(real_zip(name))
    with zipfile.ZipFile(real_zip(name)) as archive:
        archive.extractall(tmp_path / "zip")
    (tmp_path / name).mkdir()
    (tmp_path / "zip" / name).rename(tmp_path / name / "raw")
    expected = Batch.from_data_list(list(TUDataset(tmp_path, name, use_node_attr=True)))

    assert graphs.ptr.tolist() == expected.ptr.tolist()
    assert graphs.y.tolist() == expected.y.tolist()
    assert edges(graphs) == expected.edge_index.T.tolist()
    if expected.x is not None:
        features = graphs.node_features
        np.testing.assert_array_equal(features.dense(np.arange(graphs.ptr[-1])), expected.x)


def test_sodium_is_a_label_and_nan_is_not(tmp_path):
    graphs = load(write_tu(tmp_path, node_labels="#\nC\nNa\nCl\nC\nNa\nCl\nC\n"))
    assert graphs.node_labels[:, 0].tolist() == [0, 2, 1, 0, 2, 1, 0]
    with pytest.raises(DataError, match="line 3: the label 'nan' marks a missing"):
        load(write_tu(tmp_path, node_labels="C\nNa\nnan\nC\nNa\nCl\nC\n"), features="labels")


def test_one_column_with_decimal_commas_and_semicolons(tmp_path):
    graphs = load(write_tu(tmp_path, node_attributes="2;\n" + "1,5;\n" * 6))
    assert graphs.attributes.tolist() == [[2]] + [[1.5]] * 6


@pytest.mark.parametrize("change", UNTIDY.values(), ids=UNTIDY)
@pytest.mark.parametrize(
    "part", ["graph_attributes", pytest.param("graph_labels", marks=pytest.mark.slow)]
)
def test_regression_targets(tmp_path, part, change):
    files = {"graph_labels": None} | {part: change("0.5, 3\n-1.25, 4\n2, 5\n")}
    graphs = load(write_tu(tmp_path, **files))
    assert (graphs.task, graphs.num_outputs, graphs.names) == ("regression", 2, ("1", "2", "3"))
    assert graphs.y.tolist() == [[0.5, 3], [-1.25, 4], [2, 5]]


def test_graph_attributes_are_targets_when_asked_for_or_alone(tmp_path):
    write_tu(tmp_path, graph_attributes="7\n8\n9\n")
    assert_toy(load(tmp_path))
    assert load(tmp_path, task="regression").y.tolist() == [[7], [8], [9]]
    (tmp_path / "TOY_graph_labels.txt").unlink()
    assert load(tmp_path).y.tolist() == [[7], [8], [9]]


@pytest.mark.parametrize("mark", [",", ", ", ";", "\t"])
def test_several_tasks_with_missing_labels(tmp_path, mark):
    graphs = load(write_tu(tmp_path, graph_labels="1,,0\n,,\n0,1,\n".replace(",", mark)))
    assert graphs.task == "binary"
    np.testing.assert_array_equal(graphs.y, [[1, np.nan, 0], [np.nan] * 3, [0, 1, np.nan]])
