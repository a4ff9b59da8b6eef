"""Sets in memory: a list of arrays, tensors or DataFrames, with labels beside them."""

from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.manifest import Manifest, make_table
from pyg_setpool.data.readers.cells import to_numbers
from pyg_setpool.data.readers.pyg import to_numpy
from pyg_setpool.data.readers.raw import InstanceRows, Instances, NamedArray

_ARRAYS = np.ndarray, torch.Tensor, pd.DataFrame


def holds_sets(dataset: Any) -> bool:
    """Whether `dataset` is one dataset of sets, and not graphs or a list of datasets."""
    if isinstance(dataset, (*_ARRAYS, pd.Series)):
        return True
    items = list(dataset.values()) if isinstance(dataset, dict) else dataset
    if not isinstance(items, list | tuple) or not items:
        return False
    first = items[0]
    while isinstance(first, list | tuple) and first and not isinstance(first[0], _ARRAYS):
        first = first[0]
    return isinstance(first, (*_ARRAYS, Number))


def list_sets(dataset: Any) -> list[Any]:
    """Returns the sets in a list. Those that are nested lists become arrays."""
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
    return sets


def set_arrays(dataset: Any) -> Manifest:
    """A dictionary names its sets. DataFrames are read like one table per bag."""
    sets = list_sets(dataset)
    names = list(dataset) if isinstance(dataset, Mapping) else range(len(sets))
    locations = [f"Set {name}" for name in names]
    sources: list[Any] = list(map(NamedArray, locations, sets))
    if all(isinstance(one, pd.DataFrame) and one.columns.inferred_type == "string" for one in sets):
        sources = list(map(_as_instances, locations, sets))
    manifest = Manifest("sets", "bags", make_table(names, sources, location=locations))
    if isinstance(sources[0], InstanceRows):
        constant = [one.iloc[0][one.nunique(dropna=False) == 1] for one in sets]
        manifest.add_columns(pd.DataFrame(constant).dropna(axis=1))
    return manifest


def add_labels(manifest: Manifest, labels: Any) -> None:
    """Adds one label or row of labels per example. A DataFrame's are the user's columns."""
    if isinstance(labels, Mapping):
        by_name = {str(name): label for name, label in labels.items()}
        labels = [by_name.get(name) for name in manifest.names]
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise DataError("The labels must be a list or an array, with one entry per example.")
    if isinstance(labels, pd.Series | pd.DataFrame):
        index = labels.index.astype(str)
        if set(index) == set(manifest.names) and not manifest.names[0].isdecimal():
            labels = labels.set_axis(index).loc[manifest.names]  # named like the sets
    is_table = isinstance(labels, pd.DataFrame)
    table = labels if is_table else pd.DataFrame([to_numpy(one).tolist() for one in labels])
    if len(table) != len(manifest):
        raise DataError(
            f"There are {len(table)} labels for {len(manifest)} examples. Give one each."
        )
    if is_table:
        manifest.add_columns(table.rename(columns=str).astype(object))
    else:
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
