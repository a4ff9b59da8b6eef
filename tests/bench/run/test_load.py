"""The module that `load` returns is compared with `predict`, which reads the same data itself."""

import pickle
import shutil

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.nn import functional as F
from torch_geometric.data import Batch, Data

from pyg_setpool import use_backend
from pyg_setpool.bench import load, predict
from tests.bench.helpers import raw_inputs, read_csv, write_molecules
from tests.bench.kinds.images.conftest import hub, stripes  # noqa: F401
from tests.bench.run.test_prediction import images, networks
from tests.data.media import write

ROWS = {0: Dim.DYNAMIC}


@pytest.fixture
def trained(run, tmp_path, monkeypatch):
    """Trains two folds into `out`, and returns the loaded model."""
    monkeypatch.chdir(tmp_path)

    def trained(**options):
        run(**{"epochs": 1, "folds": 2, "out": "out", "save": True, "backend": "torch"} | options)
        return load("out", quiet=True)

    with use_backend("torch"):  # which compiles no kernels
        yield trained


def assert_agrees(model, out, dataset):
    lines = predict("out", dataset, quiet=True)
    prefix = "prediction" if model.task == "regression" else "probability"
    expected = [[v for key, v in line.items() if key.startswith(prefix)] for line in lines]
    found = {"classification": out.softmax(1), "binary": out.sigmoid(), "regression": out}
    np.testing.assert_allclose(found[model.task].detach(), expected, rtol=1e-5, atol=1e-5)


def assert_exports(model, example, other, shapes, onnx):
    """Exports with one input, and runs on another of other sizes."""
    if onnx:
        runtime = pytest.importorskip("onnxruntime")
        program = torch.onnx.export(model, kwargs=example, dynamo=True, dynamic_shapes=shapes)
        session = runtime.InferenceSession(program.model_proto.SerializeToString())
        (out,) = session.run(None, {i.name: other[i.name].numpy() for i in session.get_inputs()})
    else:
        program = torch.export.export(model, (), example, dynamic_shapes=shapes)
        out = program.module()(**other).detach()
    np.testing.assert_allclose(out, model(**other).detach(), rtol=1e-4, atol=1e-4)


def write_bags(path, labels):
    """Returns the features, of which one is a timestamp that float32 would round, and `index`."""
    rng, index = np.random.default_rng(0), np.repeat(np.arange(24), np.arange(24) % 3 + 2)
    x = rng.normal(size=(len(index), 2)) * [5, 1] + [1.7e12 + 12345, 50]
    lines = [f"{n},{labels(n)},{a},{b}" for n, (a, b) in zip(index, x, strict=True)]
    heading = "bag,label_a,label_b" if "," in labels(0) else "bag,label"
    path.write_text("\n".join([f"{heading},time,size", *lines]))
    return torch.tensor(x), torch.tensor(index)


@pytest.mark.parametrize(
    ("task", "labels", "pool"),
    [
        ("classification", lambda n: "abc"[n % 3], "sort"),
        ("binary", lambda n: f"{n % 2},{n // 2 % 2}", "fspool"),
        ("regression", lambda n: f"{1000.5 + n},{n / 7}", "mean"),
    ],
)
def test_bags(trained, tmp_path, task, labels, pool):
    x, index = write_bags(tmp_path / "bags.csv", labels)
    model = trained(dataset="bags.csv", pool=pool, task=task, tune="hidden=4|6")
    assert (model.task, model.feature_names, model.training) == (task, ("time", "size"), False)
    assert (model.classes, len(model.targets)) in ((("a", "b", "c"), 1), ((), 2))
    assert_agrees(model, out := model(x, index), "bags.csv")
    order, ptr = torch.randperm(len(x)), F.pad(index.bincount().cumsum(0), (1, 0))
    torch.testing.assert_close(model(x[order], index[order], dim_size=24), out)
    torch.testing.assert_close(model(x, ptr=ptr), out)
    torch.testing.assert_close(model(x[:2]), out[:1])
    copy = pickle.loads(pickle.dumps(model))
    torch.testing.assert_close(copy.double()(x, index).float(), out)
    torch.testing.assert_close(copy.float()(x, index), out)
    with pytest.raises(ValueError, match=r"as \[rows, 2\], got shape \[72, 1\]"):
        model(x[:, :1], index)


@pytest.mark.parametrize("backbone", ["none", "mlp"])
def test_a_list_of_arrays(trained, backbone):
    sets = [np.random.default_rng(n).normal(size=(2 + n % 3, 4)) + 3 for n in range(12)]
    model = trained(dataset=sets, labels=[True, False] * 6, backbone=backbone, refit=True)
    index = torch.repeat_interleave(torch.tensor([len(x) for x in sets]))
    assert (model.classes, model.feature_names) == (("False", "True"), None)
    assert_agrees(model, model(torch.tensor(np.concatenate(sets)), index), sets)


