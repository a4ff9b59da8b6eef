"""Batches, the loss and the scores of one split of a graph dataset."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyg_setpool.bench.errors import DivergenceError
from pyg_setpool.bench.graphs.batches import Batcher
from pyg_setpool.bench.graphs.model import Network
from pyg_setpool.bench.problem import Scores, Split
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.tasks import TASKS
from pyg_setpool.data import ogb
from pyg_setpool.data.features import Features
from pyg_setpool.data.graphs import Graphs

evaluator = functools.cache(ogb.evaluator)


class GraphFold:
    def __init__(
        self, graphs: Graphs, features: Features, settings: Settings, split: Split, device: str
    ) -> None:
        self.graphs, self.settings, self.split, self.device = graphs, settings, split, device
        if settings.standardize:
            features = features.standardized(graphs.nodes(split.train))
        self.batcher = Batcher(graphs, features, device)
        self.task = TASKS[graphs.task](graphs.y[split.train], graphs.classes)

    def model(self) -> nn.Module:
        set_size = max(1, round(self.graphs.sizes[self.split.train].mean()))
        model = Network(self.settings, self.batcher.features.width, self.task, set_size)
        return model.to(self.device)

    def losses(self, model: nn.Module, rng: np.random.Generator) -> Iterator[Tensor]:
        ids = rng.permutation(self.split.train)
        for batch in self.batcher.batches(ids, self.settings.batch_size):
            yield self.task.loss(model(batch), batch.y)

    def evaluate(self, model: nn.Module) -> dict[str, Scores]:
        parts = {"validation": self.split.validation, "test": self.split.test}
        return {part: self._score(model, ids) for part, ids in parts.items() if len(ids)}

    def predictions(self, model: nn.Module) -> dict[str, list[Any]]:
        part = np.full(len(self.graphs), "unused", dtype=object)
        for name, ids in self.split.parts().items():
            part[ids] = name
        columns = self.task.columns(*self._outputs(model, np.arange(len(self.graphs))))
        return {"graph": list(self.graphs.names), "part": part.tolist(), **columns}

    def _score(self, model: nn.Module, ids: np.ndarray) -> Scores:
        out, y = self._outputs(model, ids)
        scores = self.task.scores(out, y)
        if self.graphs.ogb_name:
            arrays = {"y_true": y.numpy(), "y_pred": out.numpy()}
            official = evaluator(self.graphs.ogb_name).eval(arrays)
            scores |= {name: float(value) for name, value in official.items()}
        return scores

    def _outputs(self, model: nn.Module, ids: np.ndarray) -> tuple[Tensor, Tensor]:
        batches = self.batcher.batches(ids, self.settings.batch_size)
        out = torch.cat([model(batch) for batch in batches]).cpu().double()
        if not out.isfinite().all():
            raise DivergenceError
        return out, torch.from_numpy(self.graphs.y[ids])
