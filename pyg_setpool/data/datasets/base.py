"""What the datasets and the feature schemas of all kinds of data share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyg_setpool.data.manifest import Manifest, Split
from pyg_setpool.data.readers.cells import FLOAT32_MAX
from pyg_setpool.data.source import Source

if TYPE_CHECKING:
    from pyg_setpool.data.schema import Schema

_SAMPLE = 4096  # rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset(ABC):
    name: str
    names: tuple[str, ...]  # of the examples
    schema: Schema
    y: np.ndarray  # as `Labels` describes it
    split: Split | None = None  # the dataset's own
    folds: list[Split] = field(default_factory=list)  # from `--splits`, or from a column
    split_column: str | None = None  # that `split` or `folds` came from
    groups: np.ndarray | None = None
    labelled: bool = True  # False for new data, whose `y` is a placeholder
    unreadable: tuple[int, ...] = ()  # the examples of new data that get no prediction

    def __len__(self) -> int:
        return len(self.y)

    @property
    def task(self) -> str:
        return self.schema.labels.task

    @property
    def classes(self) -> tuple[str, ...]:
        labels = self.schema.labels
        return labels.classes if self.labelled else labels.booleans or labels.classes

    @property
    def num_outputs(self) -> int:
        return self.schema.labels.num_outputs

    @cached_property
    def contents(self) -> np.ndarray:
        """A number for each example, from 0 in order of appearance. Exact duplicates share one."""
        seen: dict[Hashable, int] = {}
        return np.array([seen.setdefault(key, len(seen)) for key in self.content_keys()])

    @abstractmethod
    def content_keys(self) -> Iterable[Hashable]:
        """Returns a key for each example that only its exact duplicates share."""

    @abstractmethod
    def digest(self) -> str:
        """Returns a hash of the content. Stored folds are found by it, so it must never change."""

    def label_bytes(self) -> bytes:
        """Returns the labels and the split, as the digests of clouds and images include them."""
        labels = self.y.tobytes() if self.classes else self.task.encode() + self.y.tobytes()
        if self.split is None:
            return labels + b"none"
        is_train = np.isin(np.arange(len(self)), self.split.train)
        return labels + is_train.tobytes() + self.split.validation.tobytes()


class FeatureSchema(ABC):
    """Turns the raw examples of one kind into a dataset. It is a dataclass of plain values."""

    @staticmethod
    @abstractmethod
    def read(sources: list[Any], cache: Path) -> Any:
        """Returns the raw examples for the `source` column of a manifest."""

    @classmethod
    @abstractmethod
    def fit(cls, raw: Any, manifest: Manifest, source: Source) -> FeatureSchema:
        """Chooses the features of training data, and tells the user what it chose."""

    @abstractmethod
    def transform(self, raw: Any, source: Source, **fields: Any) -> Dataset:
        """Returns the dataset of training data or new data. `fields` are those of `Dataset`."""


def hash_rows(x: np.ndarray) -> int:
    """Returns a hash of the rows of a float32 matrix that does not depend on their order.

    The hashes of a set's parts add up to that of the set, modulo 2**64.
    """
    bits = (x + np.float32(0)).view(np.uint32)  # adding 0 turns -0 into 0
    return int(pd.util.hash_array(bits @ _odd_weights(x.shape[1])).sum())


@cache
def _odd_weights(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**63, size=count, dtype=np.uint64) * 2 + 1


def large_offsets(values: np.ndarray) -> list[float]:
    """Returns what to subtract from each column before it is rounded to float32, or [].

    Map coordinates and timestamps are so far from 0 that rounding would erase their differences.
    """
    if values.dtype.itemsize < 8 or len(values) == 0:
        return []
    offsets = []
    for column in values[:_SAMPLE].T.astype(np.float64):
        low, middle, high = np.quantile(column, [0.25, 0.5, 0.75], method="lower")
        steps = np.abs(np.diff(column))
        is_far = 100 * (high - low) < abs(middle) < FLOAT32_MAX and steps.any()
        if is_far:
            rounding = np.median(np.abs(column.astype(np.float32) - column))
            is_far = rounding > 1e-3 * np.median(steps[steps > 0])
        offsets.append(float(round(middle)) if is_far else 0.0)
    return offsets if any(offsets) else []
