"""Stored results keep opening, keep their meaning, and keep being reused."""

import json
import re
import shutil
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import pytest
import torch

from pyg_setpool.bench import compare, load, predict, report
from pyg_setpool.bench.cli.options import parse_options
from pyg_setpool.bench.kinds import KINDS
from pyg_setpool.bench.run.jobs import Job
from pyg_setpool.bench.run.planning import plan
from pyg_setpool.bench.run.ranks import Ranks
from pyg_setpool.bench.specs import parse
from pyg_setpool.migrations import runs as migrations
from tests.bench.helpers import raw_inputs, read_csv, stored_folds, timeless
from tests.stored.conftest import ARCHIVES

GCN = "gcn(input_layer=false,norm=none,residual=false)"
# Their runs add nothing to those of 0.1.0, pools-0.2.0 and 0.3.0.
SAME_FORMAT = "states-2", "bags", "0.2.0", "runs-3"
RENAMED = {"gated": "gated_attention"}


def read(path):
    return json.loads(Path(path).read_text("utf-8"))


def assert_contains(found, stored, tolerance=1e-9, path=""):
    """Asserts that `found` equals `stored`, except that its dicts may have more keys."""
    if isinstance(stored, dict):
        for key in stored:
            assert_contains(found[key], stored[key], tolerance, f"{path}/{key}")
    elif isinstance(stored, list):
        for i, pair in enumerate(zip(found, stored, strict=True)):
            assert_contains(*pair, tolerance, f"{path}/{i}")
    else:
        assert found == pytest.approx(stored, abs=tolerance), path


def pop_comparisons(rows, stored):
    """The "comparison" hashes change with the format, but the same rows must share one."""
    hashes = {(row["comparison"], stored[row["name"]].pop("comparison")) for row in rows}
    assert len(hashes) == len({new for new, _ in hashes}) == len({old for _, old in hashes})


def assert_stored_rows(rows, kind, ignored=()):
    stored = {row["name"]: row for row in map(read, Path(kind).glob("*.json"))}
    assert sorted(row["name"] for row in rows) == sorted(stored)
    pop_comparisons(rows, stored)
    for row in rows:
        old = stored[row["name"]]
        del old["format_version"]
        old["pool"] = old["settings"]["pool"] = RENAMED.get(old["pool"], old["pool"])
        if old["difference"] is None:  # format 1 had none without mean pooling
            del old["difference"]
        for key in ignored:
            del old[key], old["settings"][key]
        assert_contains(row, old)


def run_options(kind):
    """Returns the options of the archive's run, with format 1's defaults named as users must."""
    options = read("runs.json")[kind]
    if read(next(Path(kind).glob("*.json")))["format_version"] > 1:
        return options
    pswe = "pswe(init=identity,quantiles=linear,ref_points={})"
    plain = {"head": "linear", "schedule": "constant"}
    return (
        options
        | {
            "graphs": plain | {"backbone": GCN, "pool": ["mean", pswe.format("mean_size")]},
            "clouds": plain
            | {
                "backbone": "mlp(input_layer=false,norm=none,residual=false)",
                "pool": [pswe.format(4), "umbc(slots=2,heads=1,dropout=0.5)"],
            },
            "bags": {
                "backbone": "mlp(dropout=0,input_layer=false,norm=layer)",
                "schedule": "constant",
            },
            "images": {"pool": "fspool(pieces=mean_size)"},
            "clustering": {},
        }[kind]
    )


@pytest.fixture(
    params=[
        pytest.param(name, marks=[pytest.mark.slow] if name in SAME_FORMAT else [])
        for name in ARCHIVES
    ]
)
def archive(request, unpack):
    return unpack(request.param)


@pytest.fixture(params=list(KINDS))
def kind(request, archive):
    if request.param not in read("runs.json"):
        pytest.skip("this kind of data came after the archive")
    return request.param


@pytest.fixture
def options(kind):
    if kind == "images":
        pytest.importorskip("PIL")
    return run_options(kind)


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


@pytest.mark.slow_except(name=["0.1.0"])
@pytest.mark.parametrize("name", ARCHIVES)
def test_report_draws_the_studies(unpack, name, monkeypatch):
    unpack(name)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **kwargs: None)  # slow
    report("clouds", "clustering", out="report")
    drawn = {re.match("[a-z]+", path.name)[0] for path in Path("report").glob("*.png")}
    assert drawn >= {"corruptions", "reliability", "dropout", "shapes", "ellipses", "variance"}


def test_a_repeated_run_trains_nothing(kind, options, epochs):
    rows = compare(**options, out=shutil.copytree(kind, "again"), quiet=True)
    assert epochs == []
    assert_stored_rows(rows, kind, ignored=["backbone", "pool"])  # a row has them as given


