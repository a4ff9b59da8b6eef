"""Loads the rows of stored runs with the numbers that `bench` printed, and chooses among them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pyg_setpool.bench.errors import BenchError, ChoiceError
from pyg_setpool.bench.results.rows import describe_problems, group_records, summarize
from pyg_setpool.bench.results.store import Record, Row, Store, default_order
from pyg_setpool.bench.results.tables import labels
from pyg_setpool.bench.specs import expand, parse


class StoredFold(NamedTuple):
    """A fold's record, and the run that holds its files."""

    record: Record
    store: Store

    def has(self, file: str) -> bool:
        return self.store.has(self.record, file)

    def load(self, file: str) -> dict[str, Any]:
        """Returns its "weights" or "inputs"."""
        return self.store.load(self.record, file)


def load_folds(stores: list[Store]) -> tuple[list[StoredFold], dict[str, int]]:
    """Returns the folds in and below `stores` in table order, and the row numbers by row name.

    The rows of several stores have no numbers, since `predict` takes only one.
    """
    folds = []
    for store in stores:
        found = [StoredFold(record, run) for run in store.with_nested() for record in run.records()]
        if not found:
            raise BenchError(f"{store.out} holds no folds. Pass the --out of pyg-setpool bench.")
        folds += found
    folds.sort(key=lambda fold: default_order(fold.record))
    if len(stores) > 1:
        return folds, {}
    numbers = stores[0].row_numbers(fold.record["name"] for fold in folds)
    return sorted(folds, key=lambda fold: numbers[fold.record["name"]]), numbers


def choose_row(store: Store, wanted: str | None, notify: Callable[[str], None]) -> list[StoredFold]:
    """Returns the folds with saved weights of the row that `wanted` names by number, name or pool.

    If the row has a model from `--refit`, only that is returned. Without `wanted`, only one row may
    have saved weights.
    """
    folds, numbers = load_folds([store])
    records = [fold.record for fold in folds]
    rows = summarize(records)
    by_record = {id(fold.record): fold for fold in folds}
    saved = {
        name: _saved_models([by_record[id(record)] for record in group.values()])
        for name, group in group_records(records).items()
    }
    matches = rows if wanted is None else _matching(rows, numbers, wanted)
    usable = [row for row in matches if saved[row["name"]]]
    if matches and not usable:
        subject = store.out if wanted is None else f"Row {wanted} of {store.out}"
        raise BenchError(f"{subject} holds no saved weights. {_why_not_saved(matches)}")
    if len(usable) != 1:
        raise ChoiceError(
            f"Which row of {store.out}? Pass its number, or a pool that only it has, as --row.",
            [
                f"  {numbers[row['name']]}: {_describe(row, label, saved[row['name']])}"
                for row, label in zip(rows, labels(rows), strict=True)
            ],
        )
    name, total = usable[0]["name"], len(usable[0]["scores"])
    models = f"Averaging {len(saved[name])} of {total} fold(s)"
    if refit := saved[name][0].record.get("refit"):
        models = f"Using the refitted model (all the data, {refit['epochs']} epoch(s))"
    notify(f"{models} of row {numbers[name]}: {name}")
    return saved[name]


def _saved_models(folds: list[StoredFold]) -> list[StoredFold]:
    """Returns the refitted model of these folds' row, or else those of them that have weights."""
    for store, name in dict.fromkeys((fold.store, fold.record["name"]) for fold in folds):
        if (record := store.refit(name)) and _has_weights(refit := StoredFold(record, store)):
            return [refit]
    return [fold for fold in folds if _has_weights(fold)]


def _has_weights(fold: StoredFold) -> bool:
    return fold.record["status"] == "finished" and fold.has("weights")


def _matching(rows: list[Row], numbers: dict[str, int], wanted: str) -> list[Row]:
    named = [row for row in rows if wanted in (str(numbers[row["name"]]), row["name"])]
    if named or wanted.isdecimal():
        return named
    pools = [str(spec) for spec in expand(wanted)]
    exact = [row for row in rows if [row["pool"]] == pools]
    return exact or [row for row in rows if [parse(row["pool"]).name] == pools]


def _why_not_saved(rows: list[Row]) -> str:
    if any(score is not None for row in rows for score in row["scores"]):
        return "Run the comparison with --out, and --save or --refit."
    return describe_problems(rows)


def _describe(row: Row, label: str, saved: list[StoredFold]) -> str:
    labels = saved[0].load("inputs")["schema"]["labels"] if saved and saved[0].has("inputs") else {}
    targets, split = " ".join(labels.get("targets", ())), row["split"].partition("-")[0]
    text = ", ".join(filter(None, [row["dataset"], targets, label, f"{split} folds"]))
    return text if saved else f"{text} (no saved weights)"
