"""Puts labels or groups from Python objects in the order of the examples."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
import pandas as pd

from pyg_setpool.data import columns
from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.layouts.matching import NAME_COLUMN


def align(values: Any, names: list[str], named: bool, what: str) -> Any:
    """Returns `values` with one entry per example, matched by name where both sides have names.

    Args:
        values: A sequence, a dictionary, a Series or a DataFrame.
        names: Those of the examples.
        named: Whether the user chose `names`, even if they look like row numbers.
        what: "labels" or "groups".
    """
    if isinstance(values, str | Set) or not isinstance(values, Iterable):
        raise DataError(
            f"The {what} are of type {type(values).__name__}. Pass a list with one per example."
        )
    if np.ma.is_masked(values):
        raise DataError(f"Some {what} are masked. Fill them in, or remove their examples.")
    if isinstance(values, Mapping):
        entries = list(values.values())
        return [entries[row] for row in _rows(values, names, what)]
    if isinstance(values, pd.Series | pd.DataFrame) and (named or not names[0].isdecimal()):
        values = _align_table(values, names, what)
    values = values if hasattr(values, "__len__") else list(values)
    if len(values) != len(names):
        raise DataError(
            f"There are {len(values)} {what} for {len(names)} examples. Give one per example."
        )
    return values


def _align_table(table: Any, names: list[str], what: str) -> Any:
    """The names are in the index or the column that has most of them."""
    options = [table]
    if table.ndim == 2 and table.shape[1] > 1:
        keys = [key for key, column in table.items() if _may_name(str(key), column)]
        options = [*map(table.set_index, keys), table]
    counts = [len(set(map(str, one.index)) & set(names)) for one in options]
    # Row numbers on one side, as scikit-learn's splitters leave them, contradict no names.
    kind = table.index.dtype.kind
    if not any(counts) and (kind in "iu" or (kind == "O" and names[0].isdecimal())):
        return table
    table = options[np.argmax(counts)] if any(counts) else table
    return table.iloc[_rows(table.index, names, what)]


def _may_name(title: str, column: pd.Series) -> bool:
    role = columns.role(title)
    is_text = column.dtype.kind == "O" and role not in columns.LABELS
    return is_text or role in ("id", "patient") or bool(NAME_COLUMN.fullmatch(title))


def _rows(keys: Iterable[Any], names: list[str], what: str) -> np.ndarray:
    index = pd.Index([str(key) for key in keys])
    if index.tolist() == names:  # in which a name may repeat
        return np.arange(len(names))
    remedy = "Name them like the examples, or pass a list in the order of the examples."
    if (lacking := ~pd.Index(names).isin(index)).any():
        raise DataError(f"The {what} have no entry for {quote(names[lacking.argmax()])}. {remedy}")
    if index.has_duplicates:
        raise DataError(f"The {what} name {quote(index[index.duplicated()][0])} twice. {remedy}")
    return index.get_indexer(names)
