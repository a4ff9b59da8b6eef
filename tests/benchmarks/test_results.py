"""The tables in the docs are those of the committed rows, and the rows those of the configs."""

import json
import re

import numpy as np
import pytest

from benchmarks import experiments, report, tables
from benchmarks.experiments import EXPERIMENTS, Experiment
from benchmarks.targets import Figure
from pyg_setpool.bench import compare
from pyg_setpool.bench.cli.options import parse_options
from pyg_setpool.bench.settings import PAPER_DEFAULTS
from pyg_setpool.bench.specs import parse
from tests.data.samples import paths, write_tu


@pytest.mark.parametrize("path", tables.PAGES, ids=lambda path: path.name)
def test_the_docs_hold_the_committed_results(path):
    page = path.read_text("utf-8")
    assert page == tables.rewritten(page), "Run python -m benchmarks.tables"
    edited = re.sub(r"(?s)(<!-- table: .*?\d\.)\d", r"\1x", page, count=1)
    assert edited != page == tables.rewritten(edited)


def test_every_table_is_shown_once():
    text = "".join(path.read_text("utf-8") for path in tables.PAGES)
    assert sorted(re.findall(r"<!-- table: (\S+) -->", text)) == sorted(tables.TABLES)


@pytest.mark.parametrize(
    "path", sorted(experiments.RESULTS.glob("*.jsonl")), ids=lambda path: path.stem
)
def test_the_committed_rows_have_their_configs_settings(path):
    assert path.stem in EXPERIMENTS
    experiment = Experiment(path.stem)
    current = [row for cell in experiment.grid() for row in experiment.comparison(*cell)]
    assert current == experiment.rows(), f"Run python -m benchmarks.experiments {path.stem}"


@pytest.mark.parametrize(
    "path", sorted(experiments.CONFIGS.glob("*.toml")), ids=lambda path: path.stem
)
def test_a_config_names_what_differs_between_the_papers_and_the_defaults(path):
    comparison = parse_options(path, {})
    for settings in comparison.grid:
        if (pool := parse(settings.pool)).name == "pswe":
            assert pool.options.items() >= {"quantiles": "linear", "init": "identity"}.items()
        if not path.stem.startswith(("images", "mixtures", "clustering")):
            required = PAPER_DEFAULTS.keys() - {"lr"} | {"tune" if settings.tune else "lr"}
            assert comparison.given >= required
            backbone = parse(settings.backbone)
            assert backbone.options.keys() >= {"norm", "residual"}
            assert backbone.options["input_layer"] is False
    if any(str(source.dataset) in ("ENZYMES", "PROTEINS") for source in comparison.sources):
        assert "features" in comparison.given


@pytest.mark.parametrize(
    ("metric", "low", "high", "expected"),
    [
        ("accuracy", 0.01, 0.2, "60.0 ± 10.0 ▲"),
        ("accuracy", -0.2, -0.01, "60.0 ± 10.0 ▼"),
        ("accuracy", -0.01, 0.2, "60.0 ± 10.0"),
        ("rmse", 0.01, 0.2, "0.600 ± 0.100 ▼"),
        ("rmse", -0.2, -0.01, "0.600 ± 0.100 ▲"),
    ],
)
def test_a_score_is_marked_by_its_interval(metric, low, high, expected):
    difference = {"mean": (low + high) / 2, "low": low, "high": high}
    row = {"scores": [0.5, 0.7], "metric": metric, "difference": difference}
    assert tables.score(row) == expected


def test_each_fold_chooses_its_setting_on_validation_alone():
    def row(scores, accuracy, nll):
        shared = {"pool": "any", "metric": "accuracy", "settings": {"folds": 3}}
        return shared | {"scores": scores, "validation": {"accuracy": accuracy, "nll": nll}}

    baseline = row([0.5, 0.5, 0.5], [1, 1, 1], [1, 1, 1])
    low = row([0.6, 0.9, 0.9], [0.8, 0.5, 0.7], [2, 1, 2])
    high = row([0.9, 0.7, 0.8], [0.7, 0.6, 0.7], [1, 2, 1])
    chosen = tables.chosen_on_validation([[baseline, low], [baseline, high]])[1]
    assert list(chosen["scores"]) == [0.6, 0.7, 0.8]
    half = 4.3027 * 0.1 * (1 / 3 + 1 / 2) ** 0.5  # Student's t with 2 degrees of freedom
    assert chosen["difference"]["high"] == pytest.approx(0.2 + half, abs=1e-4)


