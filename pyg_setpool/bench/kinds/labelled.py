"""What all kinds of labelled examples share: folds, the training step, scores and predictions."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from pyg_setpool.bench.errors import BenchError, DivergenceError
from pyg_setpool.bench.kinds.problem import Fold, Problem
from pyg_setpool.bench.kinds.trained import TrainedModel
from pyg_setpool.bench.models.tasks import TASKS
from pyg_setpool.bench.models.wiring import strong_defaults
from pyg_setpool.bench.results.metrics import Scores
from pyg_setpool.bench.results.protocols import PROTOCOLS
from pyg_setpool.bench.results.text import digest
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.datasets.base import Dataset
from pyg_setpool.data.folds import Folds
from pyg_setpool.data.load import load
from pyg_setpool.data.manifest import Split
from pyg_setpool.data.source import Source

COMMON_OPTIONS = ("head", "metric", "target", "splits", "groups", "group_duplicates")


class LabelledProblem(Problem):
    """A dataset under the settings of one row. For `predict`, the data has no labels, and the
    settings are those that were stored."""

    kind: ClassVar[str]  # also the word for its examples
    trained: ClassVar[type[TrainedModel]]  # what `load` returns

    @classmethod
    def load(cls, source: Source, grid: list[Settings], device: str) -> Sequence["Problem"]:
        for settings in grid:
            cls.check(settings)
        data = load(source)
        return cls.for_dataset(data, source, grid, device)

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Raises for a mistake in the settings, before the data is read."""

    @classmethod
    def for_dataset(
        cls, data: Any, source: Source, grid: list[Settings], device: str
    ) -> Sequence["LabelledProblem"]:
        return [cls(data, settings, source) for settings in grid]

    def __init__(self, data: Dataset, settings: Settings, source: Source) -> None:
        self.data, self.settings = data, settings
        if not data.labelled:
            return
        if data.task == "classification" and len(data.classes) < 2:
            raise BenchError(f"{data.name} has only one class. Give it at least two labels.")
        metric = settings.metric or self.default_metric()
        if metric not in (offered := TASKS[data.task].metrics):
            raise BenchError(f"For {data.task}, choose --metric from {', '.join(offered)}.")
        ranked = data.task == "binary" or metric in ("rocauc", "ap")
        validate = PROTOCOLS[settings.protocol].validate
        self.folds = Folds(data, source, settings.folds, validate, ranked)
        self.settings = replace(settings, folds=self.folds.count, metric=metric)

    def backbone_defaults(self) -> dict[str, Any]:
        return strong_defaults(self.settings.batch_size) if self.data.labelled else {}

    def default_metric(self) -> str:
        return TASKS[self.data.task].metrics[0]

    @abstractmethod
    def fold(self, split: Split, device: str) -> "LabelledFold": ...

    @abstractmethod
    def describe(self) -> tuple[str, str, list[str]]:
        """Returns for `summary` the size of an example, how it is prepared, and any notes."""

    def facts(self) -> dict[str, Any]:
        data, folds = self.data, self.folds
        split = folds.method
        if folds.method == "given":
            split += f"-{digest([split_digest(one) for one in folds.given])}"
        elif folds.groups is not None:
            split += f"-{digest(folds.groups.tolist())}"
        return {
            "kind": self.kind,
            "dataset": data.name,
            "data_hash": data.digest(),
            "task": data.task,
            "metric": self.settings.metric,
            "split": split,
            f"num_{self.kind}": len(data),
            "num_outputs": data.num_outputs,
        }

    def splits(self, seed: int) -> list[Split]:
        return self.folds.splits(seed)

    def summary(self) -> list[str]:
        data, (size, prepared, notes) = self.data, self.describe()
        outputs = "classes" if data.classes else f"{data.task} task(s)"
        return [
            f"{data.name}: {len(data)} {self.kind}, {data.num_outputs} {outputs}{size}",
            *([f"Classes: {_count_classes(data)}"] if data.classes else []),
            f"{prepared}. Folds: {self.folds.describe()}",
            *(f"Note: {note}" for note in (*notes, *self.folds.notes)),
        ]


