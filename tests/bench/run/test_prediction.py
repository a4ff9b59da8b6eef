"""The oracle is what each fold wrote beside its weights, when it had the training data."""

import csv
import io
import shutil

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from typer.testing import CliRunner

from pyg_setpool import GatedAttentionAggregation
from pyg_setpool.bench import predict
from pyg_setpool_cli.commands import app
from tests.bench.helpers import read_csv, write_molecules, write_slides
from tests.data.media import encode, write, write_bag
from tests.data.samples import paths, write_tu


def networks(count=12):
    graphs = [nx.path_graph(2 + n % 3) for n in range(count)]
    for n, graph in enumerate(graphs):
        graph.graph["label"] = ("low", "high")[n % 2]
        for node in graph:
            graph.nodes[node].update(mass=100.0 + n % 2 + node, element="CNOS"[(n + node) % 4])
        nx.set_edge_attributes(graph, ("single", "double", "triple")[n % 3], "bond")
    return graphs


def graph_files(folder):
    labels = "".join(f"g{n},{graph.graph['label']}\n" for n, graph in enumerate(networks()))
    write(folder, {"labels.csv": labels})
    for n, graph in enumerate(networks()):
        nx.write_graphml(graph, folder / f"g{n}.graphml")
    options = {"features": "both", "edge_features": True, "backbone": "gin(norm=batch)"}
    return folder, folder / "g1.graphml", 1, options | {"tune": "hidden=4|6"}


def tu(folder):
    write_tu(folder, base=paths(np.linspace(100.5, 200, 12), signal=0.01))
    return folder, None, 0, {"head": "mlp"}


def in_memory(folder):
    return networks(), networks()[5:6], 5, {"features": "labels"}


def pyg(folder):
    items = [
        Data(torch.tensor([[n % 3], [5]]), y=torch.tensor([[n % 2, 1 - n % 2]])) for n in range(24)
    ]
    return items, [Data(items[2].x)], 2, {}


def molecules(folder):
    pytest.importorskip("rdkit")
    write(folder, {"one.csv": "SMILES\nFCc1ccccc1"})
    return write_molecules(folder / "all.csv"), folder / "one.csv", 1, {"target": "logS"}


def slides(folder):
    return write_slides(folder), folder / "h5_files/p1.0.h5", 2, {"chunk_size": 8}


def instances(folder):
    rows = "".join(f"{n // 2},{n // 2 % 2},{n},{n % 5}\n" for n in range(24))
    write(folder, {"all.csv": "bag,label,u,v\n" + rows, "one.csv": "V,U,bag\n2,2,x\n3,3,x"})
    return folder / "all.csv", folder / "one.csv", 1, {}


def clouds(folder):
    rng = np.random.default_rng(0)
    texts = (
        "\n".join(" ".join(map(str, p)) for p in rng.normal(size=(9 + n, 3))) for n in range(10)
    )
    write(folder, {f"{'ab'[n // 5]}/{n}.xyz": text for n, text in enumerate(texts)})
    return folder, folder / "a/1.xyz", 1, {"points": 12}


def images(folder):
    rng = np.random.default_rng(0)
    pixels = (rng.integers(100 * (n + 1), size=(4, 4)).astype(np.uint16) for n in range(10))
    write(folder, {f"{'ab'[n // 5]}/{n}.png": encode(one) for n, one in enumerate(pixels)})
    return folder, folder / "a/1.png", 1, {"image_size": 4, "backbone": "patches(size=2)"}


