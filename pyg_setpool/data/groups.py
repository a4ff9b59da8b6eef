"""Groups of examples, such as patients or scaffolds, that must stay within one fold."""

import os
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyg_setpool.data import columns
from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.io.files import File
from pyg_setpool.data.layouts.matching import LOCATION, match_rows, order_rows
from pyg_setpool.data.manifest import Manifest, find_name
from pyg_setpool.data.readers.cells import to_numbers
from pyg_setpool.data.readers.table import Table
from pyg_setpool.data.source import Source

_FEW_GROUPS = 5


def assign_groups(manifest: Manifest, source: Source) -> None:
    """Sets the manifest's `group`, numbered from 0 in order of appearance.

    Without `--groups`, a column that names the patient or the group is used, if there is one.
    """
    groups, table = source.groups, manifest.columns
    if groups is None:
        if groups := _detect_column(table.drop(columns=list(manifest.targets)), manifest.name):
            codes = _number(manifest, table[groups], groups)
            manifest.table["group"] = codes
            source.notify(
                f"{manifest.name}: each of the {codes.max() + 1} values of {quote(groups)} stays "
                "in one fold. To turn that off, pass --groups none."
            )
        else:
            _note_repeats(manifest, table.drop(columns=list(manifest.targets)), source)
    elif isinstance(groups, str) and (name := find_name(groups, list(table))):
        manifest.table["group"] = _number(manifest, table[name], name)
    elif not isinstance(groups, str | os.PathLike):
        manifest.table["group"] = _number(manifest, _from_values(groups, manifest))
    elif str(groups).lower() != "none":
        manifest.table["group"] = _number(manifest, _from_file(Path(groups).expanduser(), manifest))


def _detect_column(table: pd.DataFrame, dataset: str) -> str | None:
    names = [name for name in table if not columns.is_missing(table[name]).all()]
    # A `case` of two values marks cases and controls. Outside a manifest, a `group` beside the
    # patients, or with few values, is more likely a trial's arm.
    chosen = [n for n in names if columns.may_be_patient(n) and not _is_case_flag(table[n])]
    for name in filter(columns.is_group, names):
        if "path" in table or (not chosen and table[name].nunique() > _FEW_GROUPS):
            chosen.append(name)
    partitions = {name: pd.factorize(_as_text(table[name], name))[0] for name in chosen}
    # A column that never repeats groups nothing, and so contradicts no other.
    names = [name for name, codes in partitions.items() if codes.max() + 1 < len(codes)]
    for other in names[1:]:
        if not np.array_equal(partitions[other], partitions[names[0]]):
            raise DataError(
                f"In {dataset}, {quote(names[0])} and {quote(other)} group the examples "
                "differently. Pass the one that must stay in one fold as --groups, or none."
            )
    return names[0] if names else None


def _is_case_flag(column: pd.Series) -> bool:
    return str(column.name).lower() == "case" and column.nunique() == 2


def _note_repeats(manifest: Manifest, table: pd.DataFrame, source: Source) -> None:
    """Names the other columns that might be groups."""
    names = [name for name in table if columns.is_identifier(name) or columns.is_any_group(name)]
    if repeated := [name for name in names if 2 < table[name].nunique() < 0.9 * len(table)]:
        source.notify(
            f"{manifest.name}: examples that share a value of {quote_all(repeated)} may be in "
            "different folds. If they are related, pass that column as --groups."
        )


def _as_text(values: pd.Series, column: str) -> pd.Series:
    """007 and 7 are two patients, and c1ccccc1 and C1CCCCC1 two scaffolds. But P7 is p7."""
    texts = values.map(lambda value: " ".join(str(value).split()))
    return texts.str.casefold() if columns.may_be_patient(column) else texts


def _number(manifest: Manifest, values: pd.Series, column: str = "group") -> np.ndarray:
    if (missing := columns.is_missing(values)).any():
        row = int(missing.argmax())
        cause = f"{quote(manifest.names[row])} has no {column}."
        raise manifest.error(row, f"{cause} Fill it in, or pass --groups none.")
    return pd.factorize(_as_text(values, column))[0].astype(np.int64)


def _from_values(groups: Any, manifest: Manifest) -> pd.Series:
    if isinstance(groups, Mapping | Set) or not isinstance(groups, Iterable):
        raise DataError(  # a dict's keys would put each example in a group of its own
            f"The groups are of type {type(groups).__name__}. "
            "Pass a list with one group per example, in the order of the examples."
        )
    values = groups.tolist() if hasattr(groups, "tolist") else list(groups)
    if len(values) != len(manifest):
        raise DataError(
            f"There are {len(values)} groups for the {len(manifest)} examples of {manifest.name}. "
            "Give one per example."
        )
    return pd.Series(values, dtype=object)


def _from_file(path: Path, manifest: Manifest) -> pd.Series:
    """Reads a file with one group per line, or a table of names and groups."""
    if not path.exists():
        names = list(manifest.columns)
        raise DataError(
            f"{path} is neither a file nor a column of {manifest.name}. Pass a file with one group "
            + (f"per line, or one of the columns {quote_all(names)}." if names else "per line.")
        )
    table = Table(File.at(path))
    cells = table.cells()
    if cells.shape[1] > 1:
        rows = match_rows(table, cells, manifest.names, "group")
        rows = order_rows(rows, manifest.names, str(path)).drop(columns=LOCATION)
        names = [name for name in rows if name.lower() == "group"] or list(rows)
        if len(names) != 1:
            raise DataError(
                f"{path}: the group could be any of {quote_all(names)}. Call it 'group'."
            )
        return rows[names[0]]

    values, is_text = cells[0], to_numbers(cells[0])[1]
    first = values.iloc[0]
    is_header = columns.is_any_group(first) and not (values.iloc[1:] == first).any()
    if is_header or (is_text[0] and len(values) > 2 and not is_text[1:].any()):
        values = values.iloc[1:]
    if len(values) != len(manifest):
        raise DataError(
            f"{path} has {len(values)} groups, but {manifest.name} has {len(manifest)} examples. "
            "Give it one line per example, and no header but 'group'."
        )
    return values