class LabelledFold(Fold):
    noun: ClassVar[str]  # heads the column of names among the predictions

    def __init__(self, data: Dataset, settings: Settings, split: Split, device: str) -> None:
        self.names, self.y, self.schema = data.names, data.y, data.schema
        self.settings, self.split, self.device = settings, split, device
        self.task = TASKS[data.task](data.y[split.train], data.classes, data.schema.labels.targets)
        if data.labelled:
            self.schema = replace(data.schema, statistics=self.fit_statistics())
        self._gaps: np.ndarray | None = None

    def fit_statistics(self) -> dict[str, Any]:
        """Returns what the fold takes from its training part, for `Schema.statistics`."""
        return {}

    @abstractmethod
    def forward(self, model: nn.Module, ids: np.ndarray, rng: np.random.Generator | None) -> Tensor:
        """Returns the outputs for one batch. Only training passes `rng`, for augmentation."""

    @abstractmethod
    def elements(self, model: Any, example: int) -> tuple[Tensor, np.ndarray | None]:
        """Returns the pool's input for one example, and the elements' coordinates, if any."""

    def count_axes(self) -> int:
        """Returns the number of those coordinates."""
        return 0

    def inputs(self) -> dict[str, Any]:
        return {"schema": self.schema.to_dict(), "settings": self.settings.stored()}

    def losses(self, model: nn.Module, rng: np.random.Generator) -> Iterator[Tensor]:
        for ids in self.batches(rng.permutation(self.split.train)):
            y = torch.from_numpy(self.y[ids]).to(self.device)
            yield self.task.loss(self.forward(model, ids, rng), y)

    def evaluate(self, model: nn.Module) -> dict[str, Scores]:
        parts = {"validation": self.split.validation, "test": self.split.test}
        outputs = {part: self.outputs(model, ids) for part, ids in parts.items() if len(ids)}
        self._gaps = self.task.gaps(*outputs["test"]) if "test" in outputs else None
        return {part: self.score(*outputs[part]) for part in outputs}

    def calibration(self) -> list[float] | None:
        return None if self._gaps is None else self._gaps.round(4).tolist()

    def baseline(self) -> Scores:
        train, test = (torch.from_numpy(self.y[ids]) for ids in (self.split.train, self.split.test))
        return self.score(self.task.constant(train).expand(len(test), -1), test)

    def predictions(self, model: nn.Module) -> dict[str, list[Any]]:
        part = np.full(len(self.y), "unused", dtype=object)
        for name, ids in self.split.parts().items():
            part[ids] = name
        columns = self.task.columns(*self.outputs(model, np.arange(len(self.y))))
        return {self.noun: list(self.names), "part": part.tolist(), **columns}

    def score(self, out: Tensor, y: Tensor) -> Scores:
        scores, metric = self.task.scores(out, y), self.settings.metric
        if metric and metric not in scores:
            scores[metric] = self.task.score(metric, out, y)
        return scores

    def outputs(self, model: nn.Module, ids: np.ndarray) -> tuple[Tensor, Tensor]:
        """Returns the outputs and the labels, on the CPU."""
        out = torch.cat([self.forward(model, batch, None) for batch in self.batches(ids)])
        if not out.isfinite().all():
            raise DivergenceError
        return out.cpu().double(), torch.from_numpy(self.y[ids])

    def batches(self, ids: np.ndarray) -> list[np.ndarray]:
        size = self.settings.batch_size
        return [ids[start : start + size] for start in range(0, len(ids), size)]


def split_digest(split: Split) -> str:
    return digest([ids.tolist() for ids in split])


def torch_generator(rng: np.random.Generator) -> torch.Generator:
    return torch.Generator().manual_seed(int(rng.integers(2**63)))


def _count_classes(data: Dataset) -> str:
    counts = np.bincount(data.y, minlength=len(data.classes))
    shown = [f"{name} ({count})" for name, count in zip(data.classes[:20], counts, strict=False)]
    return ", ".join(shown) + (f" and {len(counts) - 20} more" if len(counts) > 20 else "")
