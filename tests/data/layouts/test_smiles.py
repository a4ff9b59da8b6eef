import gzip
import sys

import numpy as np
import pytest

from pyg_setpool.data.errors import DataError
from tests.data.helpers import load
from tests.data.media import write, zipped
from tests.data.samples import UNTIDY, real_data

pytest.importorskip("rdkit")

TABLE = (
    "name, smiles, active\nethanol, CCO, 1\nbroken, C(C, 0\nbenzene, c1ccccc1, 0\nsalt, [Na+], 1\n"
)
SAVED = {name: change(TABLE) for name, change in UNTIDY.items() if name != "spaces"} | {
    "title": "Screen 4, exported on Monday\n,,\n" + TABLE,
    "case": TABLE.replace("smiles", "SMILES").replace("name", "Name"),
    "other heading": TABLE.replace("smiles", "Canonical_Smiles").replace("name", "Compound ID"),
}


def read(folder, content, **options):
    return load(write(folder, {"m.csv": content}) / "m.csv", **options)


def assert_table(graphs):
    assert graphs.names == ("ethanol", "benzene", "salt")
    assert graphs.atoms[:, 0].tolist() == [5, 5, 7, *[5] * 6, 10]  # the atomic number less one
    assert (graphs.adjacency.nnz, graphs.y.tolist()) == (2 * (2 + 6), [1, 0, 1])
    assert graphs.bonds[:, 0].tolist() == [0] * 4 + [3] * 12  # single, aromatic


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_however_it_is_saved(tmp_path, content):
    assert_table(read(tmp_path, content))


def test_packed_and_what_is_said(tmp_path, capfd):
    write(
        tmp_path, {"m.tsv.gz": gzip.compress(TABLE.replace(", ", "\t").encode()), "z/m.csv": TABLE}
    )
    for path in tmp_path / "m.tsv.gz", tmp_path / "z", zipped(tmp_path / "z"):
        said = []
        assert_table(load(path, notify=said.append))
        assert (
            "left out 1 whose SMILES RDKit rejects, or has a stray space: 'broken' (line 3)"
            in said[-1]
        )
    assert capfd.readouterr().err == ""


def test_several_targets_and_empty_cells(tmp_path):
    table = "smiles,a,b,logP,logS\nC,1,,0.5,\nCC,,,,\nCCC,0,1,1.5,-2.5\nC,1,0,,1.5\n"
    said = []
    graphs = read(tmp_path, table, target=("A", "b"), notify=said.append)
    np.testing.assert_array_equal(graphs.y, [[1, np.nan], [0, 1], [1, 0]])
    assert "without a label: 'CC' (line 3)" in said[-1]
    assert graphs.contents.tolist() == [0, 1, 0]
    graphs = read(tmp_path, table, target=("log*",))
    assert (graphs.task, graphs.schema.labels.targets) == ("regression", ("logP", "logS"))
    np.testing.assert_array_equal(graphs.y, [[0.5, np.nan], [1.5, -2.5], [np.nan, 1.5]])


def test_a_name_is_not_taken_for_a_comment(tmp_path):
    graphs = read(tmp_path, "# by script\nname,smiles,y\n# 1,C,0\n# 2,CC,1\n")
    assert graphs.names == ("# 1", "# 2")


def test_scaffolds_are_groups(tmp_path):
    smiles = ["Cc1ccccc1", "CCO", "OC1CCCCC1", "Nc1ccccc1O", "CN", "C1CCCCC1"]
    table = "smiles,y\n" + "".join(f"{text},{n % 2}\n" for n, text in enumerate(smiles))
    graphs = read(tmp_path, table, groups="scaffold")
    assert graphs.groups.tolist() == [0, 1, 2, 0, 1, 2]


def test_a_file_brings_its_other_splits(tmp_path):
    names = {"a_train": "C", "a_valid": "CC", "a_test": "CCC", "b_test": "CCCC"}
    write(tmp_path, {f"{name}.csv": f"smiles,y\n{text},0.5\n" for name, text in names.items()})
    graphs = load(tmp_path / "a_test.csv")
    assert [graphs.sizes[part].tolist() for part in graphs.split] == [[1], [2], [3]]
    with pytest.raises(DataError, match=r"a_test.csv.*one table of SMILES"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("smiles,a,b\nC,1,0\n", "the label could be any of 'a', 'b'.*--target"),
        ("smiles_a,smiles_b,y\nC,C,1\n", "could be in any of 'smiles_a', 'smiles_b'"),
        ("smiles\ty\nC\t822\nCC\t1,096\n", "line 3: '1,096' has a comma"),
        ("smiles,pIC50,Target Organism\nC,1.5,rat\n", "could be any of 'pIC50', 'Target"),
        ("smiles,y\n", "only a header"),
        ("smiles,y\nC(,1\n", "no usable example"),
        ("smiles,y\nC(,1\nC,0.5\nCC,high\n", "line 4: 'high' is text"),
    ],
)
def test_refusals(tmp_path, table, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, table)


def test_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit.Chem", None)
    with pytest.raises(DataError, match=r"needs rdkit.*pyg-setpool\[chem\]"):
        read(tmp_path, TABLE)


def test_real_esol_is_ogbs():
    ours = load(real_data("molecules/delaney-processed.csv.zip"), target=("measured*",))
    theirs = load(real_data("ogb/ogbg_molesol.zip"))
    assert ours.ptr.tolist() == theirs.ptr.tolist()
    assert (ours.adjacency != theirs.adjacency).nnz == 0
    np.testing.assert_array_equal(ours.atoms[:, 0], theirs.atoms[:, 0])
    np.testing.assert_array_equal(ours.y, theirs.y)
