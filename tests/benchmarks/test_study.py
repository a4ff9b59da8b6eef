"""The study is as the manual describes it, and its statistics are right."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import study, study_tables
from benchmarks.study import DATASETS, REGIMES
from benchmarks.study_tables import Gain, average, gain, summary_cells
from tests.data.samples import paths, write_tu


@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.parametrize("dataset", DATASETS)
def test_all_pools_have_the_same_data_folds_and_learning_rates(regime, dataset):
    rows = list(study.rows(regime, dataset).values())
    assert rows == study.experiment(regime, dataset).rows()
    assert len(rows) == (4 if regime == "short" else 11)
    for row in rows:
        assert (row["protocol"], row["settings"]["tune"]) == ("fair", "lr=0.002|0.01")
        assert row["settings"] | {"pool": "mean"} == rows[0]["settings"]
        assert all(row[key] == rows[0][key] for key in ("data_hash", "split", "seeds"))


@pytest.mark.parametrize("dataset", DATASETS)
def test_a_gain_has_the_interval_that_the_command_stored(dataset):
    """Nearly: the command takes the real sizes of the folds, which may be uneven."""
    rows = study.rows("strong", dataset)
    ours, stored = gain(rows["pswe"], rows["mean"]), rows["pswe"]["difference"]
    unit = -100 / 2.0955 if dataset == "esol" else 100
    assert ours.mean == pytest.approx(unit * stored["mean"], abs=1e-3)
    assert ours.margin == pytest.approx(abs(unit) * (stored["high"] - stored["mean"]), rel=0.01)


@pytest.mark.parametrize("dataset", DATASETS)
def test_fspool_with_normal_weights_has_the_folds_of_the_strong_models(dataset):
    (row,), other = study.rows("normal", dataset).values(), study.rows("strong", dataset)["mean"]
    assert all(row[key] == other[key] for key in ("data_hash", "split", "seeds", "backbone"))


def test_the_average_has_the_interval_of_welchs_test():
    rng = np.random.default_rng(0)
    a, b = rng.normal(1, 3, 4), rng.normal(2, 1, 9)
    both = average([Gain(x.mean(), x.var(ddof=1) / len(x), len(x) - 1) for x in (a, b)])
    low, high = stats.ttest_ind(a, -b, equal_var=False).confidence_interval()  # of the sum
    assert (both.mean - both.margin, both.mean + both.margin) == pytest.approx((low / 2, high / 2))


def test_shortfalls_and_wins_are_counted_in_points_and_a_low_error_is_good():
    def comparison(metric, **scores):
        shared = {"metric": metric, "settings": {"folds": 2}}
        return {pool: shared | {"scores": [score] * 2} for pool, score in scores.items()}

    unit = study_tables.ESOL_DEVIATION
    comparisons = [
        comparison("accuracy", mean=0.7, sum=0.6, max=0.8, pswe=0.76),
        comparison("rmse", mean=0.5 * unit, sum=0.4 * unit, max=0.6 * unit, pswe=0.3 * unit),
        comparison("accuracy", mean=0.9, sum=0.9, max=0.9, pswe=0.9),
    ]
    assert list(summary_cells(comparisons, "pswe").values()) == [
        "1.3",
        "4.0",
        "+8.7 ± 0.0 ▲",
        "+2.0 ± 0.0 ▲",
        "1 of 3",
    ]
    assert list(summary_cells(comparisons, "max").values())[:2] == ["10.0", "30.0"]


def test_a_regime_changes_the_model_that_is_trained(tmp_path):
    write_tu(tmp_path / "ENZYMES", "ENZYMES", base=paths([-1, 1] * 12))
    text = (study.CONFIGS / "enzymes.toml").read_text()
    kept = [line for line in text.splitlines() if not line.startswith(("splits", "features"))]
    (tmp_path / "toy.toml").write_text("\n".join([*kept, "folds = 2"]))
    changes = study.experiment("plain", "enzymes").changes | {"epochs": 1, "pool": ["mean"]}
    experiment = study.Experiment("toy", tmp_path, tmp_path / "rows", **changes)
    (gcn,) = experiment.backbones
    experiment.run("ENZYMES", gcn, tmp_path / "out", root=tmp_path, threads=1, quiet=True)

    (row,) = experiment.comparison("ENZYMES", gcn)
    assert row["parameters"] == (row["num_features"] + 1) * 64 + 2 * 65 * 64 + 65 * 2
    assert not study.Experiment("toy", tmp_path, tmp_path / "rows").comparison("ENZYMES", gcn)
