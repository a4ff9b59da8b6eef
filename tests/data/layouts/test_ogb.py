import gzip
import importlib
import pickle
import sys
import zipfile
from argparse import Namespace

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage
from torch_geometric.utils import sort_edge_index

from pyg_setpool.bench import compare
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io import ogb
from pyg_setpool.data.readers import ogb as molecules
from tests.data.helpers import load
from tests.data.samples import (
    MOLECULES,
    UNTIDY,
    edges,
    real_data,
    write_ogb,
    zip_folder,
)


@pytest.fixture(autouse=True)
def _ogb_that_cannot_prompt(monkeypatch):
    try:  # importorskip would start ogb's version check
        ogb.import_ogb("graphproppred")
    except DataError as error:
        pytest.skip(str(error))
    monkeypatch.setattr("builtins.input", lambda prompt: pytest.fail(f"Prompted: {prompt}"))


@pytest.fixture
def folder(tmp_path):
    """A set without RELEASE_v1.txt, at which ogb's own loader would prompt."""
    return write_ogb(tmp_path / "ogbg_molbace")


def assert_molecules(graphs):
    assert (graphs.ogb_name, graphs.task) == ("ogbg-molbace", "binary")
    assert graphs.ptr.tolist() == [0, 3, 4, 6, 8]
    assert graphs.y.tolist() == [[1], [0], [0], [1]]
    assert graphs.atoms[:, 0].tolist() == [*range(8)]
    assert edges(graphs) == [[0, 1], [1, 0], [1, 2], [2, 1], [4, 5], [5, 4], [6, 7], [7, 6]]
    assert graphs.bonds[:, 0].tolist() == [2, 2, 1, 1, 3, 3, 0, 0]
    assert [part.tolist() for part in graphs.split] == [[3, 0], [1], [2]]


def test_by_name_folder_and_zip(folder, tmp_path):
    assert_molecules(load("ogbg-molbace", tmp_path))
    assert_molecules(load(folder))
    official = folder.rename(tmp_path / "bace")
    assert_molecules(load(zip_folder(official, tmp_path / "ogbg_molbace.zip")))
    assert_molecules(load("OGBG_molbace", tmp_path))
    for file in official.rglob("*.gz"):
        file.with_suffix("").write_bytes(gzip.decompress(file.read_bytes()))
        file.unlink()
    assert_molecules(load(official))
    with pytest.raises(DataError, match="does not say which set"):
        load(official.rename(tmp_path / "mine"))


def test_a_download_is_kept(folder, tmp_path, collection, monkeypatch):
    record = molecules.describe("ogbg-molbace")
    assert record["url"].endswith("/bace.zip")
    record["url"] = f"http://127.0.0.1:{collection.server_port}/bace.zip"
    monkeypatch.setattr(molecules, "describe", lambda name: record)
    served = zip_folder(folder.rename(tmp_path / "bace"), tmp_path / "served.zip")
    collection.replies["/bace.zip"] = b"HTTP/1.0 200 OK\r\n\r\n" + served.read_bytes()
    for _ in range(2):
        assert_molecules(load("ogbg-molbace", tmp_path / "root"))
    assert collection.requests == ["/bace.zip"]


@pytest.mark.slow_except(change=[UNTIDY["utf-16"], UNTIDY["blank lines"], UNTIDY["semicolons"]])
@pytest.mark.parametrize("change", UNTIDY.values(), ids=UNTIDY)
def test_untidy_files(folder, change):
    untidy = {stem: change(text.replace(",", ", ")) for stem, text in MOLECULES.items()}
    assert_molecules(load(write_ogb(folder, untidy)))


class _Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_caches_are_neither_unpickled_nor_written(folder, tmp_path):
    (folder / "processed").mkdir()
    for cache in (
        "data_processed",
        "geometric_data_processed.pt",
        "../split/scaffold/split_dict.pt",
    ):
        (folder / "processed" / cache).write_bytes(pickle.dumps(_Touch(tmp_path / "unpickled")))
    before = set(tmp_path.rglob("*"))
    assert_molecules(load("ogbg-molbace", tmp_path))
    assert set(tmp_path.rglob("*")) == before


def test_several_tasks_with_missing_labels_and_their_evaluator(tmp_path):
    labels = {"raw/graph-label": "1,0\n,\n0,\n0.0,1.0\n"}
    graphs = load(write_ogb(tmp_path / "ogbg_molclintox", labels))
    np.testing.assert_array_equal(graphs.y, [[1, 0], [np.nan, np.nan], [0, np.nan], [0, 1]])
    scores = np.array([[2.0, 0], [9, 9], [3, 9], [1, 1]])
    result = ogb.evaluator(graphs.ogb_name).eval({"y_true": graphs.y, "y_pred": scores})
    assert result == {"rocauc": (0.5 + 1) / 2}


