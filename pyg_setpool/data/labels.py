"""Chooses the label columns of a manifest, and turns them into a task and its targets."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from pyg_setpool.data import columns
from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.manifest import Manifest, select_names
from pyg_setpool.data.readers.cells import (
    FLOAT32_MAX,
    THOUSANDS,
    class_key,
    to_categories,
    to_numbers,
)
from pyg_setpool.data.source import Source

TASKS = ("classification", "binary", "regression")
_FEW_CLASSES = 20
_AS_CLASSES = "If each value names a class, pass --task classification."


@dataclass(frozen=True)
class Labels:
    """What `y` holds. For classification it is int64 `[examples]`, with indices into `classes`.
    For the other tasks it is float32 `[examples, num_outputs]`, with NaN for a missing label."""

    task: str
    num_outputs: int
    classes: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()  # the names of the columns of `y`, if the user gave any
    booleans: tuple[str, ...] = ()  # how classes 0 and 1 were written, if as false and true

    def placeholder(self, count: int) -> np.ndarray:
        """Returns a `y` of zeros, for data without labels."""
        if self.task == "classification":
            return np.zeros(count, np.int64)
        return np.zeros((count, self.num_outputs), np.float32)


def choose_targets(manifest: Manifest, source: Source) -> None:
    """Sets `manifest.targets`, unless the layout has given labels and `--target` is absent."""
    table = manifest.columns
    if source.target:
        chosen = select_names(list(table), source.target, manifest.name, "--target")
    elif not label_columns(manifest).columns.empty:
        return
    else:
        chosen = _detect_targets(table, manifest.name)
    manifest.targets = tuple(chosen)
    source.notify(f"{manifest.name}: labels from {quote_all(chosen)}.")


def _detect_targets(table: pd.DataFrame, dataset: str) -> list[str]:
    roles = {name: columns.role(name, table[name]) for name in table}
    exact = [name for name in table if roles[name] == "label"]
    prefixed = [name for name in table if roles[name] == "label_prefix"]
    if prefixed and not exact:
        return prefixed
    others = [name for name in table if roles[name] in ("person", "other")]
    candidates = exact or [n for n in others if not columns.is_free_text(n, table[n])] or others
    if len(candidates) != 1:
        found = f"could be any of {quote_all(candidates)}" if candidates else "is missing"
        raise DataError(f"{dataset}: the label {found}. Name its column with --target.")
    return candidates


def label_columns(manifest: Manifest) -> pd.DataFrame:
    """Returns the labels as written, with one column per output."""
    if not manifest.targets:
        return manifest.table.filter(regex="^label")
    parts = []
    for name, column in manifest.columns[list(manifest.targets)].items():
        if column.dtype == object and any(isinstance(cell, tuple) for cell in column):
            rows = [cell if isinstance(cell, tuple) else (cell,) for cell in column]
            for row, cells in enumerate(rows):
                if not cells or len(cells) != len(rows[0]):
                    counts = f"{len(cells)} value(s), and the first example has {len(rows[0])}"
                    raise manifest.error(row, f"{quote(name)} has {counts}. Give all the same.")
            column = pd.DataFrame(rows, dtype=object)
        parts.append(column)
    return pd.concat(parts, axis=1, ignore_index=True)


def read_labels(manifest: Manifest, task: str | None) -> tuple[Labels, np.ndarray]:
    """Returns the task, which is detected if None, and `y`."""
    if task not in (None, *TASKS):
        raise DataError(f"Unknown task {task!r}. Use {', '.join(TASKS)}.")
    task, cells = task or manifest.task, label_columns(manifest)
    targets = manifest.targets if len(manifest.targets) == cells.shape[1] else ()
    first = cells.iloc[:, 0]
    if isinstance(first.dtype, pd.CategoricalDtype):  # class folders, or a format's class numbers
        if task in (None, "classification"):
            classes = tuple(first.cat.categories)
            y = first.cat.codes.to_numpy(np.int64)
            return Labels("classification", len(classes), classes), y
        cells = cells.astype(str)

    reader = _LabelReader(manifest, cells, task)
    detected = reader.detect_task()
    reader.check_complete(detected)
    if detected != "classification":
        return Labels(detected, cells.shape[1], (), targets), reader.values.astype(np.float32)
    if cells.shape[1] != 1:
        raise manifest.error(0, f"expected one class, found {cells.shape[1]} labels. Keep one.")
    categories = to_categories(first, manifest.decimal_comma)
    classes, y = tuple(categories.categories), categories.codes.astype(np.int64)
    if task is None:
        _check_classes(manifest, classes, y)
    written = tuple(str(first.iloc[np.argmax(y == code)]) for code in range(len(classes))[:3])
    booleans = written if [text.lower() for text in written] == ["false", "true"] else ()
    return Labels(detected, len(classes), classes, targets, booleans), y


class _LabelReader:
    """The labels as numbers, `[examples, columns]`, and the checks on them."""

    def __init__(self, manifest: Manifest, cells: pd.DataFrame, task: str | None) -> None:
        self.manifest, self.cells, self.task = manifest, cells, task
        self.has_unit = False
        parsed = [self._parse(column) for _, column in cells.items()]
        self.values, self.text = (np.stack(arrays, 1) for arrays in zip(*parsed, strict=True))
        self.missing = np.isnan(self.values) & ~self.text
        if task == "classification" and self.text.any():  # among text, NA and Inf are words
            self.text |= ~np.isfinite(self.values) & (cells.notna() & (cells != "")).to_numpy()
            self.missing &= ~self.text

    def detect_task(self) -> str:
        numeric, single = ~self.text & ~self.missing, self.cells.shape[1] == 1
        if self.task != "classification" and (numeric.any() or self.task or not single):
            self._refuse(
                self.text,
                "is text where the labels are numbers. Correct it, or delete the line if it is a "
                f"header. {_AS_CLASSES}",
            )
        infinite = numeric & (np.abs(self.values) > FLOAT32_MAX)
        self._refuse(infinite, "is not a finite 32-bit number. Replace it.")

        task, fractional = self.task, numeric & (self.values != np.floor(self.values))
        if task is None and fractional.sum() > 0.1 * numeric.sum():
            task = "regression"
        elif task is None:
            remedy = "Correct it, or pass --task regression."
            self._refuse(fractional, f"is a fraction among whole numbers. {remedy}")
            if self.has_unit and len(np.unique(self.values)) > 2:
                self._refuse(
                    numeric, f"is a number with a unit. Pass --task regression. {_AS_CLASSES}"
                )
            task = "classification" if single else "binary"
        if task == "binary":
            other = numeric & ~np.isin(self.values, [0, 1])
            self._refuse(other, "is not 0, 1 or empty. Correct it, or pass --task regression.")
        return task

    def check_complete(self, task: str) -> None:
        """Binary tasks may lack any label, and the others must have one per row and column."""
        missing = self.missing
        if missing.all():
            raise self.manifest.error(0, "no example has a label. Fill them in.")
        if task == "binary" or not (missing.all(axis=1).any() or missing.all(axis=0).any()):
            return
        row, column = np.argwhere(missing)[0]
        written, remedy = self.cells.iat[row, column], "Fill it in"
        if self.text.any() and isinstance(written, str) and written:
            remedy = f"{quote(written)} was read as a missing label. Fill it in, or pass --task "
            remedy += "classification if it is a class"
        elif not self.text.any() and np.isin(self.values[~missing], [0, 1]).all():
            remedy += ", or pass --task binary"
        raise self.manifest.error(row, f"the label is missing. {remedy}.")

    def _parse(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        values, text = to_numbers(column, self.manifest.decimal_comma)
        if text.any() and self.task != "classification":
            values, text = to_numbers(self._without_unit(column), self.manifest.decimal_comma)
            for row in np.flatnonzero(text):
                if THOUSANDS.fullmatch(str(column.iloc[row]).split()[0]):
                    cause = (
                        "has a comma that could mark decimals or thousands. Write plain numbers."
                    )
                    self._raise_at(column, row, f"{cause} {_AS_CLASSES}")
        return values, text

    def _without_unit(self, column: pd.Series) -> pd.Series:
        """Strips the unit from quantities such as 12.5 nM. Refuses bounds and mixed units."""
        written = column[~columns.is_missing(column)].astype(str)
        parts = written.str.extract(f"^{columns.QUANTITY.pattern}$").dropna(subset="number")
        censored = parts.index[parts["bound"].notna()]
        if 2 * len(parts) <= len(written) or len(censored) == len(parts):
            return column
        if len(censored):
            self._raise_at(
                column,
                censored[0],
                f"is a censored value, which only gives a bound. There are {len(censored)} such "
                f"values: {quote_all(written[censored].unique())}. Delete their rows, or replace "
                f"them with numbers. {_AS_CLASSES}",
            )
        units = parts["currency"].fillna("") + parts["unit"].fillna("").str.strip()
        units = units.str.normalize("NFKC")  # the micro sign and the Greek letter
        if units.nunique() == 1:
            self.has_unit |= bool(units.iloc[0])
            return column.astype(object).mask(column.index.isin(parts.index), parts["number"])
        fractional = parts["number"].str.contains("[.,]").any()
        spaced = parts["unit"].fillna("").str.startswith(" ").any()
        numbered_names = parts["number"].groupby(units).nunique().max() == 1  # 0 benign, 1 ill
        if fractional or (spaced and not numbered_names):  # unlike stages 1a, 1b and 2a
            self._raise_at(
                column,
                units.index[units != units.iloc[0]][0],
                f"has another unit than {quote(written[units.index[0]])}. Convert the values to "
                f"one unit. {_AS_CLASSES}",
            )
        return column

    def _refuse(self, wrong: np.ndarray, message: str) -> None:
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            self._raise_at(self.cells.iloc[:, column], row, message)

    def _raise_at(self, column: pd.Series, row: Any, message: str) -> NoReturn:
        raise self.manifest.error(row, f"{quote(column.iloc[row])} {message}")


def _check_classes(manifest: Manifest, classes: tuple[str, ...], y: np.ndarray) -> None:
    """Refuses labels that may not be meant as classes."""
    if len(classes) > max(_FEW_CLASSES, len(y) // 10):
        raise manifest.error(
            0,
            f"{len(y)} examples have {len(classes)} distinct labels, which may be classes or "
            "quantities. Pass --task classification or --task regression.",
        )
    seen: dict[str, str] = {}
    for code in np.argsort(-np.bincount(y), kind="stable"):  # report the rarer spelling
        if (other := seen.setdefault(class_key(classes[code]), classes[code])) != classes[code]:
            raise manifest.error(
                int(np.argmax(y == code)),
                f"{quote(classes[code])} differs from {quote(other)} only in case or final "
                "punctuation. Spell them alike, or pass --task classification to keep both.",
            )
