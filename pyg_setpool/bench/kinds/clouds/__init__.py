"""Point clouds, as kNN graphs or plain sets."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.clouds.fold import CloudFold
from pyg_setpool.bench.kinds.clouds.robustness import Corruptions, choose_corruptions
from pyg_setpool.bench.kinds.clouds.tables import study_tables
from pyg_setpool.bench.kinds.labelled import USES, Fitted, LabelledProblem, count
from pyg_setpool.bench.models.slot_dropout import SAMPLES
from pyg_setpool.bench.settings import Settings, check_name
from pyg_setpool.data.clouds import AUGMENTATIONS, Clouds, count_clouds, read_clouds
from pyg_setpool.data.dataset import Source, Split

POINTS = 1024  # as in the PSWE paper


class CloudProblem(LabelledProblem):
    kind = "clouds"
    backbones = ("mlp", "isab", "gcn", "gat", "gin")
    uses = (*USES, "points", "test_points", "augment", "corruptions", "samples")
    data: Clouds
    tables = staticmethod(study_tables)

    @staticmethod
    def figures(*group: Any) -> Iterable[tuple[str, Any]]:
        from pyg_setpool.bench.kinds.clouds.figures import study_figures

        return study_figures(*group)

    @classmethod
    def claims(cls, source: Source) -> float:
        return count(source, count_clouds)

    @classmethod
    def load(cls, source: Source, grid: list[Settings], device: str) -> list["CloudProblem"]:
        clouds = read_clouds(source)
        corruptions = choose_corruptions(None if source.like else grid[0].corruptions, clouds)
        return [cls(clouds, settings, source, corruptions) for settings in grid]

    def __init__(
        self, clouds: Clouds, settings: Settings, source: Source, corruptions: Corruptions
    ) -> None:
        self.corruptions, self.size = corruptions, clouds.points.shape[1]
        self.points = settings.points or min(POINTS, self.size)
        if self.points > self.size and not source.like:
            raise BenchError(
                f"{clouds.name} has {self.size} points a cloud, so none has {self.points}. "
                f"Use --points {self.size} or fewer."
            )
        check_name("augment", augment := settings.augment or "pswe", AUGMENTATIONS)
        self.untested = [size for size in settings.test_sizes() if size > self.size]
        tested = [size for size in settings.test_sizes() if size <= self.size]
        settings = replace(
            settings,
            points=self.points,
            test_points=",".join(map(str, tested)) or None,
            augment=augment,
            samples=settings.samples or SAMPLES,
            corruptions=corruptions.setting,
        )
        super().__init__(clouds, settings, source)

    def fold(self, split: Split, device: str, fitted: Fitted | None = None) -> CloudFold:
        return CloudFold(self.data, self.corruptions, self.resolved, split, device)

    def cost(self) -> int:
        return len(self.data) * self.points

    def describe(self) -> tuple[str, str, list[str]]:
        sizes = " or ".join(map(str, self.untested))
        notes = [f"the clouds are too small to be tested at {sizes} points."] if sizes else []
        return f", {self.size} points each", f"Augmentation: {self.settings.augment}", notes
