import unicodedata
import zipfile

import networkx as nx
import numpy as np
import pytest

from pyg_setpool.data.errors import DataError
from tests.data.helpers import load
from tests.data.samples import (
    LABELS,
    UNTIDY,
    WRITERS,
    assert_toy,
    toy_networkx,
    write_folder,
    write_json,
    zip_folder,
)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "TOY"


@pytest.fixture(params=WRITERS)
def suffix(request):
    return request.param


def edit(path, old, new):
    """Replace the first `old`, and return its line."""
    text = path.read_text()
    path.write_text(text.replace(old, new, 1))
    return text[: text.index(old)].count("\n") + 1


def test_each_format_as_a_folder_and_as_a_zip(folder, suffix):
    said = []
    graphs = load(write_folder(folder, suffix), notify=said.append)
    assert_toy(graphs)
    assert (graphs.names, graphs.classes) == (("g1", "g2", "g10"), ("-1", "1"))
    assert "attributes 'a', 'b'; labels 'element'" in said[-1]
    assert load(zip_folder(folder, folder.parent / "a.zip")).digest() == graphs.digest()


SHEETS = {name: change(LABELS) for name, change in UNTIDY.items() if name != "spaces"} | {
    "title": "Study 4,,\n\n" + LABELS,
    "no heading": "g1,1\ng2,-1\ng10,1\n",
    "file names": "file,label\nG1.graphml,1\n./graphs/g2.GraphML,-1\nC:\\x\\g10.graphml,1\n",
    "other names": "Activity,Molecule\n1,g1\n-1,g2\n1,g10\n",
    "pandas index": ",name,y\n0,g1,1.0\n1,g2,-1.0\n2,g10,1.0\n",
    "text labels": "id,Class\ng1,très actif\ng2,inactif\ng10,très  actif \n".encode("cp1252"),
    "padded with NUL": "id,label\ng1,b\0\ng2,a\ng10,b\n",
    "label and its text": "id,label_text,label\ng1,a,1\ng2,b,0\ng10,a,1\n",
    "truth values": "id,label\ng1,TRUE\ng2,False\ng10,true\n",
    "notes": 'id,label,note\ng1,1,"a; b, c"\ng2,-1,"two\nlines"\ng10,1,\n',
    "commas among semicolons": "id;label;note, long\ng1;1,0;a, b\ng2;-1,0;c, d\ng10;1,0;e, f\n",
    "semicolons among commas": "id,label,note;s\ng1,1,a;b\ng2,-1,c;d\ng10,1,e;f\n",
}


@pytest.mark.parametrize("labels", SHEETS.values(), ids=SHEETS)
def test_untidy_labels(folder, labels):
    assert_toy(load(write_folder(folder, labels=labels)))


def test_accents_spaces_and_strays(tmp_path):
    folder = write_folder(tmp_path / "mes données", "json", LABELS.replace("g10", "g10 é"))
    (folder / "g10.json").rename(folder / unicodedata.normalize("NFD", "g10 é.JSON"))
    (folder / "__MACOSX").mkdir()
    for stray in ("__MACOSX/g1.json", "._labels.csv", ".DS_Store", "Thumbs.db"):
        (folder / stray).write_bytes(b"\0\5\26\7")
    (folder / "about.json").write_text('{"version": 2}')
    (folder / "other.csv").write_text("a,b\n")
    assert_toy(load(folder), "mes données")

    path = tmp_path / "TOY.zip"
    with zipfile.ZipFile(path, "w") as archive:  # UTF-8 names without the flag, as macOS writes
        for file in folder.glob("[gl]*"):
            archive.write(file, file.name.replace("e\u0301", "???"))
    path.write_bytes(path.read_bytes().replace(b"???", "e\u0301".encode()))
    assert_toy(load(path))


