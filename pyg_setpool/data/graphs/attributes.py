"""Gathers the attributes of nodes or edges. One that the run does not use cannot stop it."""

from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError, quote, quote_all

Categories = list[tuple[Iterable[Any], np.ndarray]]  # for each column: values, each row's place
_EDGE_FIELDS = "edge_attributes", "edge_labels"
_NONE = np.empty(0, np.int64)


class Attributes:
    """Real "attributes" and categorical "labels", of the `part` "node" or "edge"."""

    def __init__(self, source: Source, name: str, part: str) -> None:
        self.source, self.name, self.part = source, name, part
        self.like: dict[str, Any] | None = source.like and source.like.get(part)
        self._arrays: dict[str, dict[str, np.ndarray]] = {"attributes": {}, "labels": {}}
        self._schema: dict[str, dict[str, Any]] = {"attributes": {}, "labels": {}}
        self._faults: dict[str, tuple[str, DataError]] = {}

    def add(self, kind: str, key: str, read: Callable[[], Any]) -> None:
        """`read` gives attributes as an array [rows, columns], and labels as `Categories`."""
        if self.like and (key not in self.like[kind] or kind not in self._used()):
            return
        try:
            found = read()
            if kind == "labels":
                found = [(list(map(str, values)), codes) for values, codes in found]
            if self.like:
                found = self._as_trained(kind, key, found, self.like[kind][key])
        except DataError as error:
            self._faults[key] = kind, error
            return
        if kind == "labels":
            self._schema[kind][key] = [values for values, _ in found]
            self._arrays[kind][key] = np.stack([codes for _, codes in found], axis=1)
        else:
            self._schema[kind][key], self._arrays[kind][key] = found.shape[1], found

    def add_empty(self) -> None:
        """New data without any node, or without any edge, has all that training had."""
        for kind, known in (self.like or {}).items():
            for key, own in known.items():
                real = kind == "attributes"
                empty = np.empty((0, own), np.float32) if real else [((), _NONE)] * len(own)
                self.add(kind, key, partial(copy, empty))

    def fields(self, rows: Any = slice(None), ignored: Iterable[str] = ()) -> dict[str, Any]:
        """Those of `Graphs`, of these `rows`. Raises for a fault in what the run uses."""
        used, place = self._used(), f"{self.name}, on the {self.part}s"
        for kind, error in self._faults.values():
            if kind in used:
                intact = self._arrays.keys() - {kind for kind, _ in self._faults.values()}
                kinds = " or ".join([*sorted(k for k in intact if self._arrays[k]), "degree"])
                remedy = f" Or go without it: see --attributes and --features {kinds}."
                raise DataError(f"{error}{'' if self.like else remedy}") from error
        for kind, known in (self.like or {}).items():
            if kind in used and (lacking := [k for k in known if k not in self._arrays[kind]]):
                raise DataError(
                    f"{place}: the model was trained with {quote_all(lacking)}, which this data "
                    "lacks. Give it the same features."
                )
        groups = self._arrays | {"left out": [*ignored, *self._faults]}
        told = [f"{kind} {quote_all(keys)}" for kind, keys in groups.items() if keys]
        if told and any(key not in self._arrays for keys in groups.values() for key in keys):
            self.source.notify(f"{place}: {'; '.join(told)}")
        for _, error in self._faults.values():
            self.source.notify(f"This run does not use what is at fault here. {error}")
        names = ("attributes", "node_labels") if self.part == "node" else _EDGE_FIELDS
        arrays = (
            np.hstack([*own.values()])[rows] if own else None for own in self._arrays.values()
        )
        fields = dict(zip(names, arrays, strict=True)) | {"reading": {self.part: self._schema}}
        return fields | ({"prefers_both": len(used) == 2} if self.part == "node" else {})

    def _used(self) -> tuple[str, ...]:
        features = self.source.features
        if self.part == "edge" or features == "both" or (self.source.attributes and not features):
            return "attributes", "labels"
        real = self._arrays["attributes"] or any(
            k == "attributes" for k, _ in self._faults.values()
        )
        return (features or ("attributes" if real else "labels"),)

    def _as_trained(self, kind: str, key: str, found: Any, known: Any) -> Any:
        widths = (len(found), len(known)) if kind == "labels" else (found.shape[1], known)
        what = f"{self.name}: the {self.part}s"
        if widths[0] != widths[1]:
            raise DataError(
                f"{what} have {widths[0]} value(s) in {quote(key)}, but the model was trained on "
                f"{widths[1]}. Give them the same features."
            )
        if kind == "attributes":
            return found
        recoded = []
        for (values, codes), trained in zip(found, known, strict=True):
            places = {value: place for place, value in enumerate(trained)}
            if unseen := [value for value in values if value not in places]:
                raise DataError(
                    f"{what} have {quote_all(unseen)} in {quote(key)}, which training never saw. "
                    f"It knows {quote_all(trained)}. Leave those graphs out, or train with them."
                )
            recoded.append((trained, np.array([places[v] for v in values], np.int64)[codes]))
        return recoded


def distinct(array: np.ndarray) -> Categories:
    return [np.unique(column, return_inverse=True) for column in array.T]


def joined(*parts: dict[str, Any]) -> dict[str, Any]:
    """The fields of nodes and of edges together."""
    reading = {key: value for part in parts for key, value in part["reading"].items()}
    return {key: value for part in parts for key, value in part.items()} | {"reading": reading}


def refuse_attributes(source: Source, what: str) -> None:
    if source.attributes:
        raise DataError(f"{what} have no names for --attributes. Choose them with --features.")
