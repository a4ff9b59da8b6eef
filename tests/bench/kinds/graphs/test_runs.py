"""Each kind of data and label trains, and what `--save` keeps gives the reported score."""

import json

import networkx as nx
import numpy as np
import pytest
import torch
from sklearn import metrics
from torch_geometric.data import Data

from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.io import ogb
from tests.bench.helpers import graph_problem, need_ogb, read_csv, stored_folds, write_splits
from tests.data.samples import paths, real_data, real_zip, write_tu


def predictions(out, fold=0, part=None):
    (path,) = out.glob(f"folds/*/seed0-fold{fold}.csv")
    return [line for line in read_csv(path) if part in (None, line["part"])]


def column(lines, name):
    return np.array([float(line[name] or "nan") for line in lines])


def points(label, count=60):
    """Graphs of three nodes near one point of the plane, which decides the label."""
    edges = torch.tensor([[0, 1], [1, 2]])
    centres = torch.randn(count, 2)
    return [Data(c + 0.05 * torch.randn(3, 2), edges, y=label(c).view(1, -1)) for c in centres]


def test_saved_weights_and_predictions_give_the_reported_score(run, graphs, tmp_path, epochs):
    out, options = tmp_path / "out", {"pool": "pswe", "lr": 0.2, "epochs": 5}
    (plain,) = run(out=out, **options)
    (row,) = run(out=out, save=True, **options)  # the weights were not kept, so it trains again
    run(out=out, save=True, **options)
    assert (len(epochs), row["scores"]) == (30, plain["scores"])
    assert min(row["chosen_epochs"]) < 5

    problem, nll = graph_problem(graphs, Settings(**row["settings"])), []
    for fold, split in enumerate(problem.splits(0)):
        lines = predictions(out, fold, "test")
        assert [line["graph"] for line in predictions(out, fold)] == list(graphs.names)
        assert np.mean([x["label"] == x["prediction"] for x in lines]) == row["scores"][fold]
        saved = torch.load(next(out.glob(f"**/*fold{fold}.weights.pt")), weights_only=True)
        assert saved["epoch"] == row["chosen_epochs"][fold]
        model = problem.fold(split, "cpu").model().eval()
        model.load_state_dict(saved["weights"])
        with torch.no_grad():
            nll.append(problem.fold(split, "cpu").evaluate(model)["test"]["nll"])
    assert np.mean(nll) == pytest.approx(row["nll"], rel=1e-4, abs=1e-9)


def test_regression_in_large_units(run, tmp_path):
    data = points(lambda centre: 1e4 + 500 * centre[0])
    mean, _ = rows = run(dataset=data, pool="mean,pswe", epochs=10, task="regression")
    assert [(row["metric"], row["nll"], row["mean"] < 200) for row in rows] == [
        ("rmse", None, True)
    ] * 2
    run(dataset=data, epochs=10, task="regression", out=tmp_path, save=True)
    lines = predictions(tmp_path, part="test")
    error = metrics.root_mean_squared_error(column(lines, "label"), column(lines, "prediction"))
    assert mean["scores"][0] == pytest.approx(error, rel=1e-3)


def test_two_tasks_with_missing_labels(run, tmp_path):
    data = points(lambda centre: (centre > 0).float().where(torch.rand(2) > 0.2, torch.nan), 150)
    (row,) = run(dataset=data, batch_size=16, out=tmp_path, save=True)
    assert (row["metric"], row["task"], row["mean"] > 0.9) == ("rocauc", "binary", True)
    lines, areas = predictions(tmp_path, part="test"), []
    for task in range(2):
        y, chance = column(lines, f"label_{task}"), column(lines, f"probability_{task}")
        assert np.isnan(y).any()
        areas.append(metrics.roc_auc_score(y[~np.isnan(y)], chance[~np.isnan(y)]))
    assert row["scores"][0] == pytest.approx(np.mean(areas), abs=1e-3)


@pytest.mark.parametrize("source", ["networkx", "folder"])
def test_saved_columns_have_the_users_names(run, tmp_path, source):
    data = [nx.path_graph(2 + i) for i in range(9)]
    lines, own = ["file,mass,charge"], tmp_path / "own"
    own.mkdir()
    for i, graph in enumerate(data):
        graph.graph |= {"mass": i + 0.5, "charge": -i - 0.25}
        nx.write_gml(graph, own / f"g{i}.gml")
        lines.append(f"g{i},{i + 0.5},{-i - 0.25}")
    (own / "labels.csv").write_text("\n".join(lines))
    data = own if source == "folder" else data
    run(dataset=data, target="charge,mass", epochs=1, out=tmp_path / "out", save=True)
    first = predictions(tmp_path / "out")[0]
    assert list(first)[2:] == ["label_charge", "label_mass", "prediction_charge", "prediction_mass"]
    assert (first["label_charge"], first["label_mass"]) == ("-0.25", "0.5")


def test_an_undefined_roc_auc_is_refused_before_training(run, epochs):
    with pytest.raises(ValueError, match="ROC-AUC is undefined"):
        run(dataset=points(lambda centre: (centre > 0).float(), 9), folds=9)
    assert epochs == []


def test_a_validation_part_of_one_label_gets_the_other(run):
    (row,) = run(dataset=points(lambda centre: (centre > 0).float(), 18), epochs=1)
    assert row["mean"] is not None


