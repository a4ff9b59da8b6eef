"""`--refit` trains one more model per row, which only `predict` and `load` see."""

import json

import numpy as np
import pytest
import torch

from pyg_setpool.bench import load, predict, report
from pyg_setpool.bench.errors import DivergenceError
from pyg_setpool.bench.run.training import Trainer
from tests.bench.helpers import read_csv, stored_folds, timeless


def refit_record(out):
    (path,) = out.glob("folds/*/refit.json")
    return json.loads(path.read_text())


def test_it_is_added_to_a_run_changes_no_score_and_is_used(run, graphs, folder, epochs, capsys):
    out = folder.parent / "out"
    rows, folds = run(out=out, save=True), stored_folds(out)
    epochs.clear()
    assert run(out=out, refit=True) == rows == report(out, plots=False)
    count = sorted(rows[0]["chosen_epochs"])[1]
    assert epochs == [(3, 0, epoch) for epoch in range(count)]
    assert stored_folds(out).items() > folds.items()
    run(out=out, refit=True)
    assert len(epochs) == count

    stored = read_csv(next(out.glob("folds/*/refit.csv")))
    assert {line["part"] for line in stored} == {"train"}
    found = [line["probability_1"] for line in predict(out, folder)]
    assert found == pytest.approx([float(line["probability_1"]) for line in stored], abs=1e-6)
    model = load(out)
    assert capsys.readouterr().err.count("Using the refitted model") == 2
    np.testing.assert_allclose(model.node_scaling.shift, [graphs.attributes.mean(0)], atol=1e-6)


def test_the_choices_come_from_validation_and_the_schedule_is_the_folds(run, tmp_path, monkeypatch):
    options = {"out": tmp_path / "out", "tune": "lr=0.01|0.02,hidden=4", "epochs": 6, "folds": 4}
    run(**options)
    # The first fold chose another rate. The others peak at the epochs 2, 3 and 6.
    for path, best in zip(sorted(tmp_path.glob("out/folds/*/*.json")), (5, 2, 3, 6), strict=True):
        fold = json.loads(path.read_text())
        fold["chosen"]["lr"] = 0.01 if best == 5 else 0.02
        fold["curves"]["validation"]["accuracy"] = [float(n == best) for n in range(1, 7)]
        fold["curves"]["test"]["accuracy"] = [1.0] + [0.0] * 5
        path.write_text(json.dumps(fold))
    rates, step = [], Trainer._train

    def spy(trainer, rng):
        rates.append(trainer.optimizer.param_groups[0]["lr"])
        return step(trainer, rng)

    monkeypatch.setattr(Trainer, "_train", spy)
    run(**options, refit=True)
    assert rates == pytest.approx(0.01 * (1 + np.cos(np.pi * np.arange(3) / 6)))
    assert refit_record(tmp_path / "out")["chosen"] == {"lr": 0.02, "hidden": 4}


def test_it_resumes_to_the_same_weights(run, tmp_path, monkeypatch):
    (row,) = run(out=tmp_path / "whole", refit=True)
    assert sorted(row["chosen_epochs"])[1] > 1
    run(out=tmp_path / "broken")
    run_epoch = Trainer.run_epoch

    def one_epoch(trainer):
        if trainer.epoch:
            raise KeyboardInterrupt
        run_epoch(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_epoch", one_epoch)
        with pytest.raises(KeyboardInterrupt):
            run(out=tmp_path / "broken", refit=True)
    assert list(tmp_path.glob("broken/folds/*/refit.checkpoint.pt"))
    run(out=tmp_path / "broken", refit=True)
    whole, broken = (load(tmp_path / name, quiet=True) for name in ("whole", "broken"))
    torch.testing.assert_close(whole.state_dict(), broken.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
def test_workers_train_the_same_models(run, tmp_path):
    for jobs in 1, 2:
        run(out=tmp_path / str(jobs), pool="mean,max", refit=True, jobs=jobs, backend="torch")
    assert len(stored_folds(tmp_path / "2")) == 2 * 4
    assert timeless(stored_folds(tmp_path / "1")) == timeless(stored_folds(tmp_path / "2"))


def test_mistakes_and_failures(run, folder, tmp_path, monkeypatch, epochs):
    with pytest.raises(ValueError, match="`refit` needs a folder"):
        run(refit=True)
    with pytest.raises(ValueError, match="`refit` is for labelled data"):
        run(dataset="mixtures", refit=True, out=tmp_path / "out")
    assert epochs == []
    run(out=tmp_path / "out", save=True, epochs=1)

    def diverge(trainer):
        raise DivergenceError

    monkeypatch.setattr(Trainer, "run_epoch", diverge)
    with pytest.raises(ValueError, match=r"Refitting PATHS\S* diverged"):
        run(out=tmp_path / "out", refit=True, epochs=1)
    assert len(load(tmp_path / "out", quiet=True).networks) == 3
    (row,) = run(out=tmp_path / "none", refit=True)
    assert (len(row["problems"]), list(tmp_path.glob("none/folds/*/refit*"))) == (3, [])
