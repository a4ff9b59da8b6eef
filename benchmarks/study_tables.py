"""The study's tables. Scores become points, so that they can be averaged over datasets."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from benchmarks import study
from benchmarks.experiments import Row
from benchmarks.report import markdown
from benchmarks.study import BASIC, CASES, DATASETS, POOLS

NAMES = {
    "mean": "Mean",
    "sum": "Sum",
    "max": "Max",
    "learned_quantile": "Learned quantiles",
    "fspool": "FSPool",
    "pswe": "PSWE",
    "fsw": "FSW",
    "gated_attention": "Gated attention",
    "pma": "PMA",
    "umbc": "UMBC",
    "sse": "SSE",
    "diffem": "DiffEM",
    "streaming_pswe": "Streaming PSWE",
}
OURS = POOLS[len(BASIC) :]
_ERRORS = "rmse", "mae"


class Gain(NamedTuple):
    """A mean difference in points, its variance, and the degrees of freedom."""

    mean: float
    variance: float
    dof: float

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return stats.t.ppf(0.975, self.dof) * np.sqrt(self.variance) if self.variance else 0

    def __str__(self) -> str:
        mark = "" if abs(self.mean) <= self.margin else " ▲" if self.mean > 0 else " ▼"
        return f"{round(self.mean, 1) + 0:+.1f}±{self.margin:.1f}{mark}"  # + 0 turns -0 into 0


def points(row: Row) -> np.ndarray:
    """Returns each fold's score in points. Higher is better."""
    unit = -row["baseline"]["mean"] if row["metric"] in _ERRORS else 1
    return 100 * np.array(row["scores"]) / unit


def gain(row: Row, other: Row) -> Gain:
    """Uses Nadeau and Bengio's variance for overlapping folds, or that of one split's seeds."""
    differences, folds = points(row) - points(other), row["settings"]["folds"]
    overlap = 1 / (folds - 1) if folds > 1 else 0
    variance = differences.var(ddof=1) * (1 / len(differences) + overlap)
    return Gain(differences.mean(), variance, len(differences) - 1)


def average(gains: Iterable[Gain]) -> Gain:
    """Averages over datasets, with Welch and Satterthwaite's degrees of freedom."""
    means, variances, dofs = np.array(list(gains)).T
    dof = variances.sum() ** 2 / (variances**2 / dofs).sum() if variances.any() else np.inf
    return Gain(means.mean(), variances.sum() / len(means) ** 2, dof)


def on_validation(row: Row) -> Row:
    return row | {"scores": row["validation"][row["metric"]]}


def chosen_on_validation(candidates: Sequence[Row]) -> Row:
    """Returns a row that has, in each fold, the test score of the best candidate on validation.

    A fold uses only its own validation split, since those of the others overlap its test set.
    """

    def rank(fold: int, row: Row) -> tuple[float, float]:
        nll = row["validation"].get("nll")
        return points(on_validation(row))[fold], -nll[fold] if nll else 0

    folds = range(len(candidates[0]["scores"]))
    scores = [max(candidates, key=functools.partial(rank, n))["scores"][n] for n in folds]
    return candidates[0] | {"scores": scores, "difference": None}


def rival(row: Row, widths: Sequence[dict[str, Row]]) -> Row:
    """Returns the best of mean, sum and max, at the width that is nearest in size to `row`."""
    nearest = min(widths, key=lambda w: abs(np.log(w["mean"]["parameters"] / row["parameters"])))
    return chosen_on_validation([nearest[pool] for pool in BASIC])


def recommend(datasets: Sequence[dict[str, Row]], pools: Sequence[str] = POOLS) -> str:
    """Returns the first of `pools` within one standard error of the best, on validation data."""

    def lead(pool: str, other: str) -> Gain:
        return average(gain(on_validation(d[pool]), on_validation(d[other])) for d in datasets)

    best = max(pools, key=lambda pool: lead(pool, pools[0]).mean)
    return next(p for p in pools if (gap := lead(best, p)).mean <= np.sqrt(gap.variance))


@functools.cache
def _rows(dataset: str) -> dict[str, Row]:
    return study.rows("pools", dataset) | study.rows("streaming", dataset)


@functools.cache
def over_rival(dataset: str, pool: str) -> Gain:
    widths = [study.rows(part, dataset) for part in ("pools", "width-80", "width-96")]
    return gain(_rows(dataset)[pool], rival(_rows(dataset)[pool], widths))


def over_mean(dataset: str, pool: str) -> Gain:
    return gain(_rows(dataset)[pool], _rows(dataset)["mean"])


Difference = Callable[[str, str], Gain]


def by_dataset(difference: Difference, pools: Sequence[str], *first: list[str]) -> str:
    def line(pool: str) -> list[str]:
        gains = [difference(dataset, pool) for dataset in DATASETS]
        return [NAMES[pool], *map(str, [average(gains), *gains])]

    return markdown(["Points", "Average", *DATASETS.values()], [*first, *map(line, pools)])


def against_mean() -> str:
    def cell(row: Row) -> str:
        return f"{row['mean']:#.3g}" if row["metric"] in _ERRORS else f"{100 * row['mean']:.1f}"

    scores = ["Mean's score", "", *(cell(_rows(dataset)["mean"]) for dataset in DATASETS)]
    return by_dataset(over_mean, POOLS[1:], scores)


def recommendations() -> str:
    def line(case: str) -> list[str]:
        pool = recommend([_rows(dataset) for dataset in CASES[case]])
        gains = (average(f(d, pool) for d in CASES[case]) for f in (over_mean, over_rival))
        return [case, NAMES[pool], *(str(one) if one.variance else "" for one in gains)]

    headings = ["Your sets", "Take", "Gain over mean", "Gain over best of mean, sum and max"]
    return markdown(headings, list(map(line, CASES)), names=2)
