"""Scores by set size, by corruption, and by slot dropout."""

from collections.abc import Iterator

import numpy as np

from pyg_setpool.bench.kinds.clouds.studies import SCORES, Model, gather, having
from pyg_setpool.bench.results.metrics import METRICS
from pyg_setpool.bench.results.store import Row
from pyg_setpool.bench.results.tables import Folds, Table, baseline_line, spread

_HEADINGS = [METRICS[key].heading for key in SCORES]


def study_tables(title: str, rows: list[Row], folds: Folds) -> Iterator[Table]:
    models = gather(rows, folds)
    notes = ["Weights are those of the last epoch."] if rows[0]["optimistic"] else []
    if any(len(model.levels("sizes", "points")) > 1 for model in models):
        lines = [
            [model.label, str(size), *_cells(model, "sizes", points=size)]
            for model in models
            for size in model.levels("sizes", "points")
        ]
        headings = ["Model", "Points", *_HEADINGS]
        lines += baseline_line(rows, headings, "Model")
        yield Table(f"{title}: by set size", headings, 1, lines, notes)

    if corrupted := having("corruptions", models):
        lines = [
            [model.label, str(severity or "clean")]
            + [_cell(key, model.by_severity(key)[severity]) for key in SCORES]
            for model in corrupted
            for severity in model.by_severity("nll")
        ]
        headings, note = ["Model", "Severity", *_HEADINGS], "Means over the corruptions."
        lines += baseline_line(rows, headings, "Model")
        yield Table(f"{title}: by severity", headings, 1, lines, [note, *notes])
        lines = [
            [name, model.label, *_cells(model, "corruptions", corruption=name)]
            for model in corrupted
            for name in model.levels("corruptions", "corruption")
        ]
        lines.sort(key=lambda line: line[0])
        headings, note = ["Corruption", "Model", *_HEADINGS], "Means over the severities."
        lines += baseline_line(rows, headings, "Model")
        yield Table(f"{title}: by corruption", headings, 2, lines, [note, *notes])

    for model in having("dropout", models):
        yield _dropout(title, model, notes)


def _dropout(title: str, model: Model, notes: list[str]) -> Table:
    size, show = model.row["settings"]["points"], METRICS["accuracy"].format
    grids = model.dropout("accuracy", size), model.dropout("ece", size)
    lines = [
        [f"{rate:g}", *(f"{show(a)} / {show(e)}" for a, e in zip(accuracy, ece, strict=True))]
        for rate, accuracy, ece in zip(model.levels("dropout", "rate"), *grids, strict=True)
    ]
    headings = [f"{n} sample{'s' * (n > 1)}" for n in model.levels("dropout", "samples")]
    note = f"Accuracy / ECE (%) at {size} points, by the rate of slot dropout in the test."
    return Table(f"{title}: {model.label}", ["Rate", *headings], 1, lines, [note, *notes])


def _cells(model: Model, part: str, **where: object) -> list[str]:
    return [_cell(key, model.values(part, key, **where)) for key in SCORES]


def _cell(key: str, values: np.ndarray) -> str:
    return spread(key, values.mean(axis=1))
