"""Graph datasets as a `Problem`."""

from collections.abc import Callable
from typing import Any

from pyg_setpool.bench.cli.options import Options
from pyg_setpool.bench.kinds.graphs.problem import GraphProblem
from pyg_setpool.bench.kinds.kind import Kind
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.models.backbones import BACKBONES
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.graphs.read import load_dataset
from pyg_setpool.data.tabular.folds import read_splits
from pyg_setpool.data.tabular.groups import read_groups


class GraphKind(Kind):
    name = "graphs"
    backbones = tuple(BACKBONES)
    uses = ("target", "features", "standardize", "splits", "groups")

    def claims(self, source: Any, options: Options) -> bool:
        return True  # it is asked last, and its reader says what is wrong

    def problems(
        self, source: Any, options: Options, grid: list[Settings], say: Callable[[str], None]
    ) -> list[Problem]:
        labels = {"task": options.task, "target": options.targets()}
        graphs = load_dataset(source, options.root, say, **labels)
        given = read_splits(options.splits, graphs) if options.splits else None
        groups = None if options.groups is None else read_groups(options.groups, graphs)
        return [GraphProblem(graphs, settings, given, groups) for settings in grid]
