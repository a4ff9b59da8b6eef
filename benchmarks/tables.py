"""Writes the tables of the README and docs/results.md from the rows in `benchmarks/results`."""

import argparse
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.experiments import Experiment, Row
from benchmarks.report import markdown

ROOT = Path(__file__).parent.parent
PAGES = ROOT / "README.md", ROOT / "docs" / "results.md"
_BLOCK = re.compile(r"(?s)(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)")
_HEADINGS = {
    "accuracy": "Accuracy (%)",
    "rocauc": "ROC-AUC (%)",
    "rmse": "RMSE",
    "nll": "NLL",
    "ece": "ECE (%)",
}
_STREAMS = "point", "class", "chunk", "one-each"
_HEADLINE = {
    "Digits, GCN": ("digits", "digits", "gcn"),
    "ENZYMES, GCN": ("graphs-fair", "ENZYMES", "gcn"),
    "PROTEINS, GCN": ("graphs-fair", "PROTEINS", "gcn"),
    "ModelNet10, MLP": ("clouds-pswe-small", "ModelNet10", "mlp"),
    "UC Merced, patch MLP": ("images-patches-small", "UCMerced_LandUse", "patches"),
}
_RATES = "images-frozen-low-rate", "images-frozen-small"
_POOLS = {"mean": "Mean", "pma": "PMA", "fspool": "FSPool", "pswe": "PSWE"}


def show(value: float, metric: str, sign: str = "") -> str:
    percent = metric in ("accuracy", "rocauc", "ece", "ari")
    return f"{100 * value:{sign}.1f}" if percent else f"{value:{sign}.3f}"


def spread(values: Iterable[float], metric: str) -> str:
    scores = np.array(list(values))
    return f"{show(scores.mean(), metric)} ± {show(scores.std(), metric)}"


def score(row: Row) -> str:
    """With a mark where the interval of the difference from mean pooling excludes zero."""
    text, difference = spread(row["scores"], row["metric"]), row["difference"]
    if not difference or difference["low"] is None or difference["low"] <= 0 <= difference["high"]:
        return text
    better = (difference["mean"] > 0) != (row["metric"] == "rmse")
    return f"{text} {'▲' if better else '▼'}"


def against_mean(row: Row) -> str:
    if not (difference := row["difference"]):
        return ""
    mean, low, high = (show(difference[key], row["metric"], "+") for key in ("mean", "low", "high"))
    return f"{mean} [{low}, {high}]"


def _comparisons(*names: str) -> tuple[list[list[Row]], str]:
    """Those that were run, and a sentence on the others."""
    found = [
        (f"{dataset} with `{backbone}`", experiment.comparison(dataset, backbone))
        for experiment in map(Experiment, names)
        for dataset in experiment.datasets
        for backbone in experiment.backbones
    ]
    missing = "; ".join(title for title, rows in found if not rows)
    return [rows for _, rows in found if rows], missing and f"\nNot run yet: {missing}.\n"


def in_detail(*names: str) -> str:
    """A table for each dataset, with a line for each backbone and pool."""
    comparisons, missing = _comparisons(*names)
    tables = []
    for dataset in dict.fromkeys(rows[0]["dataset"] for rows in comparisons):
        own = [row for rows in comparisons for row in rows if row["dataset"] == dataset]
        several = len({row["backbone"] for row in own}) > 1
        extras = [key for key in ("nll", "ece") if own[0][key] is not None]
        lines = [
            [
                f"`{row['backbone']}`, " * several + f"`{row['pool']}`",
                score(row),
                against_mean(row),
                *(show(row[key], key) for key in extras),
                f"{row['parameters']:,}",
            ]
            for row in own
        ]
        headings = [dataset, _HEADINGS[own[0]["metric"]], "Against mean"]
        tables.append(markdown([*headings, *map(_HEADINGS.get, extras), "Parameters"], lines))
    return "\n".join(tables) + missing


def _by_pool(rows: list[Row]) -> list[str]:
    cells = {row["pool"].partition("(")[0]: score(row) for row in rows}
    return [cells.get(pool, "") for pool in _POOLS]


def paper_grid() -> str:
    comparisons, missing = _comparisons("graphs-paper", "reddit-paper")
    lines = [[r[0]["dataset"], r[0]["backbone"].upper(), *_by_pool(r)] for r in comparisons]
    table = markdown(["Dataset", "Backbone", *_POOLS.values()], lines, 2) if lines else ""
    return table + missing


