"""Batches, the loss and the scores of one split of a graph dataset."""

import functools

import numpy as np
from torch import Tensor, nn

from pyg_setpool.bench.kinds.graphs.batches import Batcher
from pyg_setpool.bench.kinds.labelled import LabelledFold
from pyg_setpool.bench.models.network import Network
from pyg_setpool.bench.results.metrics import Scores
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.dataset import Split
from pyg_setpool.data.graphs import ogb
from pyg_setpool.data.graphs.dataset import Graphs
from pyg_setpool.data.graphs.features import Features

evaluator = functools.cache(ogb.evaluator)


class GraphFold(LabelledFold):
    noun = "graph"

    def __init__(
        self, graphs: Graphs, features: Features, settings: Settings, split: Split, device: str
    ) -> None:
        super().__init__(graphs, settings, split, device)
        self.graphs = graphs
        if settings.standardize:
            features = features.standardized(graphs.nodes(split.train))
        self.batcher = Batcher(graphs, features, device)

    def model(self) -> nn.Module:
        set_size = max(1, round(self.graphs.sizes[self.split.train].mean()))
        model = Network(self.settings, self.batcher.features.width, self.task, set_size)
        return model.to(self.device)

    def forward(self, model: nn.Module, ids: np.ndarray, rng: np.random.Generator | None) -> Tensor:
        return model(self.batcher.collate(ids))

    def score(self, out: Tensor, y: Tensor) -> Scores:
        scores = self.task.scores(out, y)
        if self.graphs.ogb_name:
            arrays = {"y_true": y.numpy(), "y_pred": out.numpy()}
            official = evaluator(self.graphs.ogb_name).eval(arrays)
            scores |= {name: float(value) for name, value in official.items()}
        return scores
