"""Splits and folds that come with the data: in a manifest's columns, or in a JSON file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyg_setpool.data import columns
from pyg_setpool.data.errors import DataError, quote, quote_all, reading
from pyg_setpool.data.io.files import File, Folder
from pyg_setpool.data.manifest import Manifest, Split, find_name
from pyg_setpool.data.readers.cells import to_categories, to_number, to_numbers
from pyg_setpool.data.source import Source

_JSON_FOLD = '{"test": [...], "model_selection": [{"train": [...], "validation": [...]}]}'
_IGNORE = "To ignore the column, pass --splits none."


def assign_split(manifest: Manifest, source: Source) -> None:
    """Sets the manifest's `split` or `fold` from a column of the user's, if there is one."""
    table = manifest.columns.drop(columns=list(manifest.targets))
    if source.splits is None:
        name = _detect_column(table, manifest.name)
    elif source.splits.exists():
        return  # a file, which `own_folds` reads
    elif source.splits.name.lower() == "none":
        manifest.table = manifest.table.drop(columns="split", errors="ignore")
        manifest.published_split = name = None
    elif (name := find_name(source.splits.name, list(table))) is None:
        raise DataError(f"{source.splits} is neither a file nor a column. Check --splits.")
    if name is None:
        return

    column = table[name]
    if (missing := columns.is_missing(column)).any():
        raise manifest.error(missing.argmax(), f"{quote(name)} is empty. Fill it in. {_IGNORE}")
    if columns.role(name, column) == "split_flag":
        splits = _read_flags(table)
    else:
        splits = column.map({value: columns.split_in_cell(value) for value in column.unique()})
    if splits.notna().all():
        # A column may mark validation examples in the training folder, but not move test examples.
        if (moved := (splits != "test") & (manifest.table.get("split") == "test")).any():
            cause = f"{quote(name)} says {splits[moved].iloc[0]}, but the example is stored under"
            raise manifest.error(moved.argmax(), f"{cause} test. Correct it. {_IGNORE}")
        manifest.table["split"] = splits
    elif splits.notna().any():
        row = splits.isna().argmax()
        cause = f"{quote(column.iloc[row])} in {quote(name)} is not train, val or test."
        raise manifest.error(row, f"{cause} Correct it. {_IGNORE}")
    elif "split" in manifest.table and source.splits is None:
        return  # the folds divide the training part of a dataset that has a test part
    else:
        manifest.table["fold"] = _read_folds(manifest, name, column, source.splits is not None)
        manifest.table = manifest.table.drop(columns="split", errors="ignore")
    manifest.split_column, manifest.published_split = name, None


def _detect_column(table: pd.DataFrame, dataset: str) -> str | None:
    """A split comes before folds, which then divide only its training part."""
    roles = {name: columns.role(name, table[name]) for name in table if table[name].nunique() > 1}
    folds = [name for name in roles if roles[name] == "fold" and _could_be_folds(table[name])]
    splits = [name for name in roles if roles[name] in ("split", "split_flag")]
    if splits and "split" not in roles.values():
        return splits[0]  # flags are read together
    if len(found := splits or folds) > 1:
        raise DataError(
            f"{dataset} has several columns of splits or folds: {quote_all(found)}. "
            "Name one with --splits, or ignore them with --splits none."
        )
    return found[0] if found else None


def _could_be_folds(column: pd.Series) -> bool:
    """A fold change, or a coefficient of variation, has such a name too."""
    return not (to_numbers(column)[0] % 1 > 0).any() and 2 * column.nunique() <= len(column)


def _read_flags(table: pd.DataFrame) -> pd.Series:
    """Reads columns such as `is_train` and `is_test` together."""
    names = [key for key in table if columns.role(key, table[key]) == "split_flag"]
    flags = {columns.split_in_name(key): key for key in names}
    splits = pd.Series("test" if "train" in flags else "train", table.index, dtype=object)
    for split, key in flags.items():
        splits[columns.to_flags(table[key]) == 1] = split
    return splits


def _read_folds(manifest: Manifest, name: str, column: pd.Series, named: bool) -> np.ndarray:
    folds = to_categories(column)
    values = quote_all(folds.categories)
    if columns.role(name) != "fold" and not named and len(folds.categories) <= 3:
        raise DataError(
            f"In {manifest.name}, {values} in {quote(name)} could be folds, or stand for train and "
            f"test. Write those words, or pass --splits {quote(name)} for folds. {_IGNORE}"
        )
    if "-1" in folds.categories:
        raise DataError(
            f"In {manifest.name}, -1 in {quote(name)} could mark a test set, or examples that are "
            f"only trained on. Give them a fold, or add a column of train and test. {_IGNORE}"
        )
    return folds.codes


def own_split(manifest: Manifest) -> Split | None:
    """Returns the dataset's own split. Without a `test` part, `val` is tested on."""
    if "split" not in manifest.table:
        return manifest.published_split
    splits = manifest.table["split"].to_numpy(object)
    is_test = splits == ("test" if (splits == "test").any() else "val")
    is_validation = (splits == "val") & ~is_test
    split = Split(*map(np.flatnonzero, (~is_test & ~is_validation, is_validation, is_test)))
    return split if len(split.train) and len(split.test) else None


