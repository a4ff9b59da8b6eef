"""Batches, the loss and the scores of one split of a graph dataset."""

import functools

import numpy as np
from torch import Tensor, nn

from pyg_setpool.bench.kinds.graphs.batches import Batcher
from pyg_setpool.bench.kinds.labelled import Fitted, LabelledFold
from pyg_setpool.bench.models.network import Network
from pyg_setpool.bench.results.metrics import Scores
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.dataset import Split
from pyg_setpool.data.graphs.dataset import Graphs, gather_ranges
from pyg_setpool.data.graphs.features import Features
from pyg_setpool.data.graphs.molecules import ogb

evaluator = functools.cache(ogb.evaluator)


class GraphFold(LabelledFold):
    noun = "graph"

    def __init__(
        self,
        graphs: Graphs,
        nodes: Features,
        edges: Features | None,
        settings: Settings,
        split: Split,
        device: str,
        fitted: Fitted | None,
    ) -> None:
        super().__init__(graphs, settings, split, device)
        self.graphs, self.schema["width"] = graphs, nodes.width
        if graphs.atoms is not None:
            self.schema["elements"] = np.unique(graphs.atoms[:, 0]).tolist()
        self.fitted = fitted or self._fit(nodes, edges)
        if settings.standardize:
            nodes = nodes.scaled(*self.fitted["nodes"])
            edges = edges and edges.scaled(*self.fitted["edges"])
        self.batcher = Batcher(graphs, nodes, device, edges)

    def _fit(self, nodes: Features, edges: Features | None) -> Fitted:
        graphs, own = self.graphs, self.graphs.nodes(self.split.train)
        return {
            "set_size": max(1, round(graphs.sizes[self.split.train].mean())),
            "nodes": nodes.scaling(own),
            "edges": edges and edges.scaling(gather_ranges(graphs.adjacency.indptr, own)[0]),
        }

    def model(self) -> nn.Module:
        nodes, edges, size = self.batcher.features, self.batcher.edges, self.fitted["set_size"]
        model = Network(self.settings, nodes.width, self.task, size, edges.width if edges else 0)
        return model.to(self.device)

    def elements(self, model: Network, example: int) -> tuple[Tensor, None]:
        return model.encode(self.batcher.collate(np.array([example]))), None

    def forward(self, model: nn.Module, ids: np.ndarray, rng: np.random.Generator | None) -> Tensor:
        return model(self.batcher.collate(ids))

    def score(self, out: Tensor, y: Tensor) -> Scores:
        scores = super().score(out, y)
        if self.graphs.ogb_name:
            arrays = {"y_true": y.numpy(), "y_pred": out.numpy()}
            official = evaluator(self.graphs.ogb_name).eval(arrays)
            scores |= {name: float(value) for name, value in official.items()}
        return scores