def test_a_choice_of_one_setting_has_the_interval_of_the_command():
    rows = Experiment("images-frozen-small").rows()
    chosen = tables.chosen_on_validation([rows])
    for ours, stored in zip(chosen[1:], rows[1:], strict=True):
        for key, value in ours["difference"].items():
            assert value == pytest.approx(stored["difference"][key], abs=1e-5)


def test_the_speed_table_is_taken_from_the_reports(tmp_path, monkeypatch):
    (tmp_path / "speed").mkdir()
    for suite, ratio in {"sort": 3, "attention": 50, "rivals": 12}.items():
        figures = [Figure(suite, "clouds", ratio, at_most=2), Figure(suite, "molecules", 0.5)]
        page = report.render(suite, {}, figures)
        (tmp_path / "speed" / f"{suite}-speed.md").write_text(page, "utf-8")
    monkeypatch.setattr(tables, "RESULTS", tmp_path)
    monkeypatch.setattr(tables, "_SPEED", {"Ours": "sort|rivals", "Not run": "growth"})
    assert tables.speed("speed").splitlines()[2:] == ["| Ours | 0.50 |  |  | 12.0 |  |  |"]


@pytest.mark.parametrize("splits", ["", 'splits = "none"\n'])
def test_a_run_keeps_the_rows_of_the_command_until_its_config_changes(tmp_path, splits):
    write_tu(tmp_path / "TOY", base=paths([-1, 1] * 12))
    config, options = tmp_path / "toy.toml", {"root": tmp_path, "threads": 1, "quiet": True}
    text = 'dataset = "TOY"\nbackbone = ["gcn", "mlp"]\npool = ["mean", "max"]\nseed = [0]\n'
    text += splits
    config.write_text(text + "hidden = 4\nfolds = 2\nepochs = 2\n")
    experiment = Experiment("toy", tmp_path, tmp_path)
    for backbone in "mlp", "gcn":
        assert not experiment.comparison("TOY", backbone)
        experiment.run("TOY", backbone, tmp_path / "out", splits="unused", **options)

    kept = [json.loads(line) for line in (tmp_path / "toy.jsonl").read_text().splitlines()]
    for row, expected in zip(kept, compare(config, **options), strict=True):
        assert (row["backbone"], row["pool"]) == (expected["backbone"], expected["pool"])
        assert row["nll"] == pytest.approx(expected["nll"], rel=1e-5)
        assert row["scores"] == pytest.approx(expected["scores"], rel=1e-5)
    folds = sorted(tmp_path.glob("out/folds/*gcn-max*/*.json"))
    best = [max(json.loads(path.read_text())["curves"]["validation"]["accuracy"]) for path in folds]
    assert kept[1]["validation"]["accuracy"] == pytest.approx(best, rel=1e-5)
    assert experiment.comparison("TOY", "mlp") == kept[2:]
    config.write_text(text + "hidden = 4\nfolds = 2\nepochs = 3\n")
    assert not Experiment("toy", tmp_path, tmp_path).comparison("TOY", "mlp")


@pytest.mark.slow
def test_the_table_of_robustness_is_that_of_the_stored_studies(tmp_path):
    points = np.random.default_rng(0).normal(size=(4, 400, 3))
    np.savez(tmp_path / "ModelNet10.npz", points=points, labels=[0, 1] * 2, is_train=[1, 1, 1, 0])
    text = (experiments.CONFIGS / "clouds-umbc-small.toml").read_text()
    for key, value in {"hidden": 4, "epochs": 1, "points": 8, "test-points": [8]}.items():
        text = re.sub(f"(?m)^{key} = .*", f"{key} = {value}", text)
    (tmp_path / "toy.toml").write_text(text)
    experiment = Experiment("toy", tmp_path, tmp_path)
    experiment.run(*experiment.grid()[0], tmp_path, root=tmp_path, threads=1, quiet=True)

    last = tables.robustness(experiment.rows()).splitlines()[-1].strip("| ").split(" | ")
    folds = [json.loads(path.read_text()) for path in tmp_path.glob("folds/*umbc*/*.json")]
    nll = [e["nll"] for fold in folds for e in fold["study"]["corruptions"] if e["severity"] == 5]
    assert (last[0], len(nll)) == ("Corrupted, severity 5", 2 * 9)
    assert float(last[5].split()[0]) == pytest.approx(np.mean(nll), abs=6e-4)
