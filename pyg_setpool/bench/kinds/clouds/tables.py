"""Tables of scores by set size, by corruption, and by slot dropout."""

from collections.abc import Iterator

import numpy as np

from pyg_setpool.bench.results.metrics import METRICS
from pyg_setpool.bench.results.studies import Result
from pyg_setpool.bench.results.tables import Table, baseline_line, spread

SCORES = ("accuracy", "nll", "ece")


def by_severity(result: Result, score: str) -> dict[int, np.ndarray]:
    """Returns `[folds, corruptions]` for each severity. Severity 0 is the clean test set."""
    clean = result.values("sizes", score, points=result.row["settings"]["points"])
    severities = sorted(result.levels("corruptions", "severity"))
    return {0: clean} | {s: result.values("corruptions", score, severity=s) for s in severities}


def by_dropout(result: Result, score: str, points: int) -> np.ndarray:
    """Returns `[rates, sample counts]`, averaged over the folds."""
    scores = result.values("dropout", score, points=points).mean(0)
    return scores.reshape(len(result.levels("dropout", "rate")), -1)


def study_tables(title: str, results: list[Result]) -> Iterator[Table]:
    def table(by: str, columns: list[str], lines: list[list[str]], *notes: str) -> Table:
        headings = [*columns, *(METRICS[score].heading for score in SCORES)]
        lines += baseline_line([result.row for result in results], headings, "Model")
        return Table(f"{title}: by {by}", headings, columns.index("Model") + 1, lines, [*notes])

    def cells(result: Result, section: str, **where: object) -> list[str]:
        return [spread(s, result.values(section, s, **where).mean(1)) for s in SCORES]

    if any(len(result.levels("sizes", "points")) > 1 for result in results):
        lines = [
            [result.label, str(size), *cells(result, "sizes", points=size)]
            for result in results
            for size in result.levels("sizes", "points")
        ]
        yield table("set size", ["Model", "Points"], lines)

    if corrupted := [result for result in results if result.section("corruptions")]:
        lines = [
            [result.label, str(severity or "clean")]
            + [spread(score, by_severity(result, score)[severity].mean(1)) for score in SCORES]
            for result in corrupted
            for severity in by_severity(result, "nll")
        ]
        yield table("severity", ["Model", "Severity"], lines, "Means over the corruptions.")
        lines = [
            [name, result.label, *cells(result, "corruptions", corruption=name)]
            for result in corrupted
            for name in result.levels("corruptions", "corruption")
        ]
        lines.sort(key=lambda line: line[0])
        yield table("corruption", ["Corruption", "Model"], lines, "Means over the severities.")

    yield from (_dropout(title, result) for result in results if result.section("dropout"))


def _dropout(title: str, result: Result) -> Table:
    size, percent = result.row["settings"]["points"], METRICS["accuracy"].format
    grids = by_dropout(result, "accuracy", size), by_dropout(result, "ece", size)
    lines = [
        [f"{rate:g}", *(f"{percent(a)} / {percent(e)}" for a, e in zip(*scores, strict=True))]
        for rate, *scores in zip(result.levels("dropout", "rate"), *grids, strict=True)
    ]
    counts = [f"{n} samples" if n > 1 else "1 sample" for n in result.levels("dropout", "samples")]
    note = f"Accuracy / ECE (%) at {size} points, by the rate of slot dropout in the test."
    return Table(f"{title}: {result.label}", ["Rate", *counts], 1, lines, [note])
