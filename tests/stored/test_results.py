"""Stored results keep opening, keep their meaning, and keep being reused."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from pyg_setpool.bench import compare, predict, report
from pyg_setpool.bench.cli.options import gather
from pyg_setpool.bench.kinds import KINDS
from pyg_setpool.bench.run.planning import plan
from tests.bench.helpers import read_csv, stored_folds


def read(path):
    return json.loads(Path(path).read_text("utf-8"))


def assert_holds(found, stored, tolerance=1e-9, place=""):
    """Whatever `stored` has is in `found`, where dicts may have gained keys."""
    if isinstance(stored, dict):
        for key in stored:
            assert_holds(found[key], stored[key], tolerance, f"{place}/{key}")
    elif isinstance(stored, list):
        for i, pair in enumerate(zip(found, stored, strict=True)):
            assert_holds(*pair, tolerance, f"{place}/{i}")
    else:
        assert found == pytest.approx(stored, abs=tolerance), place


def assert_stored_rows(rows, kind):
    stored = {row["name"]: row for row in map(read, Path(kind).glob("*.json"))}
    assert sorted(row["name"] for row in rows) == sorted(stored)
    for row in rows:
        del stored[row["name"]]["format_version"]
        assert_holds(row, stored[row["name"]])


@pytest.fixture(params=list(KINDS))
def kind(request, archive):
    if request.param not in read("runs.json"):
        pytest.skip("this kind of data came after the archive")
    return request.param


@pytest.fixture
def options(kind):
    if kind == "images":
        pytest.importorskip("PIL")
    return read("runs.json")[kind]


def test_report_gives_the_same_rows(kind):
    assert_stored_rows(report(kind, plots=False), kind)


def test_report_shows_the_studies(archive):
    report("clouds", "clustering", out="report", plots=False)
    text = Path("report/results.md").read_text("utf-8")
    for fold in stored_folds("clouds").values():
        for entry in fold["study"]["sizes"] + fold["study"]["corruptions"]:
            assert f" {entry['nll']:.3f} " in text
    for fold in stored_folds("clustering").values():
        for scores in fold["study"]["streams"].values():
            assert f" {scores['log_likelihood']:.3f} " in text


def test_report_draws_the_studies(archive, monkeypatch):
    figure = pytest.importorskip("matplotlib.figure").Figure
    monkeypatch.setattr(figure, "savefig", lambda *args, **kwargs: None)  # most of the time
    report("clouds", "clustering", out="report")
    drawn = {re.match("[a-z]+", path.name)[0] for path in Path("report").glob("*.png")}
    assert drawn >= {"corruptions", "reliability", "dropout", "shapes", "ellipses", "variance"}


def test_a_repeated_run_trains_nothing(kind, options, epochs):
    rows = compare(**options, out=shutil.copytree(kind, "again"), quiet=True)
    assert epochs == []
    assert_stored_rows(rows, kind)


def test_a_checkpoint_goes_on_to_the_same_curves(archive, epochs):
    compare(**read("runs.json")["graphs"] | {"pool": "pswe"}, out="interrupted", quiet=True)
    assert epochs[:3] == [(0, 0, 1), (0, 0, 2), (1, 0, 0)]
    name, fold = next(iter(stored_folds("interrupted").items()))
    assert_holds(fold["curves"], stored_folds("graphs")[name]["curves"], 1e-4)


@torch.no_grad()
def test_saved_weights_give_the_same_predictions(kind, options):
    jobs = plan(gather(None, options), "cpu", print)
    assert len(jobs) == len(stored_folds(kind))
    for name, job in jobs.items():
        stem = f"{kind}/folds/{name}"
        fold = job.chosen(read(f"{stem}.json")).fold(job.split, "cpu")
        model = fold.model().eval()
        model.load_state_dict(torch.load(f"{stem}.weights.pt", weights_only=True)["weights"])
        if kind == "clustering":  # the stored example has three decimals
            example = read(f"{stem}.json")["study"]["example"]
            mixture = model(torch.tensor(example["points"]).view(1, -1, 2))
            for key, values in mixture._asdict().items():
                assert_holds(values.flatten().tolist(), example["mixtures"]["whole"][key], 2e-3)
            continue
        lines = read_csv(f"{stem}.csv")
        columns = fold.predictions(model)
        for key in lines[0]:
            parse = type(columns[key][0])
            assert_holds(columns[key], [parse(line[key]) for line in lines], 1e-4, key)


def test_saved_weights_predict(kind, options, epochs):
    """Those of a release that kept no scaling get it from the command that made them."""
    if kind == "clustering":
        with pytest.raises(ValueError, match="no labels to predict"):
            predict(kind, "mixtures")
        return
    if not list(Path(kind).glob("folds/*/*.inputs.pt")):
        with pytest.raises(ValueError, match="Repeat the pyg-setpool bench command"):
            predict(kind, options["dataset"], row=1)
        compare(**options, out=kind, save=True, quiet=True)
    for folder in Path(kind).glob("folds/*"):
        lines = predict(kind, options["dataset"], row=folder.name, quiet=True)
        key, stored = list(lines[0])[-1], map(read_csv, folder.glob("*.csv"))
        expected = np.mean([[float(line[key]) for line in fold] for fold in stored], axis=0)
        assert [line[key] for line in lines] == pytest.approx(expected, abs=1e-4)
    assert epochs == []


def test_todays_folds_are_like_the_newest_archive_small_and_free_of_paths(newest):
    runs = read("runs.json")
    assert runs.keys() == KINDS.keys()
    options = {"dataset": newest / "PATHS", "splits": newest / "splits.json", "epochs": 20}
    compare(**runs["graphs"] | options | {"pool": "mean"}, out=newest / "today", quiet=True)
    text = next(newest.glob("today/folds/*/*.json")).read_text()
    fold, stored = json.loads(text), read(next(newest.glob("graphs/folds/*/*.json")))
    assert fold["format_version"] == stored["format_version"]
    assert list(fold) == list(stored)
    for key in ("data", "settings", "sizes", "curves"):
        assert list(fold[key]) == list(stored[key])
    assert "torch" in fold["versions"]
    assert "/" not in text
    assert len(text) < 4000
    assert text.count("\n") < 70
