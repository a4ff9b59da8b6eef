"""The interface through which training, storage and reports use a kind of data."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from pyg_setpool.bench.models.pools import resolve_pool
from pyg_setpool.bench.models.wiring import resolve_backbone
from pyg_setpool.bench.results.metrics import Scores
from pyg_setpool.bench.results.tables import Studies
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.manifest import Split
from pyg_setpool.data.source import Source


class Fold(ABC):
    """One split of a problem, on one device. Only the training examples are fitted to."""

    @abstractmethod
    def model(self) -> nn.Module:
        """Returns a new model. Its `state_dict` must hold everything that training changes."""

    @abstractmethod
    def losses(self, model: Any, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yields one epoch's losses. Order and augmentation use `rng`, which no pool affects."""

    @abstractmethod
    def evaluate(self, model: Any) -> dict[str, Scores]:
        """Returns the scores on "test", and on "validation" if the split has any."""

    @abstractmethod
    def predictions(self, model: Any) -> dict[str, list[Any]]:
        """Returns the columns of a table with one line per example."""

    @abstractmethod
    def baseline(self) -> Scores:
        """Returns the test scores of the best prediction that ignores the input."""

    def calibration(self) -> list[float] | None:
        """Returns the test set's `calibration_gaps` from the last call of `evaluate`."""
        return None

    def study(self, model: Any) -> dict[str, Any]:
        """Returns extra measurements as JSON values. It runs once, with the final weights."""
        return {}

    def inputs(self) -> dict[str, Any]:
        """Returns what `predict` needs besides the weights, as plain Python values."""
        return {}


class Problem(Studies, ABC):
    """One dataset under the settings of one row. Each subclass is a kind of data.

    Instances are pickled for worker processes.
    """

    backbones: ClassVar[tuple[str, ...]]
    supported_options: ClassVar[tuple[str, ...]]  # among those that only some kinds take
    defaults: ClassVar[dict[str, Any]] = {}  # where they differ from those of `Settings`
    settings: Settings  # as the user gave them, with detected values filled in

    @cached_property
    def resolved(self) -> Settings:
        """`settings` with the backbone's and the pool's defaults, from which models are built."""
        backbone = resolve_backbone(self.settings.backbone, self.backbone_defaults())
        return replace(self.settings, backbone=backbone, pool=resolve_pool(self.settings.pool))

    def backbone_defaults(self) -> dict[str, Any]:
        return {}

    @classmethod
    def default_backbone(cls, source: Source) -> str:
        return cls.backbones[0]

    @classmethod
    @abstractmethod
    def load(cls, source: Source, grid: list[Settings], device: str) -> Sequence["Problem"]:
        """Reads the data once, and returns a problem for each entry of `grid`."""

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """Returns a fold's "data". A stored fold is reused only if this is equal.

        It has at least "kind", "dataset", "data_hash", "split" and "metric", the reported score.
        """

    @abstractmethod
    def splits(self, seed: int) -> list[Split]: ...

    @abstractmethod
    def fold(self, split: Split, device: str) -> Fold: ...

    @abstractmethod
    def summary(self) -> list[str]:
        """Returns the lines to print: a headline, then details and notes."""

    @abstractmethod
    def cost(self) -> int:
        """Returns an epoch's work in any unit, for the progress bar."""