def own_folds(manifest: Manifest, source: Source) -> list[Split]:
    """Returns the folds in the file that `--splits` names, or those of a column, or []."""
    if source.splits and source.splits.exists():
        return read_folds(source.splits, manifest.name, len(manifest))
    if "fold" not in manifest.table:
        return []
    folds = manifest.table["fold"].to_numpy()
    return [
        Split(np.flatnonzero(folds != fold), np.arange(0), np.flatnonzero(folds == fold))
        for fold in np.unique(folds)
    ]


def read_folds(path: Path, dataset: str, count: int) -> list[Split]:
    """Reads folds in the format of Errica et al. (ICLR 2020), for a dataset of `count` examples.

    `path` is a JSON file, or a folder that holds `NAME_splits.json`.
    """
    file = _find_file(path, dataset) if path.is_dir() else File.at(path)
    with reading(f"{file} as a JSON list of folds, each {_JSON_FOLD}"):
        entries = json.loads(file.text())
    if not isinstance(entries, list) or not entries:
        raise DataError(f"{file} holds no list of folds. Write each fold as {_JSON_FOLD}.")
    folds = [_read_fold(f"{file}, fold {n}", entry, count) for n, entry in enumerate(entries, 1)]

    tested = np.bincount(np.concatenate([fold.test for fold in folds]), minlength=count)
    if tested.max() > 1:
        raise DataError(
            f"{file}: example {tested.argmax()} is in the test part of {tested.max()} folds. "
            "Test each example in one fold at most."
        )
    used = np.unique(np.concatenate([part for fold in folds for part in fold]))
    if len(used) != count:
        raise DataError(
            f"{file} covers {len(used)} examples, but {dataset} has {count}. "
            "Pass the file that was made for this dataset."
        )
    return folds


def check_split(location: str, split: Split) -> Split:
    """Raises if a part is empty, or an example is listed twice."""
    for name, part in split.parts().items():
        if len(part) == 0:
            raise DataError(f"{location}: the {name} part is empty. Give it some examples.")
    counts = np.bincount(np.concatenate(split))
    if counts[example := counts.argmax()] > 1:
        parts = " and ".join(name for name, part in split.parts().items() if example in part)
        raise DataError(
            f"{location}: example {example} is listed {counts[example]} times, in {parts}. "
            "List it once."
        )
    return split


def _find_file(folder: Path, dataset: str) -> File:
    files = Folder(folder).files
    # Errica et al. name PROTEINS after its variant with more attributes. The graphs are the same.
    for wanted in (f"{dataset}_splits.json", f"{dataset}_full_splits.json"):
        found = [file for file in files if file.path.name.lower() == wanted.lower()]
        if len(found) > 1:
            raise DataError(f"{folder} holds {quote_all(f.path for f in found)}. Pass one of them.")
        if found:
            return found[0]
    raise DataError(f"{folder} holds no {dataset}_splits.json. Pass the file of folds itself.")


def _read_fold(location: str, entry: Any, count: int) -> Split:
    match entry:
        case {"test": [*test], "model_selection": [{"train": [*train], "validation": [*held_out]}]}:
            parts = train, held_out, test
        case _:
            raise DataError(f"{location} has another form. Write it as {_JSON_FOLD}.")
    for name, part in zip(Split._fields, parts, strict=True):
        for n, value in enumerate(part):
            part[n] = number = None if isinstance(value, bool) else to_number(value)
            if number is None or not 0 <= number < count or number % 1:
                raise DataError(
                    f"{location}: {quote(value)} in {name} is not an example. Use the numbers 0 "
                    f"to {count - 1}, or the file that was made for this dataset."
                )
    return check_split(location, Split(*(np.array(part, np.int64) for part in parts)))
