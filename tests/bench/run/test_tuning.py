"""Choices are made in each fold, on its validation data alone."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics

from pyg_setpool.bench import report
from pyg_setpool.bench.run.training import Trainer
from tests.bench.helpers import read_csv, stored_folds, timeless, write_splits
from tests.data.samples import paths, write_tu

TUNE = "lr=0.0001|0.02,pool.t=0.5|4"
SHORT = {"epochs": 2, "folds": 2, "layers": 1}


def folds(out):
    return list(stored_folds(out).values())


def test_each_fold_takes_the_plain_run_that_validates_best(run, tmp_path):
    (row,) = run(pool="softmax", tune=TUNE, **SHORT, out=tmp_path / "tuned")
    candidates = []
    for lr in 0.0001, 0.02:
        for t in 0.5, 4:
            out = tmp_path / f"{lr} {t}"
            (plain,) = run(pool=f"softmax(t={t})", lr=lr, **SHORT, out=out)
            candidates.append(({"lr": lr, "pool.t": t}, plain["scores"], folds(out)))
    for fold in range(2):

        def best_score(candidate, fold=fold):
            curves = candidate[2][fold]["curves"]["validation"]
            return max(zip(curves["accuracy"], -np.array(curves["nll"]), strict=True))

        choice, scores, _ = max(candidates, key=best_score)
        assert (row["chosen_settings"][fold], row["scores"][fold]) == (choice, scores[fold])
    assert report(tmp_path / "tuned", plots=False) == [row]


def test_other_test_labels_change_no_choice(run, tmp_path):
    splits, labels = write_splits(tmp_path / "splits.json"), np.array([0, 1] * 15)
    options = {"pool": "softmax", "tune": "lr=0.0001|0.02", "splits": splits, "patience": 1} | SHORT
    (row,) = run(**options)
    for fold, entry in enumerate(json.loads(splits.read_text())[:2]):
        flipped = labels ^ np.isin(np.arange(30), entry["test"])
        text = "".join(f"{label}\n" for label in flipped)
        other = write_tu(tmp_path / "other", "PATHS", paths(labels), graph_labels=text)
        (changed,) = run(dataset=other, **options)
        for key in "chosen_settings", "chosen_epochs":
            assert changed[key][fold] == row[key][fold]
        assert changed["scores"][fold] == pytest.approx(1 - row["scores"][fold])


@pytest.mark.slow_except(trained=[3])
@pytest.mark.parametrize("trained", [1, 2, 3])
def test_an_interrupted_search_resumes(run, epochs, tmp_path, monkeypatch, trained):
    options = {"tune": {"lr": [0.02, 0.0001], "backbone.dropout": [0.1]}} | SHORT
    run_epoch = Trainer.run_epoch

    def interrupted(trainer):
        if len(epochs) == trained:
            raise KeyboardInterrupt
        run_epoch(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_epoch", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(**options, out=tmp_path / "out")
    resumed = run(**options, out=tmp_path / "out")
    assert len(epochs) == 2 * 2 * 2
    assert timeless(resumed) == timeless(run(**options))
    assert run(**options, lr=0.5, out=tmp_path / "out") == resumed  # the rate is tuned


def test_a_pool_without_the_option_and_a_candidate_that_diverges(run):
    mean, softmax = run(pool="mean,softmax", tune="pool.t=inf|1", epochs=1)
    assert (mean["chosen_settings"], softmax["chosen_settings"]) == ([{}] * 3, [{"pool.t": 1}] * 3)
    assert softmax["difference"]["pairs"] == 3


def test_a_row_shows_the_candidates_and_saved_weights_the_choice(run, tmp_path):
    tune = "backbone.norm=none|layer,pool.pieces=2|3"
    row, mean = run(pool="fspool,mean", tune=tune, epochs=1, folds=2, out=tmp_path, save=True)
    assert row["model"]["pool"] == "fspool(init=xavier,pieces=2|3,reduce=sum)"
    assert row["model"]["backbone"] == "gcn(input_layer=true,norm=none|layer,residual=true)"
    assert mean["model"]["pool"] == "mean"
    paths = sorted(tmp_path.glob("folds/*fspool*/*.weights.pt"))
    for chosen, saved in zip(row["chosen_settings"], map(torch.load, paths), strict=True):
        assert f"pieces={chosen['pool.pieces']}" in saved["model"]["pool"]
        assert ("norm=" in saved["model"]["backbone"]) == (chosen["backbone.norm"] == "layer")


def test_a_choice_that_json_would_change(run, tmp_path):
    options = {"pool": "sse", "tune": "pool.slots=(3,2)", "epochs": 1, "save": True}
    for _ in range(2):
        (row,) = run(**options, out=tmp_path / "out")
        assert row["chosen_settings"][0] == {"pool.slots": [3, 2]}


def test_patience_stops_after_so_many_epochs_without_a_gain(run, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **kwargs: None)  # slow
    (row,) = run(epochs=40, patience=2, lr=0.3, out=tmp_path / "out")
    lengths = [len(fold["curves"]["train"]["loss"]) for fold in folds(tmp_path / "out")]
    assert lengths == [min(40, epoch + 2) for epoch in row["chosen_epochs"]]
    assert len(set(lengths)) > 1
    report(tmp_path / "out")
    assert list(tmp_path.glob("out/report/curves*.png"))


@pytest.mark.parametrize(("metric", "classes"), [("rocauc", 2), ("rocauc", 3), ("ap", 2)])
def test_a_metric_is_scikit_learns(run, tmp_path, metric, classes):
    data = write_tu(tmp_path / "hard", base=paths(list(range(classes)) * 24, signal=0.5))
    (row,) = run(dataset=data, metric=metric, epochs=1, folds=2, out=tmp_path / "out", save=True)
    lines = [r for r in read_csv(next(tmp_path.glob("out/**/*fold0.csv"))) if r["part"] == "test"]
    y = [int(line["label"]) for line in lines]
    probs = np.array([[float(r[f"probability_{c}"]) for c in range(classes)] for r in lines])
    score = metrics.roc_auc_score if metric == "rocauc" else metrics.average_precision_score
    expected = score(y, probs[:, 1]) if classes == 2 else score(y, probs, multi_class="ovr")
    assert (row["metric"], row["scores"][0]) == (metric, pytest.approx(expected))


def test_defaults_that_are_written_out_retrain_nothing(run, epochs, tmp_path):
    first = run(epochs=1, out=tmp_path / "out")
    defaults = {"head": "mlp", "schedule": "cosine", "metric": "accuracy", "kind": "graphs"}
    assert (
        run(epochs=1, out=tmp_path / "out", edge_features=False, weight_decay=0, **defaults)
        == first
    )
    assert len(epochs) == 3


def test_against_names_the_baseline(bench):
    result = bench("--pool", "mean,softmax(t=2)", "--against", "softmax", "--json", "--out", "out")
    mean, softmax = json.loads(result.stdout)
    assert mean["difference"]["mean"] == pytest.approx(mean["mean"] - softmax["mean"])
    assert (softmax["difference"], "Against softmax(t=2)" in result.stderr) == (None, True)
    assert report("out", plots=False, against="softmax") == [mean, softmax]
    assert "Against softmax" in Path("out/report/results.md").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": "lr"}, "as in lr=0.001"),
        ({"tune": "folds=2|3"}, "Cannot tune 'folds'"),
        ({"tune": "hidden=0.5|2"}, "Invalid `hidden` 0.5"),
        ({"tune": "lr=0|1"}, "Invalid `lr` 0"),
        ({"tune": "pool.slices=2|4"}, "No pool has the option 'slices'"),
        ({"tune": "backbone.heads=2|4"}, "no option 'heads'"),
        ({"tune": "lr=0.1|1", "protocol": "paper"}, "`tune` needs validation data"),
        ({"patience": 2, "protocol": "paper"}, "`patience` needs validation data"),
        ({"schedule": "cosine", "lr_step": 2}, "Drop one"),
        ({"against": "max"}, "must name one of the pools: mean"),
        ({"metric": "rmse"}, "choose `metric` from accuracy, rocauc"),
    ],
)
def test_mistakes_are_reported_before_training(run, epochs, options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)
    assert epochs == []
