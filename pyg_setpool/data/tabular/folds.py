"""Folds that come with the data, such as those of Errica et al. (ICLR 2020)."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from pyg_setpool.data.dataset import Labelled, Split
from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.io.files import Files, read_file
from pyg_setpool.data.io.text import decode, parse_json
from pyg_setpool.data.tabular.cells import parse

_FORM = '{"test": [...], "model_selection": [{"train": [...], "validation": [...]}]}'


def read_splits(path: str | os.PathLike[str], data: Labelled) -> list[Split]:
    """The folds of a JSON file, checked for range and overlap. No part of a fold is empty.

    `path` is the file, or a folder that holds `NAME_splits.json` for the dataset's name.
    """
    file = Path(os.path.expanduser(path))
    if os.path.isdir(file):
        file = _find(file, data.name)
    if file.suffix.lower() in (".csv", ".tsv"):
        raise DataError(f"{file} is a table, and folds are JSON. Write each fold as {_FORM}.")
    entries = parse_json(str(file), decode(read_file(file)))
    if not isinstance(entries, list) or not entries:
        raise DataError(f"{file} holds no list of folds. Write each fold as {_FORM}.")
    folds = [_fold(f"{file}, fold {n}", entry, data) for n, entry in enumerate(entries, 1)]

    tested = np.bincount(np.concatenate([fold.test for fold in folds]), minlength=len(data))
    if tested.max() > 1:
        raise DataError(
            f"{file}: graph {tested.argmax()} is in the test part of {tested.max()} folds. "
            "Test each graph in one fold at most."
        )
    used = np.unique(np.concatenate([part for fold in folds for part in fold]))
    if len(used) != len(data):
        raise DataError(
            f"{file} covers {len(used)} graphs, but {data.name} has {len(data)}. "
            "Pass the file that was made for this dataset."
        )
    return folds


def check_fold(place: str, fold: Split) -> Split:
    """Raise if a part is empty, or a graph is listed twice."""
    for name, part in zip(Split._fields, fold, strict=True):
        if len(part) == 0:
            raise DataError(f"{place}: the {name} part is empty. Give it some graphs.")
    counts = np.bincount(np.concatenate(fold))
    if counts[graph := counts.argmax()] > 1:
        parts = [name for name, part in zip(Split._fields, fold, strict=True) if graph in part]
        raise DataError(
            f"{place}: graph {graph} is listed {counts[graph]} times, in {' and '.join(parts)}. "
            "List it once."
        )
    return fold


def _find(folder: Path, name: str) -> Path:
    files = Files(folder, (".json",), depth=2)
    # Errica et al. name PROTEINS after its variant with more attributes. The graphs are the same.
    for wanted in (f"{name}_splits.json", f"{name}_full_splits.json"):
        found = sorted(file for file in files.names if file.name.lower() == wanted.lower())
        if len(found) > 1:
            raise DataError(f"{folder} holds {' and '.join(map(str, found))}. Pass one of them.")
        if found:
            return folder / files.names[found[0]]
    raise DataError(f"{folder} holds no {name}_splits.json. Pass the file of folds itself.")


def _fold(place: str, entry: Any, data: Labelled) -> Split:
    try:
        (inner,) = entry["model_selection"]
        parts = inner["train"], inner["validation"], entry["test"]
        if not all(isinstance(part, list) for part in parts):
            raise TypeError
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"{place} has another form. Write it as {_FORM}.") from error
    for name, part in zip(Split._fields, parts, strict=True):
        for n, graph in enumerate(part):
            part[n] = number = "" if isinstance(graph, bool) else parse(graph)
            if isinstance(number, str) or not 0 <= number < len(data) or number % 1:
                raise DataError(
                    f"{place}: {quote(graph)} in {name} is no graph of {data.name}. Use the "
                    f"numbers 0 to {len(data) - 1}, or the file that was made for this dataset."
                )
    return check_fold(place, Split(*(np.array(part, dtype=np.int64) for part in parts)))