def test_the_encoders_take_the_features(folder):
    graphs, nodes = load(folder), np.array([5, 2])
    x = graphs.node_features.scaled(1, 2).dense(nodes)
    assert x[:, 0].tolist() == [5, 2]
    assert ogb.atom_encoder(4)(torch.from_numpy(x)).shape == (2, 4)
    assert ogb.bond_encoder(4)(torch.from_numpy(graphs.bonds).long()).shape == (8, 4)


@pytest.mark.parametrize(
    ("stem", "content", "message"),
    [
        ("raw/edge", "2,1\n0,3\n0,1\n1,0\n", ", line 2: the edge leaves"),
        ("raw/edge", "2,1\n0\n0,1\n1,0\n", ", line 2: expected 2"),
        ("raw/edge", "2,1\n", " has 1 rows, but .* 4 edges"),
        ("raw/edge", None, " is missing"),
        ("raw/edge-feat", "", " has 0 rows"),
        ("raw/edge-feat", "9,0,0\n", ", line 1: a value is out of range"),
        ("raw/node-feat", "nan,0,0,0,0,0,0,0,0\n", ", line 1: 'nan' is not a whole"),
        ("raw/num-node-list", "", " has 0 rows"),
        ("raw/num-edge-list", "2\n0\n-1\n1\n", ", line 3: a value is out of range"),
        ("raw/graph-label", "1\n2\n0\n1\n", ", line 2: '2' is not 0, 1 or empty"),
        ("raw/graph-label", "1,1\n" * 4, r", line 1: found 2 label\(s\), but ogbg-molbace has 1"),
        ("split/scaffold/test", "4\n", ", line 1: a value is out of range"),
    ],
)
def test_broken_files(tmp_path, stem, content, message):
    with pytest.raises(DataError, match=rf"{stem}\.csv\.gz{message}"):
        load(write_ogb(tmp_path / "ogbg_molbace", {stem: content}))


def test_other_mistakes(folder, tmp_path):
    with pytest.raises(DataError, match=r"Unknown OGB dataset 'ogbg-ppa'.*ogbg-molhiv"):
        load("ogbg-ppa", tmp_path)
    with pytest.raises(ValueError, match="The task of ogbg-molbace is binary"):
        compare(dataset=folder, task="regression")
    with pytest.raises(DataError, match="example 0 is listed 2 times, in train and test"):
        load(write_ogb(folder, {"split/scaffold/test": "0\n"}))
    (folder / "raw/edge.csv.gz").write_bytes(gzip.compress(b"2,1\n")[:-9])
    with pytest.raises(DataError, match=r"edge\.csv\.gz"):
        load(folder)


def test_without_ogb_one_line_names_the_extra(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "ogb", None)
    with pytest.raises(DataError, match=r'^[^\n]*"pyg-setpool\[bench\]"$'):
        load(folder)


def test_the_version_check_never_starts(monkeypatch):
    checks = []
    monkeypatch.setitem(
        sys.modules, "outdated", Namespace(check_outdated=lambda *_: checks.append(1))
    )
    for name in ("ogb", "ogb.version"):
        monkeypatch.delitem(sys.modules, name)
    version = ogb.import_ogb("version")
    assert not hasattr(version, "thread")
    assert checks == []
    importlib.reload(version).thread.join()  # as a plain import would
    assert checks == [1]


@pytest.mark.parametrize(
    "name", ["esol", *(pytest.param(name, marks=pytest.mark.slow) for name in ("bace", "bbbp"))]
)
def test_real_data_as_ogb_reads_it(tmp_path, name):
    graphs = load(path := real_data(f"ogb/ogbg_mol{name}.zip"))
    with zipfile.ZipFile(path) as archive:
        archive.extractall(tmp_path)
    with torch.serialization.safe_globals([DataEdgeAttr, DataTensorAttr, GlobalStorage]):
        dataset = ogb.import_ogb("graphproppred").PygGraphPropPredDataset(
            graphs.name, str(tmp_path)
        )
    expected = Batch.from_data_list(list(dataset))
    edge_index, bonds = sort_edge_index(expected.edge_index, expected.edge_attr)

    assert graphs.ptr.tolist() == expected.ptr.tolist()
    assert edges(graphs) == edge_index.T.tolist()
    np.testing.assert_array_equal(graphs.atoms, expected.x)
    np.testing.assert_array_equal(graphs.bonds, bonds)
    np.testing.assert_array_equal(graphs.y, expected.y)
    for ours, theirs in zip(graphs.split, dataset.get_idx_split().values(), strict=True):
        np.testing.assert_array_equal(ours, theirs)

    assert load(dataset).digest() == graphs.digest()
    assert load(dataset[:50]).split is None
    assert load(graphs.name, tmp_path).digest() == graphs.digest()  # beside ogb's cache