def chosen_on_validation(comparisons: list[list[Row]]) -> list[Row]:
    """Of one cross-validation under several settings: each pool, with each fold's best setting.

    A fold's own validation split chooses, as it does the epoch. Those of the other folds would
    overlap its test set. The first pool is the baseline.
    """

    def test_score(rivals: tuple[Row, ...], fold: int) -> float:
        def merit(row: Row) -> tuple[float, float]:
            return row["validation"]["accuracy"][fold], -row["validation"]["nll"][fold]

        return max(rivals, key=merit)["scores"][fold]

    rows: list[Row] = []
    for rivals in zip(*comparisons, strict=True):
        first, difference = rivals[0], None
        scores = np.array([test_score(rivals, fold) for fold in range(len(first["scores"]))])
        if rows:  # Nadeau and Bengio's interval; each seed draws its own folds
            gains, share = scores - rows[0]["scores"], 1 / (first["settings"]["folds"] - 1)
            error = gains.std(ddof=1) * np.sqrt(1 / len(gains) + share)
            mean, half = gains.mean(), stats.t.ppf(0.975, len(gains) - 1) * error
            difference = {"mean": mean, "low": mean - half, "high": mean + half}
        shared = {key: first[key] for key in ("pool", "metric")}
        rows.append(shared | {"scores": scores, "difference": difference})
    return rows


def rates() -> str:
    comparisons, missing = _comparisons(*_RATES)
    if missing:
        return missing
    lines = [
        [f"`{best['pool']}`", *map(score, rivals), score(best), against_mean(best)]
        for best, *rivals in zip(chosen_on_validation(comparisons), *comparisons, strict=True)
    ]
    each = [f"Rate {rows[0]['settings']['lr']}" for rows in comparisons]
    return markdown(["Accuracy (%)", *each, "Chosen on validation", "Against mean"], lines)


def headline() -> str:
    found = {title: Experiment(name).comparison(*at) for title, (name, *at) in _HEADLINE.items()}
    comparisons, missing = _comparisons(*_RATES)
    found["UC Merced, ResNet18"] = [] if missing else chosen_on_validation(comparisons)
    lines = [[title, *_by_pool(rows)] for title, rows in found.items() if rows]
    return markdown(["Accuracy (%)", *_POOLS.values()], lines)


def _studied(name: str, table: Callable[[list[Row]], str]) -> str:
    comparisons, missing = _comparisons(name)
    return "".join(map(table, comparisons)) + missing


def robustness(rows: list[Row]) -> str:
    def line(title: str, part: str, key: str, value: int) -> list[str]:
        cells = [title]
        for row in rows:
            for metric in ("accuracy", "nll", "ece"):
                by_seed = [
                    np.mean([entry[metric] for entry in study[part] if entry[key] == value])
                    for study in row["studies"]
                ]
                cells.append(spread(by_seed, metric))
        return cells

    sizes = [entry["points"] for entry in rows[0]["studies"][0]["sizes"]]
    lines = [line(f"{size:,} points", "sizes", "points", size) for size in sizes]
    lines += [line(f"Corrupted, severity {n}", "corruptions", "severity", n) for n in (1, 3, 5)]
    headings = [
        f"{'Behind UMBC' if row['pool'].startswith('umbc') else 'Alone'}: {_HEADINGS[metric]}"
        for row in rows
        for metric in ("accuracy", "nll", "ece")
    ]
    return markdown(["Test", *headings], lines)


def streams(rows: list[Row]) -> str:
    def cell(row: Row, part: str, key: str, metric: str = "log_likelihood") -> str:
        return spread((study[part][key][metric] for study in row["studies"]), metric)

    size = str(rows[0]["settings"]["points"])
    lines = [
        [
            f"`{row['pool']}`",
            cell(row, "sizes", size),
            *(cell(row, "streams", stream) for stream in _STREAMS),
            cell(row, "sizes", size, "ari"),
        ]
        for row in rows
    ]
    truth = cell(rows[0], "truth", size), *[""] * len(_STREAMS), cell(rows[0], "truth", size, "ari")
    headings = ["Log-likelihood", "Whole", *map(str.capitalize, _STREAMS), "ARI (%), whole"]
    return markdown(headings, [*lines, ["The true mixtures", *truth]])


TABLES: dict[str, Callable[[], str]] = {
    "headline": headline,
    "digits": partial(in_detail, "digits"),
    "graphs-fair": partial(in_detail, "graphs-fair"),
    "graphs-strong": partial(in_detail, "graphs-strong"),
    "graphs-tuned": partial(in_detail, "graphs-tuned"),
    "bags": partial(in_detail, "bags"),
    "graphs-paper": paper_grid,
    "molecules": partial(in_detail, "molecules"),
    "clouds": partial(in_detail, "clouds-pswe-small", "clouds-backbones-small"),
    "clouds-umbc": partial(_studied, "clouds-umbc-small", robustness),
    "images-frozen": rates,
    "images-patches": partial(in_detail, "images-patches-small"),
    "mixtures": partial(_studied, "mixtures-small", streams),
}


def rewritten(page: str) -> str:
    return _BLOCK.sub(lambda m: f"{m[1]}\n{TABLES[m[2]]().strip()}\n\n{m[3]}", page)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for path in PAGES:
        if (text := rewritten(old := path.read_text("utf-8"))) != old:
            path.write_text(text, "utf-8")
            print(f"Rewrote {path.relative_to(ROOT)}", file=sys.stderr)


if __name__ == "__main__":
    main()