@pytest.mark.parametrize("kind", ["bags", "graphs"])
def test_half_precision_standardises_large_features_first(trained, kind):
    sets = 1e5 * torch.randn(12, 3, 2, generator=torch.Generator().manual_seed(0))
    edges = torch.tensor([[0], [1]])
    data = [Data(x, edges) for x in sets] if kind == "graphs" else sets
    model = trained(dataset=data, labels=[0, 1] * 6, standardize=True)
    calls = [(sets[0], edges), (data[0],)] if kind == "graphs" else [(sets[0],)]
    expected = model(*calls[0]).half()
    for inputs in calls:
        torch.testing.assert_close(model.half()(*inputs), expected, atol=0.02, rtol=0.02)


def test_it_needs_no_data_leaves_the_generator_and_can_be_fine_tuned(trained, tmp_path):
    x, index = write_bags(tmp_path / "bags.csv", lambda n: "ab"[n % 2])
    trained(dataset="bags.csv", pool="pswe")
    (tmp_path / "bags.csv").unlink()
    state = torch.get_rng_state()
    model = load(shutil.move("out", "moved"), "pswe", quiet=True)
    assert torch.equal(state, torch.get_rng_state())
    y, optimizer = torch.arange(24) // 23, torch.optim.Adam(model.parameters(), 0.02)
    before = F.cross_entropy(model(x, index), y)
    for _ in range(10):
        optimizer.zero_grad()
        F.cross_entropy(model.train()(x, index), y).backward()
        optimizer.step()
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert F.cross_entropy(model.eval()(x, index), y) < before / 2


@pytest.mark.slow_except(pool=["mean"], onnx=[True])
@pytest.mark.parametrize("onnx", [False, True])
@pytest.mark.parametrize("pool", ["mean", "max", "pswe", "pma"])
@pytest.mark.integration
def test_bags_are_exported(trained, tmp_path, pool, onnx):
    x, _ = write_bags(tmp_path / "bags.csv", lambda n: f"{n % 2},{n // 2 % 2}")
    model = trained(dataset="bags.csv", pool=pool, backbone="none")
    example = {"x": x[:7], "ptr": torch.tensor([0, 3, 7])}
    other = {"x": x, "ptr": torch.tensor([0, 1, 1, 40, 72])}
    assert_exports(model, example, other, {"x": ROWS, "ptr": ROWS}, onnx)


def random_graphs(count, seed=0):
    """With edges in one direction, repeated edges, self-loops, and one graph without nodes."""
    torch.manual_seed(seed)
    sizes = [0 if n == 1 else 2 + n % 5 for n in range(count)]
    return [
        Data(
            torch.randn(size, 2, dtype=torch.float64) * 5 + torch.tensor([9, 4e9]),
            torch.randint(max(size, 1), (2, 2 * size)),
            torch.randn(2 * size, 2) + 3,
            y=torch.tensor([n % 2]),
            edge_weight=torch.rand(2 * size),
        )
        for n, size in enumerate(sizes)
    ]


def tensors(graphs):
    batch = Batch.from_data_list(graphs)
    edge_attr = torch.cat([batch.edge_attr, batch.edge_weight[:, None]], dim=1)
    return {key: batch[key] for key in ("x", "edge_index", "edge_weight", "ptr")} | {
        "edge_attr": edge_attr
    }


GRAPH_OPTIONS = {
    "gcn": {"pool": "deepsets"},
    "gat": {"edge_features": True},
    "gin": {"edge_features": True, "standardize": False},
    "gin(input_layer=false)": {"features": "degree"},
    "isab": {},
    "none": {},
}


@pytest.mark.slow_except(backbone=["gcn", "gat", "gin(input_layer=false)"])
@pytest.mark.parametrize("backbone", GRAPH_OPTIONS)
def test_graphs_as_tensors_and_as_a_batch(trained, backbone):
    model = trained(dataset=random_graphs(12), backbone=backbone, **GRAPH_OPTIONS[backbone])
    new = random_graphs(5, seed=1)
    inputs, batch = tensors(new), Batch.from_data_list(new)
    assert_agrees(model, out := model(**inputs), new)
    torch.testing.assert_close(model(batch), out)
    torch.testing.assert_close(model(new[3]), out[3:4])
    torch.testing.assert_close(model(**inputs | {"ptr": None, "batch": batch.batch}), out)
    torch.testing.assert_close(model(**tensors(new[:1]) | {"ptr": None}), out[:1])
    torch.testing.assert_close(pickle.loads(pickle.dumps(model)).double()(batch).float(), out)
    with pytest.raises(ValueError, match="Number the nodes from 0 to 16"):
        model(**inputs | {"edge_index": inputs["edge_index"] - 1})
    with pytest.raises(ValueError, match="Expected 'edge_weight'"):
        model(**inputs | {"edge_weight": None})


@pytest.mark.slow_except(backbone=["gcn"], onnx=[False])
@pytest.mark.parametrize("onnx", [False, True])
@pytest.mark.parametrize("backbone", GRAPH_OPTIONS)
@pytest.mark.integration
def test_graphs_are_exported(trained, backbone, onnx):
    options = GRAPH_OPTIONS[backbone] | {"backbone": backbone, "layers": 1, "refit": True}
    model = trained(dataset=random_graphs(12), **options)
    example, other = tensors(random_graphs(3)), tensors(random_graphs(7, seed=1))
    shapes = dict.fromkeys(example, ROWS) | {"edge_index": {1: Dim.DYNAMIC}}
    assert_exports(model, example, other, shapes, onnx)