def test_networkx_graphs_in_groups(run, tmp_path):
    data = [(nx.star_graph, nx.cycle_graph)[i % 2](4 + i % 3) for i in range(36)]
    for i, graph in enumerate(data):
        graph.graph |= {"kind": ("=star()", "ring")[i % 2], "patient": f"p{i // 4}"}
    (row,) = run(dataset=data, target="kind", groups="patient", out=tmp_path, save=True, epochs=8)
    assert row["mean"] > 0.9
    for fold in range(3):
        lines = predictions(tmp_path, fold)
        assert len({(i // 4, line["part"]) for i, line in enumerate(lines)}) == 9
    assert {line["label"] for line in lines} == {"'=star()", "ring"}


@pytest.mark.parametrize(("protocol", "held_out"), [("fair", 6), ("paper", 0)])
def test_given_splits_are_used_as_they_are(bench, tmp_path, protocol, held_out):
    write_splits(tmp_path / "PATHS_splits.json")
    bench("--splits", ".", "--folds", "7", "--protocol", protocol, "--out", "out", "--save")
    parts = ["validation"] * held_out + ["train"] * (10 - held_out) + ["test"] * 10 + ["train"] * 10
    assert [line["part"] for line in predictions(tmp_path / "out", 1)] == parts
    assert len(stored_folds(tmp_path / "out")) == 3


def test_splits_that_divide_a_group_are_refused(run, tmp_path):
    with pytest.raises(ValueError, match="divides 15 of its groups"):
        run(splits=write_splits(tmp_path / "splits.json"), groups=list(range(15)) * 2)


def test_two_datasets_of_one_name_stay_apart(bench, tmp_path):
    write_tu(tmp_path / "other", "PATHS", paths([1, 0] * 12))
    result = bench("--dataset", "PATHS,other,./PATHS", "--json")
    assert [row["num_graphs"] for row in json.loads(result.stdout)] == [30, 24]
    assert result.stderr.count("(data ") == 2


def test_a_grid_mixes_paths_and_datasets_in_memory(run, folder):
    data = points(lambda centre: (centre[0] > 0).long(), 12)
    assert [row["num_graphs"] for row in run(dataset=[folder, data], epochs=1)] == [30, 12]


def test_the_folds_of_errica_et_al(run, tmp_path):
    splits = real_data("splits/CHEMICAL/ENZYMES_splits.json")
    options = {"epochs": 1, "batch_size": 256, "out": tmp_path, "save": True}
    (row,) = run(dataset=real_zip("ENZYMES"), splits=splits, **options)
    tested = [i for i, line in enumerate(predictions(tmp_path, 9)) if line["part"] == "test"]
    assert (len(row["scores"]), tested) == (10, sorted(json.loads(splits.read_text())[9]["test"]))


@pytest.mark.parametrize(
    ("name", "metric", "output", "sizes"),
    [
        ("bace", "rocauc", "probability", [1210, 151, 152]),
        ("esol", "rmse", "prediction", [902, 113, 113]),
    ],
)
def test_ogb_molecules(run, tmp_path, name, metric, output, sizes):
    need_ogb()
    options = {"backbone": "gin", "epochs": 2, "batch_size": 128, "out": tmp_path, "save": True}
    (row,) = run(dataset=real_data(f"ogb/ogbg_mol{name}.zip"), seed=[0, 1], **options)
    assert (row["metric"], row["split"], len(set(row["scores"]))) == (metric, "own", 2)
    assert [list(fold["sizes"].values()) for fold in stored_folds(tmp_path).values()] == [sizes] * 2
    lines = predictions(tmp_path, part="test")
    arrays = {"y_true": column(lines, "label")[:, None], "y_pred": column(lines, output)[:, None]}
    official = ogb.evaluator(f"ogbg-mol{name}").eval(arrays)[metric]
    assert row["scores"][0] == pytest.approx(official, abs=1e-3)
    keys = " ".join(torch.load(next(tmp_path.glob("**/*.weights.pt")))["weights"])
    assert "atom_embedding" in keys
    assert "bond_embedding" in keys


def test_a_tu_set_gives_all_its_node_features(run, tmp_path):
    """Only the node labels tell the classes apart."""
    files = paths([0, 1] * 15, signal=0)
    graphs = files["graph_indicator"].split()
    files["node_labels"] = "".join(f"{int(graph) % 2}\n" for graph in graphs)
    (row,) = run(dataset=write_tu(tmp_path / "BOTH", "BOTH", files), epochs=8)
    assert (row["settings"]["features"], row["num_features"], row["mean"] > 0.9) == (
        "both",
        4,
        True,
    )
    (row,) = run(dataset=tmp_path / "BOTH", features="attributes", epochs=1)
    assert row["num_features"] == 2


def shifted_paths(count):
    """Two classes whose nodes' values differ in their mean."""
    rng, graphs = np.random.default_rng(0), [nx.path_graph(8) for _ in range(count)]
    for n, graph in enumerate(graphs):
        nx.set_node_attributes(graph, dict(enumerate(rng.normal(3 * (n % 2), size=8))), "value")
        graph.graph["label"] = ("low", "high")[n % 2]
    return graphs


def test_the_default_model_learns_from_batches_of_one_set(run):
    (row,) = run(dataset=shifted_paths(60), pool="mean", batch_size=1, epochs=3)
    assert "norm=layer" in row["model"]["backbone"]
    assert row["mean"] > 0.9


def test_the_default_model_sees_each_nodes_own_features(run):
    """In a complete graph, a GCN layer gives every node the mean, which says nothing here."""
    rng, graphs = np.random.default_rng(0), [nx.complete_graph(8) for _ in range(60)]
    for n, graph in enumerate(graphs):
        x = rng.normal(size=8) * (0.2, 2)[n % 2]
        nx.set_node_attributes(graph, dict(enumerate(x - x.mean() + rng.normal(0, 0.1))), "value")
        graph.graph["label"] = ("narrow", "wide")[n % 2]
    backbones = "gcn,gcn(input_layer=false)"
    default, without = run(dataset=graphs, backbone=backbones, pool="max", epochs=10)
    assert default["mean"] > 0.9 > 0.7 > without["mean"]