@pytest.fixture
def train(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda **options: run(
        **{"pool": "gated", "epochs": 2, "out": "out", "save": True} | options
    )


def numbers(line):
    return {key: value for key, value in line.items() if isinstance(value, float)}


@pytest.mark.parametrize(
    "make", [graph_files, tu, in_memory, pyg, molecules, slides, instances, clouds, images]
)
def test_the_mean_of_the_folds_alone_as_in_a_batch(train, tmp_path, make):
    data, one, place, options = make(tmp_path / "set")
    train(dataset=data, **options)
    lines = predict("out", data, elements="elements.csv", quiet=True)
    stored = [read_csv(path) for path in tmp_path.glob("out/folds/*/*.csv")]
    assert (len(stored), list(lines[0])[:1], bool(numbers(lines[0]))) == (3, ["name"], True)
    for line, *folds in zip(lines, *stored, strict=True):
        expected = {key: np.mean([float(fold[key]) for fold in folds]) for key in numbers(line)}
        assert numbers(line) == pytest.approx(expected, rel=1e-5, abs=1e-6)
        if isinstance(line.get("prediction"), str):
            assert f"probability_{line['prediction']}" == max(expected, key=expected.get)
    if one:
        (alone,) = predict("out", one, quiet=True)
        assert numbers(alone) == pytest.approx(numbers(lines[place]), rel=1e-5, abs=1e-6)
    elements = read_csv("elements.csv")
    for line in lines:
        own = [float(element["weight"]) for element in elements if element["name"] == line["name"]]
        assert sum(own) == pytest.approx(1, abs=1e-5)


def test_elements_have_the_pools_weights_and_their_coords(train, tmp_path):
    backbone = "mlp(layers=1,norm=none,input_layer=false)"
    train(dataset=write_slides(tmp_path / "set"), backbone=backbone, standardize=False)
    write_bag(tmp_path / "new/x.y.h5", x := np.float32([[0, 50, 0], [4, 50, 1], [1, 49, 0]]))
    predict("out", "new", elements="elements.csv", quiet=True)
    expected = 0
    for path in tmp_path.glob("out/folds/*/*.weights.pt"):
        weights, pool = torch.load(path)["weights"], GatedAttentionAggregation(8)
        pool.load_state_dict({k[5:]: v for k, v in weights.items() if k.startswith("pool.")})
        h = (
            torch.tensor(x) @ weights["encoder.layers.0.weight"].T
            + weights["encoder.layers.0.bias"]
        )
        expected += pool.attention(h).detach().flatten() / 3
    lines = read_csv("elements.csv")
    assert [float(line.pop("weight")) for line in lines] == pytest.approx(
        expected.tolist(), abs=1e-5
    )
    assert lines[2] == {"name": "x.y", "element": "2", "x": "512", "y": "1024"}


def test_the_command_prints_csv_and_keeps_a_rejected_molecules_row(train, tmp_path):
    pytest.importorskip("rdkit")
    train(dataset=write_molecules(tmp_path / "all.csv"), target="active")
    write(tmp_path, {"new.csv": "Name;Smiles\n=1+1;C(\nétha, nol;CCO\nnone;\n"})
    result = CliRunner().invoke(app, ["predict", "out", "--dataset", "new.csv"])
    heading, bad, good, empty = csv.reader(io.StringIO(result.stdout))
    assert heading == ["name", "prediction", "probability_0", "probability_1"]
    assert (bad, empty) == (["'=1+1", "", "", ""], ["none", "", "", ""])
    assert (good[0], float(good[2]) + float(good[3])) == ("étha, nol", pytest.approx(1))


def test_molecules_that_are_odd(train, tmp_path, capsys):
    pytest.importorskip("rdkit")
    text = write_molecules(tmp_path / "all.csv").read_text()
    write(tmp_path, {"all.csv": text.replace(",1,", ",TRUE,").replace(",0,", ",FALSE,")})
    train(dataset="all.csv", target="active", backbone="gin(norm=batch)")
    write(tmp_path, {"a.csv": "ID,smiles,shop_name\n1,[Pt],E\n2,CC O,E\n", "b.csv": "smiles\nC("})
    metal, spaced = predict("out", "a.csv", elements="atoms.csv")
    assert (metal["name"], metal["prediction"] in ("TRUE", "FALSE")) == ("1", True)
    assert "Do not trust the predictions for '1':" in capsys.readouterr().err
    assert predict("out", "b.csv", elements="atoms.csv") == [spaced | {"name": "C("}]
    for path in "a.csv", ".":
        with pytest.raises(ValueError, match="exists, and holds something else"):
            predict("out", "a.csv", elements=path)


def test_a_graph_without_edges_or_nodes_alone(train):
    train(dataset=networks(), features="both", backbone="gat", edge_features=True)
    loner = nx.create_empty_copy(networks()[0])
    for graph in loner, nx.Graph():
        batch = predict("out", [graph, networks()[1]])
        assert numbers(predict("out", [graph])[0]) == pytest.approx(numbers(batch[0]), abs=1e-6)


def test_a_table_without_a_heading_and_renamed_columns(train, tmp_path, epochs):
    rows = [f"{n // 3 % 2},{n // 3},{n},{n % 5}.5" for n in range(36)]
    for heading in "label,bag,a,b", "label,bag,u,v":
        write(tmp_path, {"all.csv": "\n".join([heading, *rows])})
        train(dataset="all.csv")
        expected = predict("out", "all.csv")
    assert len(epochs) == 3 * 2
    for kept in slice(None), slice(1, None), slice(-1):
        write(tmp_path, {"new.csv": "\n".join(",".join(row.split(",")[kept]) for row in rows)})
        if kept.stop is None:
            assert predict("out", "new.csv") == expected
    with pytest.raises(ValueError, match="has 1 features, but the model was trained on 2"):
        predict("out", "new.csv")


def test_a_table_names_the_slides_and_some_lack_coords(train, tmp_path):
    train(dataset=write_slides(tmp_path / "set"))
    write_bag(tmp_path / "new/a.npy", np.ones((1, 3)))
    for name in "bc":
        write_bag(tmp_path / f"new/{name}.h5", np.ones((1, 3)))
    write(tmp_path, {"new/list.csv": "slide_id\na\nc\n", "new/more.csv": "slide_id\na\nc\nd"})
    predict("out", "new/list.csv", elements="e.csv")
    assert [(line["name"], line["x"]) for line in read_csv("e.csv")] == [("a", ""), ("c", "0")]
    with pytest.raises(ValueError, match="line 4: there is no example called 'd'"):
        predict("out", "new/more.csv")


def test_it_asks_which_row(train, folder):
    train(pool="mean,max")
    result = CliRunner().invoke(app, ["predict", "out", "--dataset", str(folder)])
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.splitlines()[1:] == [
        f"  {n}: PATHS, {pool}, stratified folds" for n, pool in [(1, "mean"), (2, "max")]
    ]
    assert (
        predict("out", folder, row=1)
        == predict("out", folder, row="mean")
        != predict("out", folder, row=2)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"element": "Xe"}, "'Xe' in 'element', which training never saw. It knows 'C', 'N'"),
        ({"mass": [1, 2]}, r"2 value\(s\) in 'mass', but the model was trained on 1"),
        ({"mass": None}, "lack 'mass', which the model was trained with"),
    ],
)
def test_other_features_get_a_clear_message(train, change, message):
    train(dataset=networks(), features="both")
    graph = nx.empty_graph(1)
    graph.nodes[0].update({k: v for k, v in ({"mass": 1, "element": "C"} | change).items() if v})
    with pytest.raises(ValueError, match=message):
        predict("out", [graph])


def test_bags_of_another_width_and_runs_without_weights(train, tmp_path):
    train(dataset=write_slides(tmp_path / "set", "npy"))
    write_bag(tmp_path / "new/a.npy", np.ones((2, 5)))
    with pytest.raises(ValueError, match="has 5 features, but the model was trained on 3"):
        predict("out", "new")
    next(tmp_path.glob("out/folds/*/*.weights.pt")).write_bytes(b"cut")
    with pytest.raises(ValueError, match=r"Cannot read .*weights\.pt"):
        predict("out", "set")
    shutil.rmtree("out")
    train(save=False)
    with pytest.raises(ValueError, match=r"holds no saved weights.*`save`"):
        predict("out", "new")
