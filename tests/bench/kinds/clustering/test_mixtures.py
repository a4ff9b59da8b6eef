import numpy as np
import pytest
import torch
from scipy import stats

from pyg_setpool.bench import compare, report
from pyg_setpool.bench.kinds.clustering import ClusteringProblem
from pyg_setpool.bench.kinds.clustering.sources import NUM_TASKS, Mixtures
from pyg_setpool.bench.models.pools import POOLS
from pyg_setpool.bench.results.studies import Result
from pyg_setpool.bench.run.training import Trainer
from pyg_setpool.bench.settings import Settings
from tests.bench.helpers import read_csv, read_markdown, stored_folds
from tests.helpers import ROOT

NOISY = "umbc(slots=4,dropout=0.5)"


def make_fold(**settings):
    problem = ClusteringProblem(Mixtures(4), Settings(pool="mean", hidden=4, **settings))
    return problem.fold(problem.splits(0)[0], "cpu")


def test_training_sets_are_new_and_of_half_to_full_size():
    fold, seen = make_fold(points=8, steps=40, batch_size=2), []
    model = fold.model()
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    list(fold.losses(model, np.random.default_rng(0)))
    assert {x.size(1) for x in seen} == {4, 5, 6, 7, 8}
    fold.evaluate(model)
    firsts = torch.cat([x[:, 0] for x in seen])
    assert len(firsts.unique(dim=0)) == 80 + 4 + 8


def test_a_model_beats_the_best_fixed_density(run, monkeypatch):
    monkeypatch.setitem(NUM_TASKS, "test", 32)
    (row,) = run(pool="deepsets", hidden=32, points=32, epochs=1, steps=150, lr=0.01)
    fold, x = make_fold(), []
    fold._task_scores(lambda tasks: x.append(tasks.x) or tasks.truth, 32, "test")
    spread = 0.45**0.5  # over all tasks, points are uniform on a square, and blurred by this
    density = (stats.norm.cdf((x[0] + 4) / spread) - stats.norm.cdf((x[0] - 4) / spread)) / 8
    assert row["mean"] > np.log(density).sum(2).mean() + 0.1


def test_test_tasks_do_not_depend_on_the_batch_size():
    folds = [make_fold(points=8, batch_size=size) for size in (3, 32)]
    model = folds[0].model().eval()
    assert folds[0].evaluate(model)["test"] == pytest.approx(folds[1].evaluate(model)["test"])


def test_the_study_and_its_report(run, tmp_path):
    out, pools = tmp_path / "out", ["diffem", NOISY]
    rows = run(pool=pools, points=[6, 12], test_points=[1, 20], out=out, save=True)
    for row in rows:
        study = next(
            fold["study"]
            for fold in stored_folds(out).values()
            if fold["settings"] == row["settings"]
        )
        points, streams = str(row["settings"]["points"]), row["pool"] != "diffem"
        assert list(study["sizes"]) == ["1", points, "20"]
        assert study["sizes"][points]["log_likelihood"] == pytest.approx(row["mean"])
        for scores in study["streams"].values() if streams else [study["streams"]["point"]]:
            assert (abs(scores["log_likelihood"] - row["mean"]) < 1e-5) == streams
        assert (max(study["variance"].values()) < 1e-10) == streams == bool(study["dropout"])
        lines = read_csv(out / "folds" / row["name"] / "seed0-fold0.csv")
        assert np.mean([float(line["ari"]) for line in lines]) == pytest.approx(
            row["ari"], abs=1e-5
        )

    report(out, plots=False)
    text = read_markdown(out / "report")
    assert (text.count("## "), text.count("| the true mixtures |")) == (6, 1)
    assert f"| {study['truth']['12']['log_likelihood']:.3f} | {row['mean']:.3f} |" in text


def test_pictures(run, tmp_path):
    from pyg_setpool.bench.kinds.clustering.figures import study_figures

    (row,) = run(test_points=20, out=tmp_path)
    (record,) = stored_folds(tmp_path).values()
    figures = dict(study_figures("Title", [Result("mean", row, [record])]))
    assert list(figures) == ["ellipses1", "sizes", "variance"]
    truth, panel = record["study"]["example"]["mixtures"]["truth"], figures["ellipses1"].axes[0]
    assert [side for e in panel.patches for side in (e.width, e.height)] == pytest.approx(
        4 * np.sqrt(truth["variances"])
    )
    assert [x for e in panel.patches for x in e.center] == truth["means"]
    assert figures["sizes"].axes[0].lines[0].get_xydata()[0] == pytest.approx([12, row["mean"]])


def test_resuming_is_exact(run, tmp_path, monkeypatch):
    run(pool=NOISY, epochs=3, out=tmp_path / "unbroken")
    run_epoch, epochs = Trainer.run_epoch, []

    def stop_once(self):
        epochs.append(self.epoch)
        if len(epochs) == 2:
            raise KeyboardInterrupt
        run_epoch(self)

    monkeypatch.setattr(Trainer, "run_epoch", stop_once)
    with pytest.raises(KeyboardInterrupt):
        run(pool=NOISY, epochs=3, out=tmp_path / "out")
    run(pool=NOISY, epochs=3, out=tmp_path / "out")
    assert epochs == [0, 1, 1, 2]
    assert stored_folds(tmp_path / "out") == stored_folds(tmp_path / "unbroken")


@pytest.mark.slow
def test_results_do_not_depend_on_jobs(run, tmp_path, monkeypatch):
    monkeypatch.undo()  # a worker would not see the patched test size
    for jobs in (1, 2):
        run(pool=NOISY, seed=[0, 1], epochs=1, jobs=jobs, out=tmp_path / str(jobs))
    assert stored_folds(tmp_path / "1") == stored_folds(tmp_path / "2") != {}


@pytest.mark.slow
def test_every_pool_runs(run):
    rows = run(pool=[*POOLS, "tests.bench.custom_pools:Noisy"], epochs=1, points=5)
    assert [row["problems"] for row in rows] == [[]] * (len(POOLS) + 1)


def test_other_numbers_of_components(run):
    rows = run(dataset="mixtures(components=2|4)", protocol="paper", points=1)
    assert [(row["dataset"], row["num_components"]) for row in rows] == [
        ("mixtures(components=2)", 2),
        ("mixtures", 4),
    ]
    assert all(row["mean"] < 0 for row in rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "mixtures(components=1)"}, "integer from 2"),
        ({"dataset": "mixtures(k=3)"}, "no option 'k'"),
        ({"task": "regression"}, "Leave out `task`"),
        ({"backbone": "resnet50"}, "Choose from mlp"),
        ({"image_size": 64}, "not for mixtures"),
        ({"augment": "flip"}, "`augment` is for"),
        ({"dataset": "digits", "task": "clustering"}, "path of the images"),
    ],
)
def test_mistakes_are_named(run, options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)


@pytest.mark.parametrize(
    "name",
    [
        "paper",
        *(
            pytest.param(n, marks=pytest.mark.slow)
            for n in ("small", "ablation-paper", "ablation-small")
        ),
    ],
)
def test_configs_run(name):
    brief = {"points": 4, "test_points": 2, "hidden": 8, "epochs": 1, "steps": 1, "seed": 0}
    config = ROOT / f"benchmarks/configs/mixtures-{name}.toml"
    rows = compare(config, **brief, batch_size=8, device="cpu", threads=1, quiet=True)
    assert len(rows) >= 5
    assert [row["problems"] for row in rows] == [[]] * len(rows)
