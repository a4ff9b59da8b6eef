"""Sets in memory: a list of arrays, tensors or DataFrames, with labels beside them."""

from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.layouts.align import align
from pyg_setpool.data.manifest import Manifest, make_table
from pyg_setpool.data.readers.cells import to_numbers
from pyg_setpool.data.readers.pyg import to_numpy
from pyg_setpool.data.readers.raw import InstanceRows, Instances, NamedArray

_ARRAYS = np.ndarray, torch.Tensor, pd.DataFrame


def holds_sets(dataset: Any) -> bool:
    """Whether `dataset` is one dataset of sets, and not graphs or a list of datasets."""
    if isinstance(dataset, (*_ARRAYS, pd.Series)):
        return True
    items = list(dataset.values()) if isinstance(dataset, Mapping) else dataset
    if not isinstance(items, list | tuple) or not items:
        return False
    first = items[0]
    while isinstance(first, list | tuple) and first and not isinstance(first[0], _ARRAYS):
        first = first[0]
    return isinstance(first, (*_ARRAYS, Number))


def list_sets(dataset: Any) -> list[Any]:
    """Returns the sets in a list. Nested lists become arrays, and columns' names text."""
    is_matrix = getattr(dataset, "ndim", 3) == 2 and str(getattr(dataset, "dtype", "")) != "object"
    if is_matrix or isinstance(dataset, str) or not isinstance(dataset, Iterable):
        raise DataError(
            f"Expected a list of sets, each [elements, features], not a {type(dataset).__name__}. "
            "Pass one set as [x], and a table as [rows for _, rows in table.groupby(column)]."
        )
    items = dataset.unbind() if torch.is_tensor(dataset) else dataset
    if not (sets := list(items.values() if isinstance(items, Mapping) else items)):
        raise DataError("Expected at least one set, found none.")
    for n, one in enumerate(sets):
        try:
            sets[n] = one if isinstance(one, _ARRAYS) else np.asarray(one, np.float64)
        except (TypeError, ValueError) as error:
            raise DataError(f"Set {n} is not rows of numbers of one length: {error}") from error
        if np.ma.is_masked(one):
            raise DataError(f"Set {n} has masked values. Fill them in, or remove their rows.")
        if has_header(one) != has_header(sets[0]):
            raise DataError(
                f"Only one of sets 0 and {n} has named columns. Pass all sets as DataFrames with "
                "the same columns, or all as arrays."
            )
        if isinstance(one, pd.DataFrame) and has_header(one):
            header = pd.Index([str(name) for name in one.columns])
            if header.has_duplicates:
                name = quote(header[header.duplicated()][0])
                raise DataError(f"Set {n} has several columns called {name}. Rename them.")
            sets[n] = one.set_axis(header, axis=1)
    return sets


def has_header(one: Any) -> bool:
    """Whether a set is a DataFrame whose columns are not merely numbered."""
    return isinstance(one, pd.DataFrame) and not all(isinstance(c, Number) for c in one.columns)


def set_names(dataset: Any, count: int) -> tuple[list[str], bool]:
    """Returns the sets' names, and whether the user gave them: as keys, or as a Series' index."""
    named = isinstance(dataset, Mapping) or (
        isinstance(dataset, pd.Series) and not dataset.index.equals(pd.RangeIndex(count))
    )
    return list(map(str, dataset.keys() if named else range(count))), named


def set_arrays(dataset: Any) -> Manifest:
    """DataFrames with a header are read like one table per bag."""
    sets = list_sets(dataset)
    names, named = set_names(dataset, len(sets))
    locations = [f"Set {name}" for name in names]
    read: Any = _as_instances if has_header(sets[0]) else NamedArray
    table = make_table(names, map(read, locations, sets), location=locations)
    manifest = Manifest("sets", "bags", table, named=named)
    if has_header(sets[0]):
        constant = [one.iloc[0][one.nunique(dropna=False) == 1] for one in sets]
        manifest.add_columns(pd.DataFrame(constant).dropna(axis=1))
    return manifest


def add_labels(manifest: Manifest, labels: Any) -> None:
    """Adds one label or row of labels per example. A DataFrame's are the user's columns."""
    labels = align(labels, manifest.names, manifest.named, "labels")
    if isinstance(labels, pd.DataFrame):
        manifest.add_columns(labels.rename(columns=str).astype(object))
    else:
        table = pd.DataFrame([to_numpy(one).tolist() for one in labels])
        manifest.table = manifest.table.join(table.add_prefix("label"))
    manifest.targets = ()


def _as_instances(location: str, frame: pd.DataFrame) -> InstanceRows:
    if frame.empty:
        raise DataError(f"{location} has no instances. Remove it, and its label.")
    if all(dtype.kind in "fiub" for dtype in frame.dtypes):
        values = frame.to_numpy(np.float64, na_value=np.nan)
    else:
        values = np.stack([to_numbers(column)[0] for _, column in frame.items()], axis=1)
    rows, ptr = np.arange(len(frame)), np.array([0, len(frame)])
    return InstanceRows(Instances(location, list(frame), values, rows, ptr), 0)
