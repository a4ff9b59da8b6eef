"""Tables of scores by stream, set size and slot dropout, and of the variance over partitions."""

from collections.abc import Iterator

import numpy as np

from pyg_setpool.bench.results.metrics import METRICS
from pyg_setpool.bench.results.studies import Result
from pyg_setpool.bench.results.tables import Table, baseline_line, spread

TRUTHS = {"generated": "the true mixtures", "classes": "one Gaussian per class"}
Cells = dict[str, np.ndarray]  # by column, one value per seed


def study_tables(title: str, results: list[Result]) -> Iterator[Table]:
    rows = [result.row for result in results]
    metric, truth = rows[0]["metric"], TRUTHS[rows[0]["split"]]

    def collect(section: str, score: str | None) -> list[tuple[str, Cells]]:
        return [(r.label, r.by_key(section, score)) for r in results if r.section(section)]

    for score in (metric, "ari"):
        lines = [(result.label, _by_stream(result, score)) for result in results]
        table = _table(f"{title}: {METRICS[score].heading} by stream", score, lines, [*lines[0][1]])
        for name, value in baseline_line(rows, ["Pool", METRICS[score].heading], "Pool"):
            table.lines.append([name, *(value if h == "Whole" else "" for h in table.headings[1:])])
        note = f"Truth is {truth}. A pool that cannot stream gives the mean of its pooled chunks."
        yield table._replace(notes=[note])

    heading = f"{title}: {METRICS[metric].heading} by"
    if any(row["settings"].get("test_points") for row in rows):
        truths: dict[str, Cells] = {}
        for result in results:  # the truth depends only on the seeds
            truths.setdefault(str(result.row["seeds"]), {}).update(result.by_key("truth", metric))
        lines = collect("sizes", metric) + [(truth, cells) for cells in truths.values()]
        yield _table(f"{heading} test set size", metric, lines)
    if lines := collect("dropout", metric):
        yield _table(f"{heading} slot dropout in the test", metric, lines)
    if lines := collect("variance", None):
        heading = f"{title}: variance of the pooled vector over partitions, by chunk size"
        yield _table(heading, None, lines)


def _by_stream(result: Result, score: str) -> Cells:
    size = str(result.row["settings"]["points"])
    truth, whole = (result.by_key(section, score)[size] for section in ("truth", "sizes"))
    return {"truth": truth, "whole": whole} | result.by_key("streams", score)


def _table(
    title: str, score: str | None, lines: list[tuple[str, Cells]], columns: list[str] | None = None
) -> Table:
    """By default the columns are numbers, in order. Without `score`, the cells are variances."""

    def cell(values: np.ndarray) -> str:
        return spread(score, values) if score else f"{values.mean():.1e}"

    columns = columns or sorted({key for _, cells in lines for key in cells}, key=float)
    text = [[name, *(cell(c[key]) if key in c else "" for key in columns)] for name, c in lines]
    return Table(title, ["Pool", *map(str.capitalize, columns)], 1, text, [])
