"""Stored folds as tables and plots."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.results.formats import as_csv, as_latex, as_markdown
from pyg_setpool.bench.results.rows import DEFAULT_REFERENCE, choose_reference, summarize
from pyg_setpool.bench.results.store import Record, Row, Store, write_file
from pyg_setpool.bench.results.tables import Kinds, Table, all_tables
from pyg_setpool.data.io.extras import require


def write_report(
    results: Sequence[Any], out: Any, plots: bool, kinds: Kinds, against: str | None = None
) -> tuple[list[Row], list[Table]]:
    stores = [Store(Path(os.path.expanduser(path))) for path in results]
    records = [record for store in stores for record in _records(store)]
    if not records:
        raise BenchError("Name the results to report, such as the --out of pyg-setpool bench.")
    records.sort(key=_order)
    pools = [record["settings"]["pool"] for record in records]
    rows = summarize(records, against and choose_reference(against, pools))
    folder = Path(os.path.expanduser(out)) if out else default_folder(stores[0].out)
    tables = all_tables(rows, records, kinds)
    write_file(folder / "results.md", as_markdown(tables))
    write_file(folder / "results.csv", as_csv(rows))
    write_file(folder / "results.tex", as_latex(tables))
    if plots:
        require("matplotlib", "bench", f"The tables are in {folder}, but plotting")
        from pyg_setpool.bench.results.plots import draw

        for name, image in draw(rows, records, kinds):
            write_file(folder / name, image)
    return rows, tables


def default_folder(results: Path) -> Path:
    return Store(results).folder / "report"


def _records(store: Store) -> list[Record]:
    if not (records := store.records()):
        raise BenchError(f"{store.out} holds no folds. Pass the --out of pyg-setpool bench.")
    return records


def _order(record: Record) -> list[object]:
    """Mean pooling first, and `slices=16` before `slices=128`. Of two copies of a fold, the
    finished one comes last, and so counts."""
    settings = record["settings"]
    pool = [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", settings["pool"])]
    others = str([value for key, value in settings.items() if not key.startswith("pool")])
    first = [record["data"]["dataset"], others, settings["pool"] != DEFAULT_REFERENCE, pool]
    return [*first, record["status"] == "finished"]
