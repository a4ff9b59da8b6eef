"""Batches, the loss and the scores of one split of a graph dataset."""

import functools
from typing import Any

import numpy as np
from torch import Tensor, nn

from pyg_setpool.bench.kinds.graphs.batches import Batcher
from pyg_setpool.bench.kinds.labelled import LabelledFold
from pyg_setpool.bench.models.network import Network
from pyg_setpool.bench.results.metrics import Scores
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.datasets.graphs import Graphs, gather_ranges
from pyg_setpool.data.io import ogb
from pyg_setpool.data.manifest import Split

evaluator = functools.cache(ogb.evaluator)


class GraphFold(LabelledFold):
    noun = "graph"

    def __init__(self, graphs: Graphs, settings: Settings, split: Split, device: str) -> None:
        self.graphs = graphs
        super().__init__(graphs, settings, split, device)
        nodes, edges, statistics = (
            graphs.node_features,
            graphs.edge_features,
            self.schema.statistics,
        )
        if settings.standardize:
            nodes = nodes.scaled(*statistics["nodes"])
            edges = edges and edges.scaled(*statistics["edges"])
        self.batcher = Batcher(graphs, nodes, device, edges)

    def fit_statistics(self) -> dict[str, Any]:
        graphs, edges = self.graphs, self.graphs.edge_features
        nodes = graphs.nodes(self.split.train)
        return {
            "set_size": max(1, round(graphs.sizes[self.split.train].mean())),
            "nodes": graphs.node_features.scaling(nodes),
            "edges": edges and edges.scaling(gather_ranges(graphs.adjacency.indptr, nodes)[0]),
        }

    def model(self) -> nn.Module:
        nodes, edges, size = (
            self.batcher.nodes,
            self.batcher.edges,
            self.schema.statistics["set_size"],
        )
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
