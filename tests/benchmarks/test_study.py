"""The study follows its plan, and its statistics are right."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import study
from benchmarks.study import BASIC, CASES, DATASETS, PARTS, POOLS
from benchmarks.study_tables import Gain, average, gain, recommend, rival
from pyg_setpool import nn
from pyg_setpool.bench.cli.options import parse_options
from pyg_setpool.bench.settings import Settings


def make_row(test, validation, parameters=100, nll=None):
    return {
        "metric": "mae" if nll is None else "accuracy",
        "baseline": {"mean": 2},
        "settings": {"folds": len(test)},
        "parameters": parameters,
        "scores": test,
        "validation": {"mae": validation} if nll is None else {"accuracy": validation, "nll": nll},
    }


def test_every_pool_takes_part():
    assert sorted(POOLS) == sorted([*BASIC, *nn.POOLS])


@pytest.mark.parametrize("dataset", DATASETS)
def test_all_pools_have_the_same_folds_and_the_default_model(dataset):
    first, default = study.rows("pools", dataset)["mean"], Settings("", "mean")
    for name in "hidden", "layers", "head", "lr", "schedule", "protocol":
        assert first["settings"][name] == getattr(default, name)
    for part, changes in PARTS.items():
        rows = study.rows(part, dataset)
        assert list(rows.values()) == study.experiment(part, dataset).rows()
        for pool, row in rows.items():
            assert row["settings"] == first["settings"] | changes | {"pool": pool}
            assert all(row[key] == first[key] for key in ("data_hash", "split", "seeds"))
            assert row["baseline"]["scores"] == first["baseline"]["scores"]


@pytest.mark.parametrize("dataset", DATASETS)
def test_a_gain_has_the_interval_that_the_command_stored(dataset):
    """Nearly: the command takes the real sizes of the folds, which may be uneven."""
    rows = study.rows("pools", dataset)
    ours, stored = gain(rows["pswe"], rows["mean"]), rows["pswe"]["difference"]
    is_error = dataset in ("esol", "lipophilicity", "qm8")
    unit = -100 / rows["mean"]["baseline"]["mean"] if is_error else 100
    assert ours.mean == pytest.approx(unit * stored["mean"], abs=1e-3)
    assert ours.margin == pytest.approx(abs(unit) * (stored["high"] - stored["mean"]), rel=0.01)


def test_the_command_compares_the_recommended_pools_and_their_rivals_by_default():
    rows = {name: study.rows("pools", name) | study.rows("streaming", name) for name in DATASETS}
    recommended = {recommend([rows[name] for name in names]) for names in CASES.values()}
    assert {settings.pool for settings in parse_options(None, {})[1]} == recommended | {*BASIC}


def test_the_average_has_the_interval_of_welchs_test():
    rng = np.random.default_rng(0)
    a, b = rng.normal(1, 3, 4), rng.normal(2, 1, 9)
    both = average([Gain(x.mean(), x.var(ddof=1) / len(x), len(x) - 1) for x in (a, b)])
    low, high = stats.ttest_ind(a, -b, equal_var=False).confidence_interval()  # of the sum
    assert (both.mean - both.margin, both.mean + both.margin) == pytest.approx((low / 2, high / 2))


def test_the_rival_is_chosen_in_each_fold_on_validation_at_the_nearest_size():
    narrow = {
        "mean": make_row([9, 1], [1, 3]),
        "sum": make_row([1, 1], [2, 2]),
        "max": make_row([1, 8], [3, 1]),
    }
    wide = dict.fromkeys(BASIC, make_row([5, 5], [0, 0], parameters=200))
    assert rival({"parameters": 140}, [narrow, wide])["scores"] == [9, 8]
    assert rival({"parameters": 143}, [narrow, wide])["scores"] == [5, 5]  # above 100 * sqrt(2)


def test_an_error_is_counted_in_percent_of_the_baselines():
    assert str(gain(make_row([0.5, 1], []), make_row([1, 1.5], []))) == "+25.0±0.0 ▲"


@pytest.mark.parametrize(
    ("lead", "expected"), [([0.1, 0.1, 0.1], "pswe"), ([0.3, -0.2, 0.0], "mean")]
)
def test_the_simplest_pool_within_a_standard_error_on_validation_is_recommended(lead, expected):
    rows = {
        "mean": make_row([0, 0, 0], [0.5] * 3, nll=[]),
        "max": make_row([1, 1, 1], [0.3] * 3, nll=[]),
        "pswe": make_row([0, 0, 0], [0.5 + one for one in lead], nll=[]),
    }
    assert recommend([rows], list(rows)) == expected
