"""The baseline and the calibration error."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor

from pyg_setpool.bench import report
from pyg_setpool.bench.results.store import Store
from tests.bench.helpers import read_csv, read_markdown
from tests.data.samples import paths, write_tu

TINY = {"epochs": 1, "folds": 2, "layers": 1, "batch_size": 64}


def split_labels(path):
    """Returns the training and the test labels of a saved fold."""
    lines = read_csv(path)
    return ([float(n["label"]) for n in lines if n["part"] == name] for name in ("train", "test"))


@pytest.mark.slow_except(metric=["accuracy", "nll"])
@pytest.mark.parametrize("task", ["classification", "binary"])
@pytest.mark.parametrize("metric", ["accuracy", "nll", "rocauc", "ap"])
def test_the_baseline_predicts_the_training_frequencies(run, tmp_path, task, metric):
    data = write_tu(tmp_path / "UNEVEN", "UNEVEN", paths([0, 1, 1] * 10 + [1]))
    (row,) = run(dataset=data, task=task, metric=metric, **TINY, out=tmp_path, save=True)
    scorer = {"nll": "neg_log_loss", "rocauc": "roc_auc", "ap": "average_precision"}
    expected = []
    for train, test in map(split_labels, sorted(tmp_path.glob("folds/*/*.csv"))):
        dummy = DummyClassifier().fit(train, train)
        expected.append(abs(metrics.get_scorer(scorer.get(metric, metric))(dummy, test, test)))
    assert row["baseline"]["scores"] == pytest.approx(expected)
    assert row["baseline"]["difference"]["mean"] == pytest.approx(row["mean"] - np.mean(expected))


def test_the_baseline_of_a_regression_is_the_training_mean(run, tmp_path):
    data = write_tu(tmp_path / "REAL", "REAL", paths(np.linspace(0.1, 0.9, 20)))
    (row,) = run(dataset=data, **TINY, out=tmp_path, save=True)
    expected = [
        metrics.root_mean_squared_error(test, DummyRegressor().fit(train, train).predict(test))
        for train, test in map(split_labels, sorted(tmp_path.glob("folds/*/*.csv")))
    ]
    assert row["baseline"]["scores"] == pytest.approx(expected, abs=1e-6)
    report(tmp_path, plots=False)
    shown = f"| (training mean) | {np.mean(expected):.3f} ± {np.std(expected):.3f} |"
    assert shown in read_markdown(tmp_path / "report")


def test_the_baseline_of_clustering_is_one_gaussian(run):
    (row,) = run(dataset="mixtures", points=16, steps=1, epochs=1, batch_size=64, layers=1)
    entropy = np.log(2 * np.pi * np.e * (8**2 / 12 + 0.45))  # of such a Gaussian in the plane
    assert row["baseline"]["mean"] == pytest.approx(-entropy, abs=0.1)


@pytest.mark.parametrize("metric", ["accuracy", "nll"])
def test_a_table_names_the_pools_that_do_not_beat_the_baseline(run, tmp_path, metric):
    run(pool="mean,max,sum", metric=metric, epochs=1, out=tmp_path / "real")
    gains = {"mean": [0.3, 0.31, 0.3], "max": [0, 0, 0], "sum": [0.3, -0.2, 0.1]}
    for record in Store(tmp_path / "real").records():
        gain = gains[record["settings"]["pool"]][record["fold"]] * (-1 if metric == "nll" else 1)
        record["curves"]["test"][metric] = [record["baseline"] + gain]
        Store(tmp_path / "out").add(record)
    report(tmp_path / "out", plots=False)
    for name in ("results.md", "results.tex"):
        text = (tmp_path / "out/report" / name).read_text("utf-8")
        assert "Does not beat the baseline (majority class): max. " in text
        assert "Within noise of the baseline (majority class): sum. " in text
        assert "Better than mean pooling beyond noise: no pool. " in text
    report(tmp_path / "out", plots=False, against="max")
    text = (tmp_path / "out/report/results.md").read_text("utf-8")
    assert "Better than max pooling beyond noise: mean. " in text


@pytest.mark.parametrize(
    "options", [{}, {"task": "binary"}, {"tune": "lr=0.01|0.05"}, {"protocol": "paper"}], ids=str
)
def test_calibration_error_is_that_of_all_test_predictions_together(run, tmp_path, options):
    oracle = pytest.importorskip("torchmetrics.functional.classification")
    data = write_tu(tmp_path / "NOISY", "NOISY", paths([0, 1] * 20, signal=1))
    epochs = 1 if options.get("protocol") else 2  # that protocol saves the last epoch's predictions
    options = TINY | {"epochs": epochs} | options
    (row,) = run(dataset=data, seed="0,1", out=tmp_path, save=True, **options)
    errors = []
    for seed in (0, 1):
        folds = map(read_csv, tmp_path.glob(f"folds/*/seed{seed}-*.csv"))
        lines = [line for fold in folds for line in fold if line["part"] == "test"]
        y = torch.tensor([float(line["label"]) for line in lines]).long()
        p = torch.tensor([float([*line.values()][-1]) for line in lines])
        errors.append(
            oracle.binary_calibration_error(p, y, 15)
            if "task" in options
            else oracle.multiclass_calibration_error(torch.stack([1 - p, p], 1), y, 2, 15)
        )
    assert (row["ece"], row["ece_pooled"]) == (pytest.approx(np.mean(errors), abs=1e-4), True)


def test_without_validation_the_calibration_is_that_of_the_chosen_epoch(run, tmp_path):
    (row,) = run(protocol="paper", epochs=3, folds=2, out=tmp_path)
    assert row["ece_pooled"]
    for record in Store(tmp_path).records():
        gaps = np.array(list(record["calibration"].values()))
        errors = np.abs(gaps[:, :-1]).sum(axis=1) / gaps[:, -1]
        assert errors == pytest.approx(record["curves"]["test"]["ece"], abs=1e-4)
