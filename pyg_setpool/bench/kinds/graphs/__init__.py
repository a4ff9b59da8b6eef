"""Graphs: TU datasets, molecules, graph files and graphs in memory."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyg_setpool.bench.kinds.graphs.fold import GraphFold, evaluator
from pyg_setpool.bench.kinds.graphs.trained import GraphModel
from pyg_setpool.bench.kinds.labelled import COMMON_OPTIONS, LabelledProblem
from pyg_setpool.bench.models.backbones import BACKBONES
from pyg_setpool.bench.models.wiring import NO_BACKBONE
from pyg_setpool.bench.results.protocols import PROTOCOLS
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.datasets.graphs import Graphs
from pyg_setpool.data.manifest import Split
from pyg_setpool.data.source import Source


class GraphProblem(LabelledProblem):
    kind = "graphs"
    trained = GraphModel
    backbones = (*BACKBONES, NO_BACKBONE)
    supported_options = (*COMMON_OPTIONS, "attributes", "features", "edge_features", "standardize")
    data: Graphs

    def __init__(self, graphs: Graphs, settings: Settings, source: Source) -> None:
        if settings.standardize is None:
            settings = replace(settings, standardize=PROTOCOLS[settings.protocol].standardize)
        super().__init__(graphs, replace(settings, features=graphs.features), source)

    def default_metric(self) -> str:
        name = self.data.ogb_name
        return evaluator(name).eval_metric if name else super().default_metric()

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"num_features": self.data.node_features.width}

    def fold(self, split: Split, device: str) -> GraphFold:
        return GraphFold(self.data, self.resolved, split, device)

    def cost(self) -> int:
        return int(self.data.ptr[-1]) + 1

    def describe(self) -> tuple[str, str, list[str]]:
        graphs, nodes = self.data, self.data.node_features
        edges = graphs.adjacency.nnz / 2 / len(graphs)
        scaled = self.settings.standardize and nodes.values.size and nodes.is_real
        notes = [] if edges else ["there are no edges, so each node is encoded alone."]
        if empty := np.count_nonzero(graphs.sizes == 0):
            notes.append(f"{empty} graph(s) have no nodes.")
        if graphs.edge_weights is not None:
            others = "gin and gat with --edge-features. Other models leave it out"
            notes.append(f"edge_weight is used by gcn, and by {others}.")
        return (
            f", {graphs.sizes.mean():.1f} nodes and {edges:.1f} edges on average",
            f"Features: {graphs.features}, {nodes.width} wide, "
            + ("standardized" if scaled else "unscaled"),
            notes,
        )
