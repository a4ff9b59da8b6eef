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
    """A mean difference in points, its variance, and the degrees of freedom."""

    mean: float
    variance: float
    dof: float

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return stats.t.ppf(0.975, self.dof) * np.sqrt(self.variance) if self.variance else 0

    @property
    def mark(self) -> str:
        return "" if abs(self.mean) <= self.margin else " ▲" if self.mean > 0 else " ▼"

    def __str__(self) -> str:
        return f"{round(self.mean, 1) + 0:+.1f} ± {self.margin:.1f}"  # adding 0 turns -0 into 0


def points(row: Row) -> np.ndarray:
    """Returns each fold's score in points. Higher is better."""
    return np.array(row["scores"]) * (-100 / ESOL_DEVIATION if row["metric"] == "rmse" else 100)


def gain(row: Row, other: Row) -> Gain:
    """Uses Nadeau and Bengio's variance for overlapping folds, or that of one split's seeds."""
    differences, folds = points(row) - points(other), row["settings"]["folds"]
    overlap = 1 / (folds - 1) if folds > 1 else 0
    variance = differences.var(ddof=1) * (1 / len(differences) + overlap)
    return Gain(differences.mean(), variance, len(differences) - 1)


def average(gains: list[Gain]) -> Gain:
    """Averages over the datasets, with Welch and Satterthwaite's degrees of freedom."""
    means, variances, dofs = np.array(gains).T
    dof = variances.sum() ** 2 / (variances**2 / dofs).sum() if variances.any() else np.inf
    return Gain(means.mean(), variances.sum() / len(gains) ** 2, dof)


def best(comparison: Comparison, pools: tuple[str, ...] = ()) -> Row:
    return max((comparison[pool] for pool in pools or comparison), key=lambda r: points(r).mean())


def over_mean(comparisons: list[Comparison], pool: str) -> str:
    total = average([gain(rows[pool], rows["mean"]) for rows in comparisons])
    return "" if pool == "mean" else f"{total}{total.mark}"


def summary_cells(comparisons: list[Comparison], pool: str) -> dict[str, str]:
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
    return f"{stats.gmean([times[pool] / times['mean'] for times in seconds]):.1f}"


def _comparisons(regime: str) -> list[Comparison]:
    return [study.rows(regime, dataset) for dataset in DATASETS]


def summary(regime: str) -> str:
    comparisons = _comparisons(regime)
    cells = {pool: summary_cells(comparisons, pool) for pool in comparisons[0]}
    if regime == "strong":
        cells = {pool: line | {"Epoch time": relative_time(pool)} for pool, line in cells.items()}
    lines = [[NAMES[pool], *line.values()] for pool, line in cells.items()]
    return markdown(["Pool", *cells["mean"]], lines)


def headline() -> str:
    strong, plain = _comparisons("strong"), _comparisons("plain")
    lines = [
        [name, over_mean(strong, pool), over_mean(plain, pool), relative_time(pool)]
        for pool, name in NAMES.items()
    ]
    return markdown(["Pool", "Gain, strong model", "Gain, plain model", "Epoch time"], lines)


def fspool_inits() -> str:
    pairs = zip(_comparisons("strong"), _comparisons("normal"), strict=True)
    comparisons = [strong | {"normal": normal["fspool"]} for strong, normal in pairs]
    names = {"fspool": "Xavier, as above", "normal": "Standard normal, 20 pieces"}
    lines = [[name, over_mean(comparisons, pool)] for pool, name in names.items()]
    return markdown(["FSPool", "Gain over mean"], lines)


def scores(regime: str) -> str:
    def cell(rows: Comparison, pool: str) -> str:
        row = rows[pool]
        text = f"{row['mean']:.2f}" if row["metric"] == "rmse" else f"{100 * row['mean']:.1f}"
        return text + gain(row, best(rows, BASIC)).mark

    comparisons = _comparisons(regime)
    lines = [[NAMES[pool], *(cell(rows, pool) for rows in comparisons)] for pool in comparisons[0]]
    return markdown(["Pool", *DATASETS.values()], lines)
