"""Ordinary files that are easy to misread, or to refuse for the wrong reason."""

import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import TUDataset
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_dense_adj

from pyg_setpool.bench import compare, predict
from pyg_setpool.bench.kinds.graphs.batches import Batcher
from pyg_setpool.data.errors import DataError
from tests.data.helpers import load
from tests.data.media import write, write_bag
from tests.data.samples import paths, real_data, write_folder, write_tu
from tests.data.test_leaks import LABELS, N, files, noise

SMILES = ["CO", "c1ccccc1N", "CC(=O)O", "CCl", "C1CC1", "[Na+].[Cl-]"]


def molecules(folder, text):
    pytest.importorskip("rdkit")
    return write(folder, {"m.csv": text}) / "m.csv"


def targets(folder, cells, **options):
    rows = [f'g{name},"{cell}"\n' for name, cell in zip((1, 2, 10), cells, strict=True)]
    return load(write_folder(folder, "json", "file,IC50\n" + "".join(rows)), **options)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("sizes", [(4, 2, 3), (2, 4, 3)])
def test_tu_nodes_that_are_numbered_within_each_graph(tmp_path, sizes, first):
    base = {
        "A": "".join(f"{n + first}, {n + first + 1}\n" for size in sizes for n in range(size - 1)),
        "graph_indicator": "".join(f"{g + 1}\n" * size for g, size in enumerate(sizes)),
        "graph_labels": "0\n1\n0\n",
    }
    with pytest.raises(DataError, match="Number the nodes from 1 through the whole dataset"):
        load(write_tu(tmp_path, base=base))


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("", "{0},{1},0.5", "Add a header"),
        ("", "{1},{0},{1}.5", "Add a header"),
        ("mol,y\n", "{0},{1}", "instead of 'mol'"),
    ],
)
def test_smiles_that_no_header_names(tmp_path, header, row, message):
    text = header + "".join(row.format(one, n % 2) + "\n" for n, one in enumerate(SMILES * 2))
    with pytest.raises(DataError, match=f"holds SMILES.*{message}"):
        load(write(tmp_path, {"m.csv": text}) / "m.csv")


@pytest.mark.parametrize(
    "cells",
    [
        ("-1,5", "2", "0,25"),
        ("-1.5 nM", "2 nM", "0.25 nM"),
        ("-1,5%", "2%", "0,25%"),
        ("$-1.5", "$2", "$0.25"),
        ("-1.5µg/mL", "2 µg/mL", "2.5e-1 µg/mL"),
    ],
)
def test_quantities_are_not_classes(tmp_path, cells):
    assert targets(tmp_path, cells).y.tolist() == [[-1.5], [2], [0.25]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("1.5 nM", "2 uM", "3 nM"), "line 3: '2 uM' has another unit"),
        (("10 nM", "20 nM", "50 nM"), "'10 nM' is a number with a unit.*--task regression"),
        (("1,096", "2,500", "1,096"), "decimals or thousands"),
        (("0.5", ">10", "< 0.1"), "line 3: '>10' is a censored value.*2 such values"),
        (("0.5 nM", ">10 nM", "2 nM"), "censored"),
        (("0.5 nM", "n.d.", "2 nM"), "line 3: 'n.d.' is text"),
    ],
)
def test_unclear_quantities_are_refused(tmp_path, cells, message):
    with pytest.raises(DataError, match=message):
        targets(tmp_path, cells)
    assert set(targets(tmp_path, cells, task="classification").classes) == set(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ("1a", "1b", "2a"),
        ("0 benign", "1 ill", "0 benign"),
        ("<=50K", ">50K", ">50K"),
        ("0-9", "10-19", ">19"),
    ],
)
def test_classes_that_start_with_a_number(tmp_path, cells):
    assert set(targets(tmp_path, cells).classes) == set(cells)


SURVEY = np.array([612_000.0, 5_412_000.0, 300.0])


def test_survey_coordinates_are_centred_before_they_are_rounded(tmp_path):
    local = 0.01 * noise(0, 6, 8, 3)
    np.savez(tmp_path / "a.npz", points=local + SURVEY + 50 * noise(1, 6, 1, 3), labels=[0, 1] * 3)
    expected = local - local.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(load(tmp_path / "a.npz").points, expected, atol=1e-7)
    np.savez(tmp_path / "a.npz", points=local + 0.1, labels=[0, 1] * 3)
    np.testing.assert_array_equal(load(tmp_path / "a.npz").points, np.float32(local + 0.1))