def test_a_checkpoint_resumes_to_the_same_curves(archive, epochs):
    options = run_options("graphs")
    compare(**options | {"pool": options["pool"][1]}, out="interrupted", quiet=True)
    assert epochs[:3] == [(0, 0, 1), (0, 0, 2), (1, 0, 0)]
    name, fold = next(iter(stored_folds("interrupted").items()))
    stored = stored_folds("graphs")[name]["curves"]
    assert_contains(fold["curves"]["train"], stored["train"], 1e-4)
    # The gradient of a bias before batch norm is rounding noise, which Adam amplifies. That shows
    # in eval mode only, and torch 2.8 rounds differently, also in a run without an interruption.
    assert_contains(fold["curves"], stored, 1e-3 if torch.__version__ < "2.9" else 1e-4)


@torch.no_grad()
def test_saved_weights_give_the_same_predictions(kind, options):
    jobs = plan(parse_options(None, options | {"out": kind}), "cpu", print, Ranks())
    assert len(jobs) == len(stored_folds(kind))
    for name, job in jobs.items():
        stem = f"{kind}/folds/{name}"
        fold = job.chosen_problem(read(f"{stem}.json")).fold(job.split, "cpu")
        model = fold.model().eval()
        model.load_state_dict(torch.load(f"{stem}.weights.pt", weights_only=True)["weights"])
        if kind == "clustering":  # the stored example has three decimals
            example = read(f"{stem}.json")["study"]["example"]
            mixture = model(torch.tensor(example["points"]).view(1, -1, 2))
            for key, values in mixture._asdict().items():
                assert_contains(values.flatten().tolist(), example["mixtures"]["whole"][key], 2e-3)
            continue
        lines = read_csv(f"{stem}.csv")
        columns = fold.predictions(model)
        for key in lines[0]:
            parse = type(columns[key][0])
            assert_contains(columns[key], [parse(line[key]) for line in lines], 1e-4, key)


def test_saved_weights_predict(kind, options, epochs):
    """If a release saved no scaling, repeating the bench command adds it."""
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
        model = load(kind, folder.name, quiet=True)
        out = model(*raw_inputs(model, options["dataset"]))
        assert out.softmax(1)[:, -1].tolist() == pytest.approx(expected, abs=1e-4)
    assert epochs == []


def test_a_refitted_model_predicts_and_is_reused(archive, epochs):
    if not Path("refit").exists():
        pytest.skip("--refit came after the archive")
    (path,) = Path("refit").glob("folds/*/refit.csv")
    expected = [float(line["probability_1"]) for line in read_csv(path)]
    compare(**run_options("bags"), out="refit", refit=True, quiet=True)
    found = [line["probability_1"] for line in predict("refit", "bags.csv", quiet=True)]
    assert (found, epochs) == (pytest.approx(expected, abs=1e-4), [])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_dumped_estimators_predict_the_same(archive):
    if not Path("estimators.joblib").exists():
        pytest.skip("the estimators came after the archive")
    sets, (classifier, regressor), outputs = joblib.load("estimators.joblib")
    np.testing.assert_allclose(classifier.predict_proba(sets), outputs[0], atol=1e-4)
    np.testing.assert_allclose(regressor.predict(sets), outputs[1], atol=1e-4)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_old_command_leaves_an_old_run_whole_and_reuses_none_of_it(unpack, epochs):
    unpack("0.2.0")
    before, old = files("graphs"), report("graphs", out="report", plots=False)
    new = compare(**read("runs.json")["graphs"], out="graphs", save=True, quiet=True)
    assert len(epochs) == 2 * 3 * 3
    assert files("graphs").items() > before.items()
    both = {row["name"]: row for row in report("graphs", out="report", plots=False)}
    assert both == {row["name"]: row for row in old + new}
    text = Path("report/results.md").read_text("utf-8")
    assert all(part in text for part in ("quantiles=linear", "norm=batch", "a mean over folds"))


def test_a_pool_that_is_added_to_an_old_run_is_paired_with_it(unpack, epochs):
    unpack("0.2.0")
    options = run_options("graphs") | {"pool": "mean,max", "out": "graphs", "quiet": True}
    added = compare(**options)[1]
    assert (len(epochs), added["difference"]["against"]) == (3 * 3, "mean")
    assert added in report("graphs", plots=False)


def test_an_old_row_is_reused_however_it_wrote_its_defaults(unpack, epochs):
    unpack("0.2.0")
    (folder,) = Path("graphs/folds").glob("*-pswe-*")
    for path in folder.glob("*.json"):
        fold = read(path)
        fold["settings"] |= {"pool": "pswe(quantiles=linear)", "backbone": "gcn(norm=none)"}
        path.write_text(json.dumps(fold))
    folder.rename(folder.with_name(name := migrations.upgrade_record(fold)["name"]))
    rows = compare(**run_options("graphs"), out="graphs", quiet=True)
    assert (epochs, rows[1]["name"]) == ([], name)


