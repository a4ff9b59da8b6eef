"""Writes the tables of the Markdown pages from the rows in `benchmarks/results`."""

import argparse
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import study_tables
from benchmarks.experiments import RESULTS, Experiment, Row
from benchmarks.report import markdown
from benchmarks.study_tables import OURS, by_dataset, over_rival
from benchmarks.workloads import WORKLOADS
from pyg_setpool.bench.results.tables import spread

ROOT = Path(__file__).parent.parent
_PAGES = "README", "docs/choosing", "docs/reference/study", "docs/reference/speed"
PAGES = [ROOT / f"{name}.md" for name in (*_PAGES, "benchmarks/README", "benchmarks/reproductions")]
_BLOCK = re.compile(r"(?s)(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)")
_HEADINGS = {"accuracy": "accuracy (%)", "nll": "NLL", "ece": "ECE (%)"}
_STREAMS = "point", "class", "chunk", "one-each"
_RATES = "images-frozen-low-rate", "images-frozen-small"
_POOLS = {"mean": "Mean", "pma": "PMA", "fspool": "FSPool", "pswe": "PSWE"}
# The rows of the manual's speed tables. Each shows the largest of the reported rows that match.
_SPEED = {
    "Learned quantiles / mean pooling": "Learned quantiles / mean",
    "FSPool / mean pooling": "FSPool / mean",
    "FSPool / PyG's max pooling": "FSPool / max",
    "PSWE / mean pooling": "PSWE / mean",
    "PSWE / one linear layer": "PSWE / slicing product",
    "Slowest kind of values / normal values": ".* / normal",
    "With weights / without, learned quantiles": "Learned quantiles, fixed weights / none",
    "With weights / without, worst other pool": "(?!Learned quantiles).*, fixed weights / none",
    "fswlib / FSW": "Quickest fswlib / FSW",
    "PyG's gated attention / ours": "AttentionalAggregation / gated attention",
    "PyG's PMA / ours": "PyG's padded / PMA",
    "Padded attention / PMA, many seeds": "Padded / PMA with many seeds",
    "Padded attention / ISAB": "Padded / ISAB",
    "Padded attention / UMBC": "Padded / UMBC",
    "One thread / two, learned quantiles": "Learned quantiles, one thread / two",
    "One thread / two, FSPool": "FSPool, one thread / two",
    "One thread / two, PSWE": "PSWE, one thread / two",
}


def score(row: Row) -> str:
    """Returns the score, marked if the interval of its difference from mean pooling excludes 0."""
    text, difference = spread(row["metric"], row["scores"]), row["difference"]
    if not difference or difference["low"] is None or difference["low"] <= 0 <= difference["high"]:
        return text
    better = (difference["mean"] > 0) != (row["metric"] == "rmse")
    return f"{text} {'▲' if better else '▼'}"


def _comparisons(*names: str) -> tuple[list[list[Row]], str]:
    """Returns the comparisons that were run, and a sentence that names the others."""
    found = [
        (f"{dataset} with `{backbone}`", experiment.comparison(dataset, backbone))
        for experiment in map(Experiment, names)
        for dataset in experiment.datasets
        for backbone in experiment.backbones
    ]
    missing = "; ".join(title for title, rows in found if not rows)
    return [rows for _, rows in found if rows], missing and f"\nNot run yet: {missing}.\n"


def _grid(comparisons: list[list[Row]]) -> str:
    """Returns a table with one line per comparison and one column per pool of the PSWE paper."""
    lines = []
    for rows in comparisons:
        cells = {row["pool"].partition("(")[0]: score(row) for row in rows}
        names = rows[0]["dataset"].partition("_")[0], f"`{rows[0]['backbone'].partition('(')[0]}`"
        lines.append([*names, *(cells.get(pool, "") for pool in _POOLS)])
    return markdown(["Dataset", "Backbone", *_POOLS.values()], lines, 2)


def paper_grid() -> str:
    comparisons, missing = _comparisons("graphs-paper", "imdb-paper", "reddit-paper")
    return _grid(comparisons) + missing


