"""The part of a `Fold` that every dataset of labelled examples shares."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyg_setpool.bench.errors import DivergenceError
from pyg_setpool.bench.kinds.problem import Scores, Split
from pyg_setpool.bench.models.tasks import Task
from pyg_setpool.bench.settings import Settings


class LabelledFold:
    """A subclass adds `model`, `forward` and `noun`."""

    noun: str  # heads the column of names among the predictions

    def __init__(
        self,
        names: Sequence[str],
        y: np.ndarray,
        task: Task,
        settings: Settings,
        split: Split,
        device: str,
    ) -> None:
        self.names, self.y, self.task = names, y, task
        self.settings, self.split, self.device = settings, split, device

    def forward(self, model: nn.Module, ids: np.ndarray, rng: np.random.Generator | None) -> Tensor:
        """The model's outputs for one batch. Only training passes `rng`, for augmentation."""
        raise NotImplementedError

    def losses(self, model: nn.Module, rng: np.random.Generator) -> Iterator[Tensor]:
        for ids in self.batches(rng.permutation(self.split.train)):
            y = torch.from_numpy(self.y[ids]).to(self.device)
            yield self.task.loss(self.forward(model, ids, rng), y)

    def evaluate(self, model: nn.Module) -> dict[str, Scores]:
        parts = {"validation": self.split.validation, "test": self.split.test}
        return {
            part: self.score(*self.outputs(model, ids)) for part, ids in parts.items() if len(ids)
        }

    def predictions(self, model: nn.Module) -> dict[str, list[Any]]:
        part = np.full(len(self.y), "unused", dtype=object)
        for name, ids in self.split.parts().items():
            part[ids] = name
        columns = self.task.columns(*self.outputs(model, np.arange(len(self.y))))
        return {self.noun: list(self.names), "part": part.tolist(), **columns}

    def score(self, out: Tensor, y: Tensor) -> Scores:
        return self.task.scores(out, y)

    def outputs(self, model: nn.Module, ids: np.ndarray) -> tuple[Tensor, Tensor]:
        """Outputs and labels, on the CPU."""
        out = torch.cat([self.forward(model, batch, None) for batch in self.batches(ids)])
        if not out.isfinite().all():
            raise DivergenceError
        return out.cpu().double(), torch.from_numpy(self.y[ids])

    def batches(self, ids: np.ndarray) -> list[np.ndarray]:
        size = self.settings.batch_size
        return [ids[start : start + size] for start in range(0, len(ids), size)]
