"""What each fold's study found, as tables."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from pyg_setpool.bench.results.metrics import METRICS
from pyg_setpool.bench.results.store import Row
from pyg_setpool.bench.results.tables import Folds, Table, baseline_line, labels, spread
from pyg_setpool.data.mixtures import STREAMS

TRUTHS = {"generated": "the true mixtures", "classes": "the classes' own Gaussians"}
Cells = dict[str, np.ndarray]  # by heading, with one value a seed


def collect(row: Row, folds: Folds, section: str, score: str | None = None) -> Cells:
    studies = [record["study"][section] for record in folds[row["name"]]]
    return {
        key: np.array([study[key][score] if score else study[key] for study in studies])
        for key in studies[0]
    }


def study_tables(title: str, rows: list[Row], folds: Folds) -> Iterator[Table]:
    metric, truth, names = rows[0]["metric"], TRUTHS[rows[0]["split"]], labels(rows)
    notes = ["These are scores of the last epoch."] * rows[0]["optimistic"]

    def section(name: str, score: str | None) -> list[tuple[str, Cells]]:
        return list(zip(names, (collect(row, folds, name, score) for row in rows), strict=True))

    for score in (metric, "ari"):
        lines = section("streams", score)
        for row, (_, cells) in zip(rows, lines, strict=True):
            size = str(row["settings"]["points"])
            cells["whole"] = collect(row, folds, "sizes", score)[size]
            cells["truth"] = collect(row, folds, "truth", score)[size]
        note = f"Truth is {truth}. A pool that cannot stream gives the mean of its pooled chunks."
        heading = f"{title}: {METRICS[score].heading} by stream"
        table = _table(heading, ["truth", "whole", *STREAMS], lines, _spread(score), [note, *notes])
        for name, value in baseline_line(rows, ["Pool", METRICS[score].heading], "Pool"):
            table.lines.append([name, "", value, *[""] * len(STREAMS)])
        yield table

    heading = f"{title}: {METRICS[metric].heading} by"
    if any(row["settings"].get("test_points") for row in rows):
        truths: dict[str, Cells] = {}
        for row in rows:  # it depends on the seeds alone
            truths.setdefault(str(row["seeds"]), {}).update(collect(row, folds, "truth", metric))
        lines = section("sizes", metric) + [(truth, cells) for cells in truths.values()]
        yield _table(f"{heading} test set size", _numbers(lines), lines, _spread(metric), notes)
    if lines := [line for line in section("dropout", metric) if line[1]]:
        heading += " slot dropout in the test"
        yield _table(heading, _numbers(lines), lines, _spread(metric), notes)
    if lines := [line for line in section("variance", None) if line[1]]:
        heading = f"{title}: variance of the pooled vector over partitions, by chunk size"
        yield _table(heading, _numbers(lines), lines, lambda values: f"{values.mean():.1e}", [])


def _numbers(lines: list[tuple[str, Cells]]) -> list[str]:
    return sorted({key for _, cells in lines for key in cells}, key=float)


def _spread(score: str) -> Callable[[Any], str]:
    return partial(spread, score)


def _table(
    title: str,
    keys: list[str],
    lines: list[tuple[str, Cells]],
    show: Callable[[np.ndarray], str],
    notes: list[str],
) -> Table:
    text = [[name, *(show(cells[k]) if k in cells else "" for k in keys)] for name, cells in lines]
    headings = ["Pool", *map(str.capitalize, keys)]
    return Table(title, headings, 1, text, notes)
