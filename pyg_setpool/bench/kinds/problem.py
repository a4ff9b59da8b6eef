"""All that training, storage and reports know of a kind of data. Each kind implements it."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from torch import Tensor, nn

from pyg_setpool.bench.settings import Settings

Scores = dict[str, float]  # by the names of `metrics.METRICS`


@dataclass(frozen=True, eq=False)
class Split:
    train: np.ndarray
    validation: np.ndarray  # empty under a protocol that does not validate
    test: np.ndarray

    def parts(self) -> dict[str, np.ndarray]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    def digest(self) -> str:
        return digest([ids.tolist() for ids in self.parts().values()])


class Fold(Protocol):
    """One split of a problem, on one device. Whatever is fitted to data is fitted to `train`."""

    def model(self) -> nn.Module:
        """With fresh weights. Its `state_dict` holds all that training changes."""

    def losses(self, model: nn.Module, rng: np.random.Generator) -> Iterator[Tensor]:
        """One epoch, batch by batch. Order and augmentation draw on `rng`, as no pool does."""

    def evaluate(self, model: nn.Module) -> dict[str, Scores]:
        """Scores on "test", on "validation" if the split has any, and under any other names."""

    def predictions(self, model: nn.Module) -> dict[str, list[Any]]:
        """The columns of a table with one line for each example."""


@runtime_checkable
class Studied(Protocol):
    """A fold that has more to measure than is worth an epoch's time."""

    def study(self, model: nn.Module) -> dict[str, Any]:
        """Runs once, on the kept weights. The record holds it as "study", so it is plain JSON."""


class Problem(Protocol):
    """A dataset with the settings of one row. It is pickled for worker processes."""

    @property
    def settings(self) -> Settings:
        """With no choice left open."""

    @property
    def facts(self) -> dict[str, Any]:
        """Stored with each fold. Folds are reused only while these and the settings are equal.

        It has at least "dataset", "data_hash", "split" and "metric", the score that is reported,
        and "kind" unless that is graphs.
        """

    def splits(self, seed: int) -> list[Split]: ...

    def fold(self, split: Split, device: str) -> Fold: ...

    def summary(self) -> list[str]:
        """A headline, then details and notes, for a person."""

    def cost(self) -> int:
        """An epoch's work in any unit, for the progress bar."""


def digest(content: Any) -> str:
    """A short hash of lists, dicts, numbers and text."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]
