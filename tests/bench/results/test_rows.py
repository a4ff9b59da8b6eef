"""Summarising folds: the epoch that is reported, and the paired difference."""

import numpy as np
import pytest
from scipy import stats

from pyg_setpool.bench.results.rows import summarize


def fold(number, *epochs, pool="mean", protocol="fair", folds=2, metric="accuracy", **changes):
    """Each epoch is (validation score, validation NLL, test score)."""
    validation, nll, test = map(list, zip(*epochs, strict=True))
    curves = {"validation": {metric: validation, "nll": nll}, "test": {metric: test, "nll": nll}}
    return {
        "format_version": 3,
        "name": f"{pool}-{protocol}",
        "data": {"dataset": "toy", "split": "stratified", "metric": metric},
        "settings": {"backbone": "gcn", "pool": pool, "protocol": protocol, "folds": folds},
        "model": {"backbone": "gcn", "pool": pool},
        "seed": 0,
        "fold": number,
        "split_hash": f"split {number}",
        "sizes": {"train": 70, "validation": 10, "test": 20},
        "status": "finished",
        "error": None,
        "parameters": 5,
        "seconds": 1,
        "curves": curves | {"train": {"seconds": [9, 1, 2][: len(test)]}},
    } | changes


def scored(pool, scores):
    """`scores[seed][fold]`."""
    return [
        fold(number, (0, 0, score), pool=pool, folds=len(of_seed), seed=seed)
        for seed, of_seed in enumerate(scores)
        for number, score in enumerate(of_seed)
    ]


@pytest.mark.parametrize(
    ("protocol", "metric", "epochs", "scores", "nll"),
    [
        ("fair", "accuracy", [1, 3], [0.9, 0.5], 1.5),
        ("paper", "accuracy", [2, 2], [0.8, 0.7], 0.5),
        ("fair", "rmse", [3, 2], [0.1, 0.7], 0.5),
        ("paper", "rmse", [3, 3], [0.1, 0.5], 1),
    ],
)
def test_the_epoch_reported(protocol, metric, epochs, scores, nll):
    first = (0.6, 2, 0.9), (0.5, 1, 0.8), (0.4, 1, 0.1)
    second = (0.7, 2, 0.2), (0.3, 0, 0.7), (0.7, 1, 0.5)  # a tie, which the NLL breaks
    how = {"protocol": protocol, "metric": metric}
    (row,) = summarize([fold(0, *first, **how), fold(1, *second, **how)])
    assert (row["chosen_epochs"], row["scores"], row["nll"]) == (epochs, scores, nll)
    assert (row["mean"], row["std"]) == pytest.approx((sum(scores) / 2, np.ptp(scores) / 2))
    assert (row["optimistic"], row["epoch_seconds"]) == (protocol == "paper", 2)


@pytest.mark.parametrize("protocol", ["fair", "paper"])
@pytest.mark.parametrize("status", ["diverged", "failed", "missing"])
def test_one_unfinished_fold_leaves_no_mean(protocol, status):
    bad = [] if status == "missing" else [fold(0, (1, 0, 1), protocol=protocol, status=status)]
    (row,) = summarize([*bad, fold(1, (0.5, 1, 0.9), protocol=protocol)])
    assert (row["scores"], row["mean"], row["std"], row["nll"]) == ([None, 0.9], None, None, None)
    assert [problem["status"] for problem in row["problems"]] == [status]


def test_the_corrected_interval_by_hand():
    """Differences 0.1, 0, 0.2, 0.1: s^2 = 0.02 / 3, 1 / 4 + 20 / 80 = 0.5, t(3) = 3.182446."""
    base, ours = [0.5, 0.7, 0.2, 0.8], [0.6, 0.7, 0.4, 0.9]
    mean, pswe = summarize(scored("mean", [base]) + scored("pswe", [ours])[::-1])
    half = 3.182446 * (0.5 * 0.02 / 3) ** 0.5
    expected = {"mean": 0.1, "low": 0.1 - half, "high": 0.1 + half, "corrected": True, "pairs": 4}
    assert pswe["difference"] == pytest.approx(expected | {"against": "mean"}, abs=1e-6)
    assert mean["difference"] is None


def test_seeds_on_the_same_folds_do_not_narrow_the_interval():
    base, ours = [0.5, 0.7, 0.2], [0.6, 0.7, 0.4]
    once, thrice = (
        summarize(scored("mean", [base] * seeds) + scored("pswe", [ours] * seeds))[1]["difference"]
        for seeds in (1, 3)
    )
    assert thrice == pytest.approx(once | {"pairs": 9})


def test_one_split_gives_students_interval_over_the_shared_seeds():
    base, ours = np.random.default_rng(0).random((2, 5, 1))
    _, row = summarize(scored("mean", base[:4]) + scored("pswe", ours))
    low, high = stats.ttest_rel(ours[:4, 0], base[:4, 0]).confidence_interval()
    difference = row["difference"]
    assert (difference["low"], difference["high"]) == pytest.approx((low, high))
    assert (difference["corrected"], difference["pairs"]) == (False, 4)
    assert (
        summarize(scored("mean", base[:1]) + scored("pswe", ours))[1]["difference"]["low"] is None
    )


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_copies_of_a_fold_the_finished_one_counts(order):
    copies = [fold(0, (0, 0, 0.9), folds=1), fold(0, (0, 0, 0), folds=1, status="failed", name="b")]
    (row,) = summarize(copies[::order])
    assert row["mean"] == 0.9


def test_only_equal_settings_and_splits_are_paired():
    base = scored("mean", [[0.5, 0.7]])
    for change in ({"protocol": "paper"}, {"split_hash": "other"}, {"seed": 1}):
        others = [fold(number, (0, 0, 0.9), pool="pswe", **change) for number in range(2)]
        assert summarize(base + others)[1]["difference"] is None


@pytest.mark.parametrize(
    ("pools", "against"),
    [(["max", "mean", "pswe"], ["mean", None, "mean"]), (["max", "pswe"], [None, "max"])],
)
def test_differences_are_from_mean_pooling_or_else_the_first_pool(pools, against):
    rows = summarize([record for pool in pools for record in scored(pool, [[0.5, 0.7]])])
    assert [row["difference"] and row["difference"]["against"] for row in rows] == against
