"""The study's tables. Scores become points, so that they can be averaged over datasets."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from benchmarks import study
from benchmarks.experiments import Row
from benchmarks.report import markdown
from benchmarks.study import BASIC, DATASETS

NAMES = {
    "mean": "Mean",
    "sum": "Sum",
    "max": "Max",
    "multi": "Mean + sum + max",
    "softmax": "Softmax",
    "learned_quantile": "**Learned quantiles**",
    "fspool": "**FSPool**",
    "pswe": "**PSWE**",
    "fsw": "**FSW**",
    "pma": "**PMA**",
    "gated_attention": "**Gated attention**",
}
ESOL_DEVIATION = 2.0955  # of its 1,128 targets. A point of RMSE is a hundredth of it

Comparison = dict[str, Row]  # one dataset's rows, by pool


class Gain(NamedTuple):
    """A mean difference in points, its variance, and the degrees of freedom of that."""

    mean: float
    variance: float
    freedom: float

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return stats.t.ppf(0.975, self.freedom) * np.sqrt(self.variance) if self.variance else 0

    @property
    def mark(self) -> str:
        return "" if abs(self.mean) <= self.margin else " ▲" if self.mean > 0 else " ▼"

    def __str__(self) -> str:
        return f"{round(self.mean, 1) + 0:+.1f} ± {self.margin:.1f}"  # adding 0 turns -0 into 0


def points(row: Row) -> np.ndarray:
    """Of each fold. Higher is better."""
    return np.array(row["scores"]) * (-100 / ESOL_DEVIATION if row["metric"] == "rmse" else 100)


def gain(row: Row, other: Row) -> Gain:
    """With Nadeau and Bengio's variance for overlapping folds; on one split, that of the seeds."""
    differences, folds = points(row) - points(other), row["settings"]["folds"]
    overlap = 1 / (folds - 1) if folds > 1 else 0
    variance = differences.var(ddof=1) * (1 / len(differences) + overlap)
    return Gain(differences.mean(), variance, len(differences) - 1)


def average(gains: list[Gain]) -> Gain:
    """Over these very datasets, with Welch and Satterthwaite's degrees of freedom."""
    means, variances, freedoms = np.array(gains).T
    freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum() if variances.any() else np.inf
    return Gain(means.mean(), variances.sum() / len(gains) ** 2, freedom)


def best(comparison: Comparison, pools: tuple[str, ...] = ()) -> Row:
    return max((comparison[pool] for pool in pools or comparison), key=lambda r: points(r).mean())


def over_mean(comparisons: list[Comparison], pool: str) -> str:
    total = average([gain(rows[pool], rows["mean"]) for rows in comparisons])
    return "" if pool == "mean" else f"{total}{total.mark}"


def standing(comparisons: list[Comparison], pool: str) -> dict[str, str]:
    shortfalls = [gain(best(rows), rows[pool]).mean for rows in comparisons]
    gains = [gain(rows[pool], best(rows, BASIC)) for rows in comparisons]
    ahead, total = sum(one.mean > 1e-3 for one in gains), average(gains)  # rows are rounded
    return {
        "Mean shortfall": f"{np.mean(shortfalls):.1f}",
        "Worst shortfall": f"{max(shortfalls):.1f}",
        "Gain over mean": over_mean(comparisons, pool),
        "Gain over best basic pool": f"{total}{total.mark}",
        "Ahead of best basic pool": "" if pool in BASIC else f"{ahead} of {len(gains)}",
    }


def relative_time(pool: str) -> str:
    seconds = [study.times()[dataset]["seconds"] for dataset in DATASETS]
    return f"{stats.gmean([own[pool] / own['mean'] for own in seconds]):.1f}"


def _comparisons(regime: str) -> list[Comparison]:
    return [study.rows(regime, dataset) for dataset in DATASETS]


def _by_pool(cells: dict[str, dict[str, str]]) -> str:
    lines = [[NAMES[pool], *own.values()] for pool, own in cells.items()]
    return markdown(["Pool", *cells["mean"]], lines)


def summary(regime: str) -> str:
    comparisons = _comparisons(regime)
    cells = {pool: standing(comparisons, pool) for pool in comparisons[0]}
    if regime == "strong":
        cells = {pool: own | {"Epoch time": relative_time(pool)} for pool, own in cells.items()}
    return _by_pool(cells)


def headline() -> str:
    strong, plain = _comparisons("strong"), _comparisons("plain")
    return _by_pool(
        {
            pool: {
                "Gain, strong model": over_mean(strong, pool),
                "Gain, plain model": over_mean(plain, pool),
                "Epoch time": relative_time(pool),
            }
            for pool in NAMES
        }
    )


def fspool_starts() -> str:
    pairs = zip(_comparisons("strong"), _comparisons("normal"), strict=True)
    comparisons = [strong | {"normal": own["fspool"]} for strong, own in pairs]
    names = {"fspool": "Xavier, as above", "normal": "Standard normal, 20 pieces"}
    lines = [[name, over_mean(comparisons, pool)] for pool, name in names.items()]
    return markdown(["FSPool", "Gain over mean"], lines)


def scores(regime: str) -> str:
    def cell(rows: Comparison, pool: str) -> str:
        row = rows[pool]
        text = f"{row['mean']:.2f}" if row["metric"] == "rmse" else f"{100 * row['mean']:.1f}"
        return text + gain(row, best(rows, BASIC)).mark

    comparisons = dict(zip(DATASETS.values(), _comparisons(regime), strict=True))
    return _by_pool(
        {
            pool: {title: cell(rows, pool) for title, rows in comparisons.items()}
            for pool in comparisons["Digits"]
        }
    )