def test_and_so_are_those_of_nodes_and_instances(tmp_path):
    local = 0.01 * noise(0, 2, 8, 3)
    items = [Data(pos=torch.tensor(x + SURVEY), y=n) for n, x in enumerate(local)]
    table = pd.DataFrame(local.reshape(-1, 3) + SURVEY, columns=["east", "north", "height"])
    table.assign(bag=np.arange(16) // 8, label=np.arange(16) // 8).to_csv(tmp_path / "t.csv")
    for n, x in enumerate(local):
        np.save(write(tmp_path, {f"set/{n}/{n}.npy": ""}) / f"set/{n}/{n}.npy", x + SURVEY)
    bags = (load(tmp_path / path).bags for path in ("t.csv", "set"))
    for found in (
        load(items).attributes,
        *(np.vstack([next(b.blocks(9)) for b in one]) for one in bags),
    ):
        np.testing.assert_allclose(
            np.diff(found, axis=0), np.diff(local.reshape(-1, 3), axis=0), atol=1e-4
        )


def test_pygs_edge_weights_and_positions_are_used_and_the_rest_is_named():
    edge_index, weight = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), torch.tensor([2, 2, 0.5, 0.5])
    items = [
        Data(
            torch.ones(3, 1),
            edge_index,
            y=n,
            edge_weight=weight * (n + 1),
            pos=torch.eye(3),
            z=torch.ones(3),
        )
        for n in range(2)
    ]
    printed = []
    graphs = load(items, notify=printed.append)
    batch, whole = (
        Batcher(graphs, graphs.node_features, "cpu").collate(np.arange(2)),
        Batch.from_data_list(items),
    )
    assert torch.equal(batch.x, torch.cat([whole.x, whole.pos], dim=1))
    index, norm = gcn_norm(whole.edge_index, whole.edge_weight)
    ours = to_dense_adj(torch.stack([batch.rows(), batch.col]), edge_attr=batch.norm)
    torch.testing.assert_close(ours, to_dense_adj(index, edge_attr=norm))
    assert ("left out 'z'" in " ".join(printed), "direction" in " ".join(printed)) == (True, False)
    for item in Data(edge_index=edge_index[:, :3], num_nodes=3, y=0), nx.DiGraph([(0, 1)], y=0):
        printed.clear()
        load([item], notify=printed.append)
        assert "left out the edges' direction" in " ".join(printed)


@pytest.mark.parametrize("suffix", ["npy", "pt", "h5"])
def test_bags_with_a_leading_axis_deep_in_folders_and_coordinates_beside(tmp_path, suffix):
    h5py = pytest.importorskip("h5py")
    for name, seed in ("a", 0), ("b", 1):
        write_bag(tmp_path / f"x20/patches_512/features/uni/{name}.{suffix}", noise(seed, 1, 5, 3))
        for path in f"patches/{name}.h5", f"coords/{name}_patches.h5":
            with h5py.File(write(tmp_path, {path: ""}) / path, "w") as file:
                file["coords"] = np.zeros((5, 2))
    bags = load(write(tmp_path, {"slides.csv": "slide_id,label\na,0\nb,1"}))
    assert (bags.names, bags.sizes.tolist()) == (("a", "b"), [5, 5])
    np.testing.assert_allclose(np.vstack(list(bags.bags[1].blocks(2))), noise(1, 5, 3), rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [{"index": False}, {}, {"header": False, "index": False}, {"sep": ";", "decimal": ","}],
)
@pytest.mark.parametrize("columns", [None, ["u", "v"]])
def test_one_table_per_bag(tmp_path, options, columns):
    texts = [pd.DataFrame(noise(n, 3, 2), columns=columns).to_csv(**options) for n in range(6)]
    write(tmp_path, {f"folders/{'ab'[n % 2]}/s{n}.csv": text for n, text in enumerate(texts)})
    write(tmp_path, {f"flat/s{n}.csv": text for n, text in enumerate(texts)})
    write(tmp_path, {"flat/labels.csv": "".join(f"s{n}.csv,{'ab'[n % 2]}\n" for n in range(6))})
    for bags in map(load, (tmp_path / "folders", tmp_path / "flat")):
        assert bags.y.tolist() == [0, 1] * 3
        np.testing.assert_allclose(next(bags.bags[4].blocks(9)), noise(4, 3, 2), rtol=1e-6)


