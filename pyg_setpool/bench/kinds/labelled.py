"""What all kinds of labelled examples share: folds, the training step, scores and predictions."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from pyg_setpool.bench.errors import BenchError, DivergenceError
from pyg_setpool.bench.kinds.problem import Fold, Problem
from pyg_setpool.bench.kinds.splits import Folding
from pyg_setpool.bench.models.tasks import TASKS
from pyg_setpool.bench.models.wiring import strong_defaults
from pyg_setpool.bench.results.metrics import Scores
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.dataset import Labelled, Source, Split

Fitted = dict[str, Any]  # what a fold takes from its training data, such as a scaling
USES = ("head", "metric")


def count(source: Source, counter: Callable[[Path], float]) -> float:
    path = source.locate()
    return 0 if path is None else counter(path)


class LabelledProblem(Problem):
    kind: ClassVar[str]  # also the word for its examples

    def __init__(self, data: Labelled, settings: Settings, source: Source) -> None:
        if source.task not in (None, data.task):
            raise BenchError(
                f"The task of {data.name} is {data.task}. Leave out --task {source.task}."
            )
        if data.task == "classification" and len(data.classes) < 2:
            raise BenchError(f"{data.name} has only one class. Give it at least two labels.")
        self.data, self.folding = data, Folding(data, settings, source)
        self.metric = settings.metric or self.default_metric()
        if self.metric not in (offered := TASKS[data.task].metrics):
            raise BenchError(f"For {data.task}, choose --metric from {', '.join(offered)}.")
        self.settings = replace(settings, folds=self.folding.count, metric=self.metric)
        self.trained = source.like is not None  # then the settings are resolved already

    def backbone_defaults(self) -> dict[str, Any]:
        return {} if self.trained else strong_defaults(self.settings.batch_size)

    def default_metric(self) -> str:
        return TASKS[self.data.task].metrics[0]

    @abstractmethod
    def fold(self, split: Split, device: str, fitted: Fitted | None = None) -> "LabelledFold":
        """New data comes with what was `fitted` to the training data."""

    @abstractmethod
    def describe(self) -> tuple[str, str, list[str]]:
        """For `summary`: the size of an example, how it is prepared, and notes."""

    def facts(self) -> dict[str, Any]:
        data = self.data
        return {
            "kind": self.kind,
            "dataset": data.name,
            "data_hash": data.digest(),
            "task": data.task,
            "metric": self.metric,
            "split": self.folding.stored_name(),
            f"num_{self.kind}": len(data),
            "num_outputs": data.num_outputs,
        }

    def splits(self, seed: int) -> list[Split]:
        return self.folding.splits(seed)

    def summary(self) -> list[str]:
        data, (size, prepared, notes) = self.data, self.describe()
        outputs = "classes" if data.classes else f"{data.task} task(s)"
        return [
            f"{data.name}: {len(data)} {self.kind}, {data.num_outputs} {outputs}{size}",
            *([f"Classes: {_classes(data)}"] if data.classes else []),
            f"{prepared}. Folds: {self.folding.describe(self.kind)}",
            *(f"Note: {note}" for note in (*notes, *self.folding.notes(self.kind))),
        ]


class LabelledFold(Fold):
    noun: ClassVar[str]  # heads the column of names among the predictions

    def __init__(self, data: Labelled, settings: Settings, split: Split, device: str) -> None:
        self.names, self.y, self.schema = data.names, data.y, data.schema()
        self.fitted: Fitted = {}
        self._gaps: np.ndarray | None = None
        self.task = TASKS[data.task](data.y[split.train], data.classes, data.targets)
        self.settings, self.split, self.device = settings, split, device

    @abstractmethod
    def forward(self, model: nn.Module, ids: np.ndarray, rng: np.random.Generator | None) -> Tensor:
        """The model's outputs for one batch. Only training passes `rng`, for augmentation."""

    @abstractmethod
    def elements(self, model: Any, example: int) -> tuple[Tensor, np.ndarray | None]:
        """What the pool is given of one example, and the elements' coordinates if they have any."""

    def count_axes(self) -> int:
        """Of those coordinates."""
        return 0

    def inputs(self) -> dict[str, Any]:
        return {"schema": self.schema, "settings": self.settings.stored(), "fitted": self.fitted}

    def losses(self, model: nn.Module, rng: np.random.Generator) -> Iterator[Tensor]:
        for ids in self.batches(rng.permutation(self.split.train)):
            y = torch.from_numpy(self.y[ids]).to(self.device)
            yield self.task.loss(self.forward(model, ids, rng), y)

    def evaluate(self, model: nn.Module) -> dict[str, Scores]:
        parts = {"validation": self.split.validation, "test": self.split.test}
        outputs = {part: self.outputs(model, ids) for part, ids in parts.items() if len(ids)}
        self._gaps = self.task.gaps(*outputs["test"])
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
        """Outputs and labels, on the CPU."""
        out = torch.cat([self.forward(model, batch, None) for batch in self.batches(ids)])
        if not out.isfinite().all():
            raise DivergenceError
        return out.cpu().double(), torch.from_numpy(self.y[ids])

    def batches(self, ids: np.ndarray) -> list[np.ndarray]:
        size = self.settings.batch_size
        return [ids[start : start + size] for start in range(0, len(ids), size)]


def _classes(data: Labelled) -> str:
    counts = np.bincount(data.y, minlength=len(data.classes))
    shown = [f"{name} ({count})" for name, count in zip(data.classes[:20], counts, strict=False)]
    return ", ".join(shown) + f" and {len(counts) - 20} more" * (len(counts) > 20)


def torch_generator(rng: np.random.Generator) -> torch.Generator:
    return torch.Generator().manual_seed(int(rng.integers(2**63)))
