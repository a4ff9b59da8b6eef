"""Graphs: TU datasets, molecules, graph files and graphs in memory."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.graphs.fold import GraphFold, evaluator
from pyg_setpool.bench.kinds.labelled import USES, Fitted, LabelledProblem, count
from pyg_setpool.bench.models.backbones import BACKBONES
from pyg_setpool.bench.results.protocols import PROTOCOLS
from pyg_setpool.bench.settings import Settings, check_name
from pyg_setpool.data.dataset import Source, Split
from pyg_setpool.data.graphs import BUILT_IN, Graphs, count_graphs, read_graphs
from pyg_setpool.data.graphs.features import KINDS, choose_features, edge_features


class GraphProblem(LabelledProblem):
    kind = "graphs"
    backbones = tuple(BACKBONES)
    uses = (
        *USES,
        "target",
        "attributes",
        "features",
        "edge_features",
        "standardize",
        "splits",
        "groups",
    )
    data: Graphs

    @classmethod
    def claims(cls, source: Source) -> float:
        named = isinstance(source.dataset, str | os.PathLike)
        if not named or (
            str(source.dataset).lower() in BUILT_IN and not count(source, Path.is_file)
        ):
            return math.inf
        return count(source, count_graphs)  # it wins a tie, and its reader says what is wrong

    @classmethod
    def load(cls, source: Source, grid: list[Settings], device: str) -> list["GraphProblem"]:
        if source.features is not None:
            check_name("features", source.features, KINDS)
        graphs = read_graphs(source)
        return [cls(graphs, settings, source) for settings in grid]

    def __init__(self, graphs: Graphs, settings: Settings, source: Source) -> None:
        trained_on = source.like["name"] if source.like else ""
        self.features = choose_features(graphs, settings.features, trained_on)
        self.edges = (
            edge_features(graphs)
            if settings.edge_features and self.features.kind != "atoms"
            else None
        )
        if source.like and (width := source.like["width"]) != self.features.width:
            raise BenchError(
                f"The nodes of {graphs.name} have {self.features.width} features, but the model "
                f"was trained on {width}. Give them the same features."
            )
        if settings.standardize is None:
            settings = replace(settings, standardize=PROTOCOLS[settings.protocol].standardize)
        super().__init__(graphs, replace(settings, features=self.features.kind), source)

    def default_metric(self) -> str:
        name = self.data.ogb_name
        return evaluator(name).eval_metric if name else super().default_metric()

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"num_features": self.features.width}

    def fold(self, split: Split, device: str, fitted: Fitted | None = None) -> GraphFold:
        return GraphFold(self.data, self.features, self.edges, self.resolved, split, device, fitted)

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