def test_the_feature_names_say_what_to_pass(trained):
    model = trained(dataset=networks(), features="both", backbone="gin", edge_features=True)
    assert model.feature_names == ("mass", "element=C", "element=N", "element=O", "element=S")
    assert model.edge_feature_names == ("bond=double", "bond=single", "bond=triple")
    x = torch.tensor([[100.0, 1, 0, 0, 0], [101, 0, 1, 0, 0]])
    out = model(x, torch.tensor([[0], [1]]), edge_attr=torch.tensor([[0, 1, 0]]))
    assert_agrees(model, out, networks()[:1])
    with pytest.raises(TypeError, match="edge_feature_names"):
        model(x, torch.tensor([[0], [1]]))


def test_molecules(trained, tmp_path):
    pytest.importorskip("rdkit")
    model = trained(dataset=write_molecules(tmp_path / "all.csv"), target="logS", backbone="gin")
    from ogb.utils import smiles2graph  # the run has imported ogb without its version check

    graphs = [smiles2graph(line["smiles"]) for line in read_csv("all.csv")]
    keys = "node_feat", "edge_index", "edge_feat"
    batch = Batch.from_data_list([Data(*(torch.tensor(g[key]) for key in keys)) for g in graphs])
    assert_agrees(model, out := model(batch), "all.csv")
    copy = pickle.loads(pickle.dumps(model))
    torch.testing.assert_close(copy(batch.x, batch.edge_index, batch.batch, batch.edge_attr), out)


def write_clouds():
    """Returns clouds at map coordinates."""
    points = np.random.default_rng(0).normal(size=(10, 20, 3)) + 5e6
    np.savez("clouds.npz", points=points, labels=np.arange(10) % 2)
    return torch.tensor(points)


def test_a_model_of_point_files_scales_raw_points_as_it_did_those(trained, tmp_path):
    points = np.random.default_rng(0).normal(size=(8, 20, 3)) * 30 + 70
    for n, cloud in enumerate(points):
        (folder := tmp_path / "shapes" / "ab"[n // 4]).mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / f"{n}.xyz", cloud)
    np.savez("raw.npz", points=points)
    model = trained(dataset="shapes", points=20)
    for dataset in "shapes", "raw.npz":
        assert_agrees(model, model(torch.tensor(points)), dataset)
    assert_exports(
        model,
        {"points": torch.tensor(points[:2])},
        {"points": torch.tensor(points)},
        {"points": ROWS},
        False,
    )


@pytest.mark.parametrize("options", [{"backbone": "gcn(k=3)"}, {"pool": "umbc(dropout=0.5)"}])
def test_clouds_that_cannot_be_exported(trained, options):
    points = write_clouds()
    model = trained(dataset="clouds.npz", points=8, **options)
    assert_agrees(model, out := model(points), "clouds.npz")
    torch.testing.assert_close(model(points[3]), out[3:4])
    with pytest.raises(NotImplementedError, match="cannot be exported"):
        torch.export.export(model, (points,))


@pytest.mark.slow
@pytest.mark.parametrize("onnx", [False, True])
def test_clouds_are_exported(trained, onnx):
    points = write_clouds()
    model = trained(dataset="clouds.npz", points=8, layers=1, refit=True)
    assert_exports(model, {"points": points[:2]}, {"points": points}, {"points": ROWS}, onnx)
    example = {"points": points[:2, :12].contiguous()}
    with pytest.raises(NotImplementedError, match=r"model\.points = None"):
        torch.export.export(model, (), example)
    model.points = None
    assert_exports(model, example, {"points": points}, {"points": ROWS | {1: Dim.DYNAMIC}}, onnx)


@pytest.mark.parametrize("onnx", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_images(trained, tmp_path, onnx):
    folder, _, _, options = images(tmp_path / "set")
    model = trained(dataset=folder, refit=True, **options)
    (pixels,) = raw_inputs(model, folder)
    assert_agrees(model, out := model(pixels), folder)
    torch.testing.assert_close(model((255 * pixels[2]).round().byte()), out[2:3])
    with pytest.raises(ValueError, match=r"\[B, 3, 4, 4\], got \[10, 4, 4, 3\]"):
        model(pixels.movedim(1, 3))
    assert_exports(model, {"images": pixels[:2]}, {"images": pixels}, {"images": ROWS}, onnx)


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["frozen", "pretrained"])
def test_images_through_a_network(trained, tmp_path, hub, weights):  # noqa: F811
    folder = write(tmp_path / "set", stripes(5))
    model = trained(dataset=folder, backbone=f"resnet18(weights={weights})", image_size=64)
    (pixels,) = raw_inputs(model, folder)
    assert_agrees(model, model(pixels), folder)
    assert_exports(model, {"images": pixels[:2]}, {"images": pixels}, {"images": ROWS}, onnx=True)
    assert not model.train().frozen.training
