"""Writes stored folds as tables and plots."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.results.formats import as_csv, as_latex, as_markdown
from pyg_setpool.bench.results.rows import choose_reference, summarize
from pyg_setpool.bench.results.selection import load_folds
from pyg_setpool.bench.results.store import Row, Store, write_file
from pyg_setpool.bench.results.tables import Kinds, Table, all_tables


class Report(NamedTuple):
    rows: list[Row]
    row_numbers: dict[str, int]
    tables: list[Table]
    folder: Path


def write_report(
    results: Sequence[Any], out: Any, plots: bool, kinds: Kinds, against: str | None = None
) -> Report:
    if not results:
        raise BenchError("Name the results to report, such as the --out of pyg-setpool bench.")
    stores = [Store(Path(os.path.expanduser(path))) for path in results]
    folds, numbers = load_folds(stores)
    records = [fold.record for fold in folds]
    pools = [record["settings"]["pool"] for record in records]
    rows = summarize(records, against and choose_reference(against, pools))
    folder = Path(os.path.expanduser(out)) if out else stores[0].folder / "report"
    tables = all_tables(rows, records, kinds)
    write_file(folder / "results.md", as_markdown(tables))
    write_file(folder / "results.csv", as_csv(rows))
    write_file(folder / "results.tex", as_latex(tables))
    if plots:
        from pyg_setpool.bench.results.plots import draw  # matplotlib is slow to import

        for name, image in draw(rows, records, kinds):
            write_file(folder / name, image)
    return Report(rows, numbers, tables, folder)