@pytest.mark.parametrize("kind", [nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_directions_repeats_and_loops_do_not_matter(folder, suffix, kind):
    graphs = [kind(graph) for graph in toy_networkx()]
    graphs[0].add_edges_from([(0, 1), (2, 2)])
    assert_toy(load(write_folder(folder, suffix, graphs=graphs)))


def test_json_with_edges_for_links_and_graphml_without_a_namespace(folder):
    write_folder(folder)
    (folder / "g1.graphml").unlink()
    write_json(toy_networkx()[0], folder / "g1.json", key="edges")
    edit(folder / "g2.graphml", 'xmlns="http://graphml.graphdrawing.org/xmlns"', "")
    assert_toy(load(folder))


def test_graphml_defaults_and_arrays_as_text(folder):
    graphs = toy_networkx()
    for graph in graphs:
        graph.graph["node_default"] = {"element": "C"}
        for node in graph.nodes.values():
            node["x"] = str([node.pop("a"), node.pop("b")])
    del graphs[0].nodes[0]["element"]
    assert_toy(load(write_folder(folder, graphs=graphs)))


def test_a_gml_label_is_a_category_if_it_repeats(folder):
    write_folder(folder, "gml")
    edit(folder / "g1.gml", 'label "2"', 'label "0"')
    assert load(folder).node_labels[:, 1].tolist() == [0, 1, 0, 0, 1, 0, 1]


def test_one_stem_in_two_folders(folder):
    write_folder(folder, labels="file,label\nb/1.graphml,-1\na/1,1\ng10,1\n")
    for stem, inner in (("g1", "a"), ("g2", "b")):
        (folder / inner).mkdir()
        (folder / f"{stem}.graphml").rename(folder / inner / "1.graphml")
    assert_toy(load(folder))


@pytest.mark.parametrize(
    "labels", [",n,y\n0,2,1\n1,0,1\n2,1,0\n", "id,file,y\n0,2,1\n1,0,1\n2,1,0\n"]
)
def test_numbered_files_are_not_matched_to_row_numbers(folder, labels):
    write_folder(folder, "json", labels)
    for number, stem in enumerate(["g1", "g2", "g10"]):
        (folder / f"{stem}.json").rename(folder / f"{number}.json")
    assert_toy(load(folder))


def test_targets_and_tasks(folder):
    write_folder(folder, labels="id;label_a;label_b;logP\ng1;1;;0,5\ng2;;;-2\ng10;0;1;1,25\n")
    graphs = load(folder)
    assert graphs.task == "binary"
    np.testing.assert_array_equal(graphs.y, [[1, np.nan], [np.nan, np.nan], [0, 1]])
    graphs = load(folder, target=("LOGP",))
    assert (graphs.task, graphs.y.tolist()) == ("regression", [[0.5], [-2], [1.25]])
    with pytest.raises(DataError, match=r"has no 'logD'.*'label_a', 'label_b', 'logP'"):
        load(folder, target=("logD",))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("id,label\ng1,1\n\ng2,1,3\ng10,0\n", ", line 4: expected 2 value"),
        ("id,label\ng1,1\ng2\ng10,0\n", ", line 3: expected 2 value"),
        ("id,label\ng1,1\ng2,\ng10,0\n", ", line 3: the label is missing"),
        ("id,label\ng10,inf\ng2,0.5\ng1,0.5\n", ", line 2: 'inf' is not a finite"),
        ("id,label\ng1,1\ng2,0\ng3,0\n", ", line 4: there is no example called 'g3'"),
        ("id,label\ng1,1\ng2,0\ng1,0\n", ", line 4: 'g1' is also at .*line 2"),
        ("id,label\ng1,1\ng2,0\n", " has 2 rows for 3 examples: none names 'g10'"),
        ("id,label\n", " has 0 rows for 3 examples"),
        ('id,label\ng1,1\ng2,"0\ng10,0\n', ": .*EOF inside string"),
        ("id,a,b\ng1,1,1\ng2,0,1\ng10,0,1\n", ": the label could be any of 'a', 'b'.*--target"),
        ("id,patient\ng1,a\ng2,b\ng10,a\n", ": the label is missing"),
        ("id,y,class\ng1,1,1\ng2,0,1\ng10,0,1\n", ": the label could be any of 'y', 'class'"),
        ("id,y,y\ng1,1,1\ng2,0,1\ng10,0,1\n", " has two different columns called 'y'"),
        ("g1,1,1\ng2,0,1\ng10,0,1\n", ", line 1: the header is missing"),
        ("1\n0\n1\n", " has one column"),
        ("\n", " is empty"),
    ],
)
def test_broken_labels(folder, labels, message):
    with pytest.raises(DataError, match=rf"(labels\.csv|TOY){message}"):
        load(write_folder(folder, "json", labels))