def test_a_row_is_merged_with_its_other_seeds_from_an_older_format(unpack):
    unpack("0.3.0.dev0")
    options = read("runs.json")["graphs"] | {"pool": "mean", "quiet": True}
    (new,) = compare(**options, seed=1, out="new")
    merged, _ = report("graphs", "new", plots=False)
    assert (merged["seeds"], merged["scores"][3:]) == ([0, 1], new["scores"])


def test_one_line_migrates_a_new_setting(unpack, monkeypatch, epochs):
    """As if --layers were new in the next format, and earlier runs had used two."""
    unpack("0.3.0.dev0")
    options = read("runs.json")["graphs"] | {"pool": "mean", "out": "run", "quiet": True}
    (before,) = compare(**options)
    for path in Path("run").glob("folds/*/*.json"):
        fold = read(path)
        del fold["settings"]["layers"]
        path.write_text(json.dumps(fold))
    version = migrations.FORMAT_VERSION + 1
    added = [*migrations.ADDED_SETTINGS, (version, "layers", 2)]
    monkeypatch.setattr(migrations, "ADDED_SETTINGS", added)
    monkeypatch.setattr(migrations, "FORMAT_VERSION", version)
    epochs.clear()
    assert (compare(**options), epochs) == ([before | {"format_version": version}], [])


def test_a_format_2_checkpoint_resumes_in_the_middle_of_tuning(unpack, epochs):
    """No archive has one, so the keys of today's checkpoint are renamed to those of format 2."""
    unpack("0.3.0.dev0")
    options = read("runs.json")["graphs"] | {"pool": "mean", "tune": "lr=0.02|1e-9", "epochs": 2}
    (unbroken,) = compare(**options, quiet=True)
    epochs.clear()
    interrupt = mock.patch.object(Job, "_finish", side_effect=KeyboardInterrupt)
    with interrupt, pytest.raises(KeyboardInterrupt):
        compare(**options, out="run", quiet=True)
    (path,) = Path("run").glob("folds/*/*.checkpoint.pt")
    state = torch.load(path)
    keys = {"index": "place", "score": "standing", "best_epoch": "kept", "curves": "curves"}
    best = {keys[key]: value for key, value in state.pop("best_candidate").items()}
    renamed = {"place": state.pop("candidate"), "kept": state.pop("best_epoch"), "best": best}
    torch.save(state | renamed | {"format_version": 2}, path)
    (resumed,) = compare(**options, out="run", quiet=True)
    assert (timeless(resumed), len(epochs)) == (timeless(unbroken), 3 * 2 * 2)


def test_a_pool_with_options_is_found_by_its_name(unpack):
    unpack("0.2.0")
    by_name, by_spec = (
        predict("clouds", "rods.npz", row=r) for r in ("pswe", "pswe(ref_points=4)")
    )
    assert by_name == by_spec


def test_every_pool_of_format_1_reports_and_predicts_as_it_did(unpack):
    """The archive has a run of each pool by 0.2.0, and what that release made of it."""
    unpack("pools-0.2.0")
    rows = {row["name"]: row for row in report("graphs", plots=False)}
    expected = read("expected.json")
    assert rows.keys() == expected.keys()
    pop_comparisons(rows.values(), {name: entry["row"] for name, entry in expected.items()})
    assert {parse(row["pool"]).name for row in rows.values()} >= migrations.FORMAT_1_POOLS.keys()
    for name, old in expected.items():
        assert_contains(rows[name], old["row"])
        lines = predict("graphs", "PATHS", row=name, quiet=True)
        assert_contains([line["probability_1"] for line in lines], old["probabilities"], 1e-4, name)
        if name.split("-")[2] in ("pswe", "gmt", "umbc"):
            model = load("graphs", name, quiet=True)
            out = model(*raw_inputs(model, "PATHS")).softmax(1)[:, 1]
            assert_contains(out.tolist(), old["probabilities"], 1e-4, name)


def test_the_newest_archive_has_the_current_format(newest):
    stored = read(next(newest.glob("graphs/folds/*/*.json")))
    assert stored["format_version"] == migrations.FORMAT_VERSION


def test_todays_folds_are_like_the_newest_archive_small_and_free_of_paths(newest):
    runs = read("runs.json")
    assert runs.keys() == KINDS.keys()
    options = {"dataset": newest / "PATHS", "splits": newest / "splits.json", "epochs": 20}
    compare(**runs["graphs"] | options | {"pool": "mean"}, out=newest / "today", quiet=True)
    text = next(newest.glob("today/folds/*/*.json")).read_text()
    fold, stored = json.loads(text), read(next(newest.glob("graphs/folds/*/*.json")))
    stored = migrations.upgrade_record(stored)  # a new setting needs a line in ADDED_SETTINGS
    assert fold.keys() == stored.keys()
    for key in ("data", "settings", "model", "sizes", "curves"):
        assert fold[key].keys() == stored[key].keys()
    assert "torch" in fold["versions"]
    assert "/" not in text
    assert len(text) < 4000
    assert text.count("\n") < 90  # a list of numbers takes one line