def test_labels_in_a_workbook_under_a_title(tmp_path):
    expected = load(files(tmp_path)).digest()
    pd.read_csv(tmp_path / "slides.csv").to_excel(tmp_path / "slides.xlsx", startrow=2, index=False)
    (tmp_path / "slides.csv").unlink()
    write(tmp_path, {"~$slides.xlsx": "Excel's lock"})
    assert load(tmp_path).digest() == load(tmp_path / "slides.xlsx").digest() == expected


@pytest.mark.parametrize(
    "columns",
    [
        {"Remarks": ["blurred"] * 2 + [""] * (N - 2)},
        {"free text": ["scanned again", "blurred"] + [""] * (N - 2)},
        {"report": [f"Seen on day {n}, twice" for n in range(N)]},
        {"ACCESSION": [f"AB{n}" for n in range(N)], "empty": ""},
    ],
)
def test_free_text_and_ids_are_not_offered_as_the_label(tmp_path, columns):
    bags = load(files(tmp_path, **columns))
    assert [bags.classes[y] for y in bags.y] == LABELS


def test_names_and_cxsmiles_after_the_smiles(tmp_path):
    cells = [
        "CO methanol",
        "CCO |$;;$|",
        "CCN |$;;$| ethyl amine",
        "CCC NSC123",
        "CCCC\t7",
        "CC (=O)O",
    ]
    graphs = load(molecules(tmp_path, "smiles,y\n" + "".join(f"{cell},0.5\n" for cell in cells)))
    assert graphs.sizes.tolist() == [2, 3, 3, 3, 4]  # the last has a stray space, and no name
    assert graphs.names == ("methanol", "CCO |$;;$|", "ethyl amine", "NSC123", "7")


def test_a_column_that_is_repeated_exactly_counts_once(tmp_path):
    path = molecules(tmp_path, "smiles,a,b,a\nC,0.5,1,0.5\nCC,1.5,2,1.5\n")
    assert load(path, target=("*",)).y.tolist() == [[0.5, 1], [1.5, 2]]


@pytest.mark.slow
def test_moleculenets_lipophilicity_and_qm8():
    assert load(real_data("molecules/Lipophilicity.csv.zip")).y.shape == (4200, 1)
    assert load(real_data("molecules/qm8.csv.zip"), target=("*",)).y.shape == (21786, 12)


def test_running_out_of_memory_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    files(tmp_path)
    monkeypatch.setattr(np, "load", lambda *args, **options: np.empty(2**60, np.uint8))
    with pytest.raises(DataError, match="Memory ran out while reading"):
        load(tmp_path)


@pytest.mark.parametrize("attributes", [False, True])
def test_a_model_of_tu_files_predicts_for_pygs_dataset(tmp_path, attributes):
    base = paths([0, 1] * 6)
    nodes, edges = (base[part].count("\n") for part in ("graph_indicator", "A"))
    base["node_labels"] = "".join(f"{(3, 4, 12)[n % 3]}\n" for n in range(nodes))
    base["edge_labels"] = "".join(f"{n // 2 % 2}\n" for n in range(edges))
    raw = write_tu(
        tmp_path / "TOY/raw", base=base, **({} if attributes else {"node_attributes": None})
    )
    with zipfile.ZipFile(path := tmp_path / "TOY.zip", "w") as archive:
        for file in raw.iterdir():
            archive.write(file, file.name)
    options = {"backbone": "gin", "edge_features": True, "hidden": 4, "epochs": 1, "folds": 2}
    compare(dataset=path, pool="mean", out=tmp_path / "out", save=True, quiet=True, **options)

    def probabilities(dataset):
        return [line["probability_1"] for line in predict(tmp_path / "out", dataset, quiet=True)]

    assert probabilities(TUDataset(tmp_path, "TOY", use_node_attr=True)) == probabilities(path)
    if attributes:
        with pytest.raises(DataError, match="use_node_attr=True"):
            probabilities(TUDataset(tmp_path, "TOY"))