@pytest.mark.parametrize("value", [float("nan"), "4.5 mg"])
def test_a_bad_feature_names_its_file_and_node(folder, suffix, value):
    graphs = toy_networkx()
    graphs[1].nodes[1]["a"] = value
    with pytest.raises(DataError, match=rf"g2\.{suffix}: node '1' has '.*' in 'a'"):
        load(write_folder(folder, suffix, graphs=graphs))


def test_the_labels_may_have_any_name_or_be_the_path(folder):
    assert_toy(load(write_folder(folder) / "labels.csv"))
    (folder / "labels.csv").rename(folder / "a.csv")
    assert_toy(load(folder))
    (folder / "b.csv").write_text(LABELS)
    with pytest.raises(DataError, match=r"any of 'a\.csv', 'b\.csv'"):
        load(folder)
    with pytest.raises(DataError, match=r"both g1\.gml and g1\.graphml"):
        load(write_folder(folder, "gml"))
    for file in folder.glob("*.csv"):
        file.unlink()
    with pytest.raises(DataError, match=r"labels\.csv"):
        load(folder)


@pytest.mark.parametrize("step", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_every_cut_or_dropped_line_is_read_or_refused_by_name(folder, suffix, step):
    file = write_folder(folder, suffix) / f"g2.{suffix}"
    lines, refusals = file.read_text().splitlines(keepends=True), []
    for n in range(0, len(lines), step):
        for kept in (lines[:n], lines[:n] + lines[n + 1 :]):
            file.write_text("".join(kept))
            try:
                load(folder)
            except DataError as error:
                refusals.append(str(error))
    assert len(refusals) >= len(lines) // step
    assert all("g2" in refusal for refusal in refusals)


@pytest.mark.parametrize("suffix", ["", ".gml"])
@pytest.mark.parametrize("counter", ["index", "id", "Unnamed: 0"])
def test_row_numbers_are_not_taken_for_the_names_of_numbered_graphs(tmp_path, counter, suffix):
    for number in range(3):
        nx.write_gml(nx.path_graph(2), tmp_path / f"{number}.gml")
    rows = f"0,2{suffix},a\n1,0{suffix},b\n2,1{suffix},c\n"
    (tmp_path / "labels.csv").write_text(f"{counter},scan,label\n{rows}")
    with pytest.raises(DataError, match=f"line 1: either '{counter}' or 'scan' could name"):
        load(tmp_path)
    (tmp_path / "labels.csv").write_text(f"{counter},file,label\n{rows}")
    assert load(tmp_path).y.tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    "text",
    [
        "[np.float64(0.5), np.int64(2)]",
        "tensor([0.5000, 2.0000], dtype=torch.float64)",
        "array([0.5, 2. ], dtype=float32)",
        "[[0.5], [2]]",
        "[[0.5]\n [2. ]]",
    ],
)
def test_vectors_as_python_prints_them(tmp_path, text):
    graph = nx.path_graph(2)
    nx.set_node_attributes(graph, text, "x")
    graphs = load(write_folder(tmp_path, graphs=[graph] * 3))
    assert graphs.attributes.tolist() == [[0.5, 2]] * 6
