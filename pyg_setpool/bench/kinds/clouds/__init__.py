"""Point clouds, as kNN graphs or plain sets."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.clouds.fold import CloudFold
from pyg_setpool.bench.kinds.clouds.robustness import Corruptions, choose_corruptions
from pyg_setpool.bench.kinds.clouds.tables import study_tables
from pyg_setpool.bench.kinds.clouds.trained import CloudModel
from pyg_setpool.bench.kinds.labelled import COMMON_OPTIONS, LabelledProblem
from pyg_setpool.bench.models.backbones import BACKBONES
from pyg_setpool.bench.models.slot_dropout import SAMPLES
from pyg_setpool.bench.settings import Settings, check_name
from pyg_setpool.data.augment.clouds import AUGMENTATIONS
from pyg_setpool.data.datasets.clouds import Clouds
from pyg_setpool.data.manifest import Split
from pyg_setpool.data.source import Source

POINTS = 1024  # as in the PSWE paper


class CloudProblem(LabelledProblem):
    kind = "clouds"
    trained = CloudModel
    backbones = tuple(dict.fromkeys(["mlp", *BACKBONES, "none"]))  # the first is the default
    supported_options = (
        *COMMON_OPTIONS,
        "points",
        "test_points",
        "augment",
        "corruptions",
        "samples",
    )
    data: Clouds
    tables = staticmethod(study_tables)

    @staticmethod
    def figures(*group: Any) -> Iterable[tuple[str, Any]]:
        from pyg_setpool.bench.kinds.clouds.figures import study_figures

        return study_figures(*group)

    @classmethod
    def for_dataset(
        cls, data: Clouds, source: Source, grid: list[Settings], device: str
    ) -> list["CloudProblem"]:
        corruptions = choose_corruptions(grid[0].corruptions if data.labelled else None, data)
        return [cls(data, settings, source, corruptions) for settings in grid]

    def __init__(
        self, clouds: Clouds, settings: Settings, source: Source, corruptions: Corruptions
    ) -> None:
        self.corruptions, self.size = corruptions, clouds.points.shape[1]
        self.points = settings.points or min(POINTS, self.size)
        if self.points > self.size and clouds.labelled:
            raise BenchError(
                f"{clouds.name} has {self.size} points per cloud, not {self.points}. "
                f"Use --points {self.size} or fewer."
            )
        if not clouds.classes and (settings.corruptions or settings.test_points):
            raise BenchError("--corruptions and --test-points need class labels. Leave them out.")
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

    def fold(self, split: Split, device: str) -> CloudFold:
        return CloudFold(self.data, self.corruptions, self.resolved, split, device)

    def cost(self) -> int:
        return len(self.data) * self.points

    def describe(self) -> tuple[str, str, list[str]]:
        sizes = " or ".join(map(str, self.untested))
        notes = [f"the clouds are too small to be tested at {sizes} points."] if sizes else []
        return f", {self.size} points each", f"Augmentation: {self.settings.augment}", notes
