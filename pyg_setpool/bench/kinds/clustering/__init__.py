"""Amortised clustering as a `Problem`."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from pyg_setpool.bench.cli.options import Options
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.clustering.choices import (
    BACKBONES,
    image_problems,
    is_mixtures,
    mixture_problems,
)
from pyg_setpool.bench.kinds.clustering.tables import study_tables
from pyg_setpool.bench.kinds.kind import Folds, Kind
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.results.store import Row
from pyg_setpool.bench.results.tables import Table
from pyg_setpool.bench.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ClusteringKind(Kind):
    name = "clustering"
    backbones = BACKBONES
    uses = ("points", "test_points", "steps", "samples", "image_size")

    def claims(self, source: Any, options: Options) -> bool:
        return options.task == self.name or is_mixtures(source)

    def problems(
        self, source: Any, options: Options, grid: list[Settings], say: Callable[[str], None]
    ) -> list[Problem]:
        if options.task not in (None, self.name):
            raise BenchError(f"mixtures is for clustering, not {options.task}. Leave out --task.")
        if is_mixtures(source):
            return mixture_problems(source, grid)
        return image_problems(source, options, grid, say)

    def tables(self, title: str, rows: list[Row], folds: Folds) -> Iterable[Table]:
        return study_tables(title, rows, folds)

    def figures(self, title: str, rows: list[Row], folds: Folds) -> Iterable[tuple[str, "Figure"]]:
        from pyg_setpool.bench.kinds.clustering.figures import study_figures

        return study_figures(title, rows, folds)
