import numpy as np
import pytest

from pyg_setpool.data.errors import DataError
from tests.data.helpers import load
from tests.data.samples import UNTIDY, write_folder, write_tu


@pytest.fixture
def graphs(tmp_path):
    return write_folder(tmp_path / "set", "json")


def read_groups(groups, graphs):
    return load(graphs, groups=groups).groups


def from_file(folder, content, graphs):
    (folder / "g.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_groups(folder / "g.txt", graphs).tolist()


@pytest.mark.parametrize(
    "source", ["patient", "PATIENT", ["b", "a", "b"], ["b", "a", " b\n"], np.array([9, 2, 9])]
)
def test_a_column_or_values(graphs, source):
    assert read_groups(source, graphs).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "content",
    [
        "b\na\nb\n",
        "patient\nb\na\nb\n",
        "cluster\n7\n007\n7\n",
        "c1ccccc1\nC1CCCCC1\nc1ccccc1\n",
        "name, scaffold\ng2, a\ng10, b\ng1.json, b\n",
        "g2, a\ng10, b\ng1, b\n",
        "age, Group, file\n1, a, g2\n2, b, g10\n3, b, g1\n",
    ],
)
def test_files(tmp_path, graphs, content):
    assert from_file(tmp_path, content, graphs) == [0, 1, 0]


@pytest.mark.parametrize("content", ["patient\nb\na\nb\n", "g2, a\ng10, b\ng1, b\n"])
def test_files_however_saved(tmp_path, graphs, content):
    for change in (change for name, change in UNTIDY.items() if name != "spaces"):
        assert from_file(tmp_path, change(content), graphs) == [0, 1, 0], change(content)


def test_tu_graphs_are_named_from_1(tmp_path):
    graphs = write_tu(tmp_path / "set")
    assert from_file(tmp_path, "graph,group\n2,1\n1,2\n3,2\n", graphs) == [0, 1, 0]
    with pytest.raises(DataError, match="line 2: there is no example called '0'"):
        from_file(tmp_path, "graph,group\n0,a\n1,b\n2,a\n", graphs)
    with pytest.raises(DataError, match="line 2: there is no example called '0'"):
        from_file(tmp_path, "graph,group\n0,1\n1,2\n2,3\n", graphs)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\n", "has 2 groups, but .* has 3 examples"),
        ("patient\na\nb\n", "has 2 groups"),
        ("a\nb\na\nb\n", "has 4 groups"),
        ("group\n", "has 0 groups"),
        ("id,a,b\ng2,1,1\ng1,1,1\ng10,1,1\n", "could be any of 'a', 'b'"),
    ],
)
def test_broken_files(tmp_path, graphs, content, message):
    with pytest.raises(DataError, match=rf"g\.txt.*{message}"):
        from_file(tmp_path, content, graphs)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("patients", "neither a file nor a column.*'patient'"),
        ([1, 2], "2 groups for 3 examples"),
        ({"g1": "a", "g2": "b", "g11": "a"}, "no entry for 'g10'"),
        ({1, 2, 3}, "of type set"),
        (3, "of type int"),
        ([1, None, 2], "'g2' has no group"),
    ],
)
def test_other_mistakes(graphs, source, message):
    with pytest.raises(DataError, match=message):
        read_groups(source, graphs)
