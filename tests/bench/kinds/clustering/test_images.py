import numpy as np
import pytest
import torch

from pyg_setpool.bench import compare
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.clustering import ClusteringProblem
from pyg_setpool.bench.kinds.clustering.sources import Classes, project
from pyg_setpool.bench.kinds.images import backbones
from pyg_setpool.bench.run.training import Trainer
from pyg_setpool.bench.settings import Settings
from tests.data.media import encode, seeded, write
from tests.helpers import ROOT


def classes(count=20, images=6):
    """An image's features are its class, its number and a constant."""
    y = np.arange(count * images) % count
    features = np.stack([y, np.arange(len(y)), np.ones(len(y))], 1).astype(np.float32)
    return Classes("toy", "hash", features, y, 3)


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Classes of one colour each, and a wide random network in place of the downloaded one."""
    torch.manual_seed(0)
    network, rng = torch.nn.Conv2d(3, 600, 4, 4), np.random.default_rng(0)
    monkeypatch.setattr(backbones, "pretrained", lambda name: network)

    def make(count):
        files = {
            f"{label}/{i}.png": encode((colour + rng.integers(8, size=(8, 8, 3))).astype(np.uint8))
            for label, colour in enumerate(rng.integers(240, size=(count, 3)))
            for i in range(4)
        }
        folder = write(tmp_path / "photos", files)
        return {"dataset": folder, "task": "clustering", "image_size": 8, "root": tmp_path}

    return make


@pytest.mark.parametrize(
    ("count", "validate", "expected"),
    [(9, True, [3, 3, 3]), (100, True, [70, 10, 20]), (100, False, [80, 0, 20])],
)
def test_classes_are_held_out(count, validate, expected):
    source = classes(count)
    splits = [set(source.y[ids]) for ids in source.make_split(0, validate, 1)]
    assert list(map(len, splits)) == expected
    assert len(set.union(*splits)) == count
    assert set(source.y[source.make_split(1, validate, 1).test]) != splits[2]


def test_a_task_mixes_classes_of_one_split():
    source = classes()
    test = source.make_split(0, True, 1).test
    x, labels, truth = source.sampler(test)(20, 15, seeded())
    assert set(x[..., 1].flatten().tolist()) == set(test)
    for task in range(20):
        assert len(truth.means[task, :, 0].unique()) == 3
        assert torch.equal(x[task, :, 0], truth.means[task, labels[task], 0])
        for component in range(3):
            images = x[task, labels[task] == component, 1]
            assert len(images.unique()) == min(len(images), 6)
    assert truth.variances[..., 1] == pytest.approx(np.var(20 * np.arange(6)))
    assert truth.log_likelihood(x).isfinite().all()


def test_test_classes_do_not_influence_training():
    def curves(shift):
        source = classes()
        problem = ClusteringProblem(source, Settings(pool="mean", hidden=4, points=8, steps=2))
        (split,) = problem.splits(0)
        source.features[split.test] += shift
        trainer = Trainer(problem.fold(split, "cpu"), "nll", problem.settings, (0, 0))
        trainer.run_epoch()
        return trainer.curves

    plain, shifted = curves(0), curves(5)
    assert plain["validation"] == shifted["validation"]
    assert plain["train"]["loss"] == shifted["train"]["loss"]
    assert plain["test"] != shifted["test"]


def test_the_projection_is_orthogonal_and_fixed():
    matrix = project(np.eye(40, dtype=np.float32), 10)
    assert matrix.T @ matrix == pytest.approx(np.eye(10), abs=1e-6)
    x = np.random.default_rng(0).random((3, 40), np.float32)
    assert project(x, 10) == pytest.approx(x @ matrix, abs=1e-6)


@pytest.mark.parametrize("width", [40, 64])
def test_narrow_features_keep_their_distances_and_lose_their_dead_channels(width):
    x = np.random.default_rng(0).random((30, 40), np.float32)
    x[:, :10] = 0
    rotated = project(x, width)
    assert rotated @ rotated.T == pytest.approx(x @ x.T, abs=1e-4)
    assert rotated.std(0).min() > 0.1


def test_an_image_folder(run, photos, tmp_path):
    (row,) = run(**photos(7), out=tmp_path / "out", save=True)
    facts = [row[key] for key in ("backbone", "metric", "num_features", "num_components")]
    assert facts == ["resnet50", "nll", 512, 2]
    assert row["mean"] == row["nll"] is not None
    assert len(list(tmp_path.glob("cache/*.npy"))) == 1
    (table,) = tmp_path.glob("out/folds/*/*.csv")
    assert set(np.genfromtxt(table, delimiter=",", names=True)["truth_ari"]) == {1}


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (5, {}, "5 classes.* need 6. Add classes, or use `protocol` paper, which needs 4"),
        (7, {"backbone": "resnet18(components=3)"}, "need 9. Lower components"),
        (7, {"backbone": "mlp"}, "Choose from resnet50, resnet18"),
        (7, {"backbone": "resnet18(weights=frozen)"}, "no option 'weights'"),
    ],
)
def test_mistakes_are_named_before_features_are_computed(run, photos, count, options, message):
    folder = photos(count)
    with pytest.raises(BenchError, match=message):
        run(**folder, **options)
    assert not (folder["root"] / "cache").exists()


@pytest.mark.parametrize("name", ["paper", "small"])
@pytest.mark.slow
def test_configs_run(photos, name):
    brief = {"points": 2, "hidden": 8, "epochs": 1, "steps": 1, "seed": 0, "samples": 1}
    brief |= {"batch_size": 8}
    config = ROOT / f"benchmarks/configs/clustering-images-{name}.toml"
    rows = compare(config, **photos(12), **brief, device="cpu", threads=1, quiet=True)
    assert len(rows) >= 5
    assert [row["problems"] for row in rows] == [[]] * len(rows)
