"""All that training, storage and reports know of a kind of data."""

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
    """One split of a problem, on one device. Whatever is fitted to data is fitted to `train`."""

    @abstractmethod
    def model(self) -> nn.Module:
        """With fresh weights. Its `state_dict` holds all that training changes."""

    @abstractmethod
    def losses(self, model: Any, rng: np.random.Generator) -> Iterator[Tensor]:
        """One epoch, batch by batch. Order and augmentation draw on `rng`, as no pool does."""

    @abstractmethod
    def evaluate(self, model: Any) -> dict[str, Scores]:
        """Scores on "test", and on "validation" if the split has any."""

    @abstractmethod
    def predictions(self, model: Any) -> dict[str, list[Any]]:
        """The columns of a table with one line for each example."""

    @abstractmethod
    def baseline(self) -> Scores:
        """The test scores of the best prediction that ignores the input."""

    def calibration(self) -> list[float] | None:
        """`calibration_gaps` on the test part, as of the last `evaluate`."""
        return None

    def study(self, model: Any) -> dict[str, Any]:
        """What is too slow to measure each epoch, as plain JSON. Runs once, on the kept weights."""
        return {}

    def inputs(self) -> dict[str, Any]:
        """What `predict` needs beside the weights, in plain Python values. Empty, if it cannot."""
        return {}


class Problem(Studies, ABC):
    """The class is a kind of data. An instance is one dataset under the settings of one row, and
    is pickled for worker processes."""

    backbones: ClassVar[tuple[str, ...]]
    uses: ClassVar[tuple[str, ...]]  # the options that it takes, of those that not every kind does
    defaults: ClassVar[dict[str, Any]] = {}  # where they differ from those of `Settings`
    settings: Settings  # as the user named them, with what the data decides filled in

    @cached_property
    def resolved(self) -> Settings:
        """What models are built from: `settings`, with the backbone's and the pool's defaults."""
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
        """Reads the data once, for all of `grid`. It raises for a `--task` that it lacks."""

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """Stored with each fold. Folds are reused only while these and the settings are equal.

        It has at least "kind", "dataset", "data_hash", "split" and "metric", the reported score.
        """

    @abstractmethod
    def splits(self, seed: int) -> list[Split]: ...

    @abstractmethod
    def fold(self, split: Split, device: str) -> Fold: ...

    @abstractmethod
    def summary(self) -> list[str]:
        """A headline, then details and notes, for a person."""

    @abstractmethod
    def cost(self) -> int:
        """An epoch's work in any unit, for the progress bar."""
