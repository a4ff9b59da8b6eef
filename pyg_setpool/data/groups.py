"""Groups of examples, such as patients or scaffolds, that must stay within one fold."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyg_setpool.data import columns
from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.io.files import File
from pyg_setpool.data.layouts.align import align
from pyg_setpool.data.layouts.matching import LOCATION, Matcher
from pyg_setpool.data.manifest import Manifest, find_name
from pyg_setpool.data.readers.cells import to_numbers
from pyg_setpool.data.readers.table import Table
from pyg_setpool.data.source import Source

_FEW_GROUPS = 5
_PATIENTS = ("patient", "person")
_CANDIDATES = (*columns.GROUPS, "person", "id")


def assign_groups(manifest: Manifest, source: Source) -> None:
    """Sets the manifest's `group`, numbered from 0 in order of appearance.

    Without `--groups`, a column that names the patient or the group is used, if there is one.
    """
    groups, table, name = source.groups, manifest.columns, None
    if groups is None:
        name = _detect_column(table.drop(columns=list(manifest.targets)), manifest.name, source)
        values = table[name] if name else None
    elif isinstance(groups, str) and (name := find_name(groups, list(table))):
        values = table[name]
    elif not isinstance(groups, str | os.PathLike):
        values = _from_values(groups, manifest)
    else:
        values = None if str(groups).lower() == "none" else _from_file(Path(groups), manifest)
    if values is None:
        return
    if (missing := columns.is_missing(values)).any():
        cause = f"{quote(manifest.names[missing.argmax()])} has no {name or 'group'}."
        raise manifest.error(missing.argmax(), f"{cause} Fill it in, or pass --groups none.")
    manifest.table["group"] = _number(values, name or "group")


def _detect_column(table: pd.DataFrame, dataset: str, source: Source) -> str | None:
    """Returns the column of patients or groups, and tells the user what it found."""
    sizes = {name: table[name].nunique() for name in columns.with_role(table, *_CANDIDATES)}
    names = [name for name in sizes if not columns.is_missing(table[name]).all()]
    # A `case` of two values marks cases and controls. Outside a manifest, a `group` beside the
    # patients, or with few values, is more likely a trial's arm.
    chosen = [
        n for n in columns.with_role(names, *_PATIENTS) if n.lower() != "case" or sizes[n] != 2
    ]
    for name in columns.with_role(names, "group"):
        if "path" in table or (not chosen and sizes[name] > _FEW_GROUPS):
            chosen.append(name)
    codes = {name: _number(table[name], name) for name in chosen}
    # A column that never repeats groups nothing, and so contradicts no other.
    chosen = [name for name in chosen if codes[name].max() + 1 < len(table)]
    for other in chosen[1:]:
        if not np.array_equal(codes[other], codes[chosen[0]]):
            raise DataError(
                f"In {dataset}, {quote(chosen[0])} and {quote(other)} group the examples "
                "differently. Pass the one that must stay in one fold as --groups, or none."
            )
    if chosen:
        source.notify(
            f"{dataset}: each of the {codes[chosen[0]].max() + 1} values of {quote(chosen[0])} "
            "stays in one fold. To turn that off, pass --groups none."
        )
    elif repeated := [name for name in names if 2 < sizes[name] < 0.9 * len(table)]:
        source.notify(
            f"{dataset}: examples that share a value of {quote_all(repeated)} may be in "
            "different folds. If they are related, pass that column as --groups."
        )
    return chosen[0] if chosen else None


def _number(values: pd.Series, name: str) -> np.ndarray:
    """007 and 7 are two patients, and c1ccccc1 and C1CCCCC1 two scaffolds. But P7 is p7."""
    texts = values.map(lambda value: " ".join(str(value).split()))
    texts = texts.str.casefold() if columns.role(name) in _PATIENTS else texts
    return pd.factorize(texts)[0].astype(np.int64)


def _from_values(groups: Any, manifest: Manifest) -> pd.Series:
    groups = align(groups, manifest.names, manifest.named, "groups")
    if isinstance(groups, pd.DataFrame):
        if groups.shape[1] != 1:
            raise DataError(f"The group could be any of {quote_all(groups)}. Pass one column.")
        groups = groups.iloc[:, 0]
    return pd.Series(groups.tolist() if hasattr(groups, "tolist") else list(groups), dtype=object)


def _from_file(path: Path, manifest: Manifest) -> pd.Series:
    """Reads a file with one group per line, or a table of names and groups."""
    if not (path := path.expanduser()).exists():
        names = list(manifest.columns)
        raise DataError(
            f"{path} is neither a file nor a column of {manifest.name}. Pass a file with one group "
            + (f"per line, or one of the columns {quote_all(names)}." if names else "per line.")
        )
    table = Table(File.at(path))
    cells = table.cells()
    if cells.shape[1] > 1:
        matcher = Matcher(manifest.names)
        rows = matcher.order(matcher.match(table, cells, "group"), path).drop(columns=LOCATION)
        names = [name for name in rows if name.lower() == "group"] or list(rows)
        if len(names) != 1:
            raise DataError(
                f"{path}: the group could be any of {quote_all(names)}. Call it 'group'."
            )
        return rows[names[0]]

    values, is_text = cells[0], to_numbers(cells[0])[1]
    first = values.iloc[0]
    is_header = columns.role(first) in columns.GROUPS and not (values.iloc[1:] == first).any()
    if is_header or (is_text[0] and len(values) > 2 and not is_text[1:].any()):
        values = values.iloc[1:]
    if len(values) != len(manifest):
        raise DataError(
            f"{path} has {len(values)} groups, but {manifest.name} has {len(manifest)} examples. "
            "Give it one line per example, and no header but 'group'."
        )
    return values
