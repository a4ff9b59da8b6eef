"""Point clouds as a `Problem`."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from pyg_setpool.bench.cli.options import Options
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.clouds.problem import CloudProblem
from pyg_setpool.bench.kinds.clouds.robustness import choose_corruptions
from pyg_setpool.bench.kinds.clouds.tables import study_tables
from pyg_setpool.bench.kinds.kind import Folds, Kind, locate
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.results.store import Row
from pyg_setpool.bench.results.tables import Table
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.clouds import holds_clouds, read_clouds

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class CloudKind(Kind):
    name = "clouds"
    backbones = ("mlp", "isab", "gcn", "gat", "gin")
    uses = ("points", "test_points", "augment", "corruptions", "samples")

    def claims(self, source: Any, options: Options) -> bool:
        path = locate(source, options.root)
        return path is not None and holds_clouds(path)

    def problems(
        self, source: Any, options: Options, grid: list[Settings], say: Callable[[str], None]
    ) -> list[Problem]:
        if options.task not in (None, "classification"):
            raise BenchError(f"Point clouds are classified. Leave out --task {options.task}.")
        path = locate(source, options.root)
        assert path is not None
        clouds = read_clouds(path, cache=options.root / "cache")
        data_hash, corruptions = clouds.digest(), choose_corruptions(grid[0].corruptions, clouds)
        return [CloudProblem(clouds, data_hash, settings, corruptions) for settings in grid]

    def tables(self, title: str, rows: list[Row], folds: Folds) -> Iterable[Table]:
        return study_tables(title, rows, folds)

    def figures(self, title: str, rows: list[Row], folds: Folds) -> Iterable[tuple[str, "Figure"]]:
        from pyg_setpool.bench.kinds.clouds.pictures import study_figures

        return study_figures(title, rows, folds)