def chosen_on_validation(comparisons: list[list[Row]]) -> list[Row]:
    """Merges runs with different settings into one row per pool. The first is the baseline."""
    rows: list[Row] = []
    for candidates in zip(*comparisons, strict=True):
        row = study_tables.chosen_on_validation(candidates)
        if rows:  # `gain` is in points, and counts each seed's folds as new ones
            gain = study_tables.gain(row, rows[0])
            mean, half = gain.mean / 100, gain.margin / 100
            row["difference"] = {"mean": mean, "low": mean - half, "high": mean + half}
        rows.append(row)
    return rows


def tuned() -> str:
    """Returns a table of the tuned models, and of each fold's choice among them."""
    grids, missing = _comparisons("graphs-tuned", "graphs-tuned-wide")
    rows = [row for grid in grids for row in grid]
    lines = [[f"Width {row['settings']['hidden']}, `{row['pool']}`", score(row)] for row in rows]
    (best,) = chosen_on_validation([[row] for row in rows])
    lines.append(["Chosen among these on validation data", score(best)])
    return markdown(["ENZYMES", "Accuracy (%)"], lines) + missing


def clouds_and_images() -> str:
    comparisons, missing = _comparisons(
        "clouds-pswe-small", "clouds-backbones-small", "images-patches-small"
    )
    rates, no_rate = _comparisons(*_RATES)
    frozen = [] if no_rate else [chosen_on_validation(rates)]
    return _grid(comparisons + frozen) + missing + no_rate


def speed(folder: str) -> str:
    """Returns the ratios in the first table of each report, without their targets."""
    ratios = []
    for path in (RESULTS / folder).glob("*-speed.md"):
        table = path.read_text("utf-8").split("\n\n")[3]
        headings, _, *lines = ([c.strip() for c in n.split("|")[1:-1]] for n in table.splitlines())
        for row, *cells in lines:
            pairs = zip(headings[1:], cells, strict=True)
            ratios += [(row, workload, cell.split()[0]) for workload, cell in pairs if cell]

    def largest(pattern: str, workload: str) -> str:
        found = (cell for row, w, cell in ratios if w == workload and re.fullmatch(pattern, row))
        return max(found, key=float, default="")

    lines = [[title, *(largest(rows, w) for w in WORKLOADS)] for title, rows in _SPEED.items()]
    return markdown(["Time ratio", *WORKLOADS], [line for line in lines if any(line[1:])])


def _study_table(name: str, table: Callable[[list[Row]], str]) -> str:
    comparisons, missing = _comparisons(name)
    return "".join(map(table, comparisons)) + missing


def robustness(rows: list[Row]) -> str:
    def line(title: str, section: str, key: str, value: int) -> list[str]:
        cells = [title]
        for row in rows:
            for metric in ("accuracy", "nll", "ece"):
                by_seed = [
                    np.mean([entry[metric] for entry in study[section] if entry[key] == value])
                    for study in row["studies"]
                ]
                cells.append(spread(metric, by_seed))
        return cells

    sizes = [entry["points"] for entry in rows[0]["studies"][0]["sizes"]]
    lines = [line(f"{size:,} points", "sizes", "points", size) for size in sizes]
    lines += [line(f"Corrupted, severity {n}", "corruptions", "severity", n) for n in (1, 3, 5)]
    headings = [
        f"{'With UMBC' if row['pool'].startswith('umbc') else 'Alone'}, {_HEADINGS[metric]}"
        for row in rows
        for metric in ("accuracy", "nll", "ece")
    ]
    return markdown(["Test", *headings], lines)


def streams(rows: list[Row]) -> str:
    def cell(row: Row, section: str, key: str, metric: str = "log_likelihood") -> str:
        return spread(metric, [study[section][key][metric] for study in row["studies"]])

    size = str(rows[0]["settings"]["points"])
    lines = [
        [
            f"`{row['pool'].partition('(')[0]}`",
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
    "headline": study_tables.recommendations,
    "recommendations": study_tables.recommendations,
    "datasets-over-rival": partial(by_dataset, over_rival, OURS),
    "datasets-over-mean": study_tables.against_mean,
    "graphs-tuned": tuned,
    "graphs-paper": paper_grid,
    "clouds-and-images": clouds_and_images,
    "clouds-umbc": partial(_study_table, "clouds-umbc-small", robustness),
    "mixtures": partial(_study_table, "mixtures-small", streams),
    **{folder: partial(speed, folder) for folder in ("speed", "speed-avx2")},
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
