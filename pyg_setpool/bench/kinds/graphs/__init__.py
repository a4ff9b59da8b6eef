"""Graphs: TU datasets, OGB's molecules, graph files and graphs in memory."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyg_setpool.bench.kinds.graphs.fold import GraphFold, evaluator
from pyg_setpool.bench.kinds.labelled import LabelledProblem
from pyg_setpool.bench.models.backbones import BACKBONES
from pyg_setpool.bench.results.protocols import PROTOCOLS
from pyg_setpool.bench.settings import Settings, check_name
from pyg_setpool.data.dataset import Source, Split
from pyg_setpool.data.graphs import Graphs, read_graphs
from pyg_setpool.data.graphs.features import KINDS, choose_features


class GraphProblem(LabelledProblem):
    kind = "graphs"
    backbones = tuple(BACKBONES)
    uses = ("target", "features", "standardize", "splits", "groups")
    data: Graphs

    @classmethod
    def claims(cls, source: Source) -> bool:
        return True  # it is asked last, and its reader says what is wrong

    @classmethod
    def load(cls, source: Source, grid: list[Settings], device: str) -> list["GraphProblem"]:
        graphs = read_graphs(source)
        return [cls(graphs, settings, source) for settings in grid]

    def __init__(self, graphs: Graphs, settings: Settings, source: Source) -> None:
        if settings.features is not None:
            check_name("features", settings.features, KINDS)
        self.features = choose_features(graphs, settings.features)
        if settings.standardize is None:
            settings = replace(settings, standardize=PROTOCOLS[settings.protocol].standardize)
        super().__init__(graphs, replace(settings, features=self.features.kind), source)

    def facts(self) -> dict[str, Any]:
        ogb = {"metric": evaluator(self.data.ogb_name).eval_metric} if self.data.ogb_name else {}
        return super().facts() | ogb | {"num_features": self.features.width}

    def fold(self, split: Split, device: str) -> GraphFold:
        return GraphFold(self.data, self.features, self.settings, split, device)

    def cost(self) -> int:
        return int(self.data.ptr[-1]) + 1

    def describe(self) -> tuple[str, str, list[str]]:
        graphs, features = self.data, self.features
        edges = graphs.adjacency.nnz / 2 / len(graphs)
        scaled = self.settings.standardize and features.values.size and features.kind != "atoms"
        notes = [] if edges else ["there are no edges, so each node is encoded alone."]
        if empty := np.count_nonzero(graphs.sizes == 0):
            notes.append(f"{empty} graph(s) have no nodes.")
        return (
            f", {graphs.sizes.mean():.1f} nodes and {edges:.1f} edges on average",
            f"Features: {features.kind}, {features.width} wide, "
            + ("standardized" if scaled else "unscaled"),
            notes,
        )
