"""A dataset of clouds with the settings of one row, checked before any training."""

from dataclasses import replace
from typing import Any

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.clouds.fold import CloudFold
from pyg_setpool.bench.kinds.clouds.robustness import Corruptions
from pyg_setpool.bench.kinds.problem import Split
from pyg_setpool.bench.kinds.splits import class_splits
from pyg_setpool.bench.settings import Settings, check_name
from pyg_setpool.data.clouds import AUGMENTATIONS, Clouds

POINTS = 1024  # as in the PSWE paper


class CloudProblem:
    def __init__(
        self, clouds: Clouds, data_hash: str, settings: Settings, corruptions: Corruptions
    ) -> None:
        if len(clouds.classes) < 2:
            raise BenchError(f"{clouds.name} has only one class. Give it at least two labels.")
        self.clouds, self.corruptions, self.size = clouds, corruptions, clouds.points.shape[1]
        self.points = settings.points or min(POINTS, self.size)
        if self.points > self.size:
            raise BenchError(
                f"{clouds.name} has {self.size} points a cloud, so none has {self.points}. "
                f"Use --points {self.size} or fewer."
            )
        check_name("augment", augment := settings.augment or "pswe", AUGMENTATIONS)
        self.untested = [size for size in settings.test_sizes() if size > self.size]
        tested = [size for size in settings.test_sizes() if size <= self.size]
        self.settings = replace(
            settings,
            points=self.points,
            test_points=",".join(map(str, tested)) or None,
            augment=augment,
            corruptions=corruptions.setting,
            folds=settings.folds if clouds.is_train is None else 1,
        )
        self.facts: dict[str, Any] = {
            "kind": "clouds",
            "dataset": clouds.name,
            "data_hash": data_hash,
            "task": "classification",
            "metric": "accuracy",
            "split": "stratified" if clouds.is_train is None else "own",
            "num_clouds": len(clouds),
            "num_outputs": len(clouds.classes),
        }

    def splits(self, seed: int) -> list[Split]:
        clouds = self.clouds
        return class_splits(clouds.name, clouds.y, clouds.is_train, self.settings, seed)

    def fold(self, split: Split, device: str) -> CloudFold:
        return CloudFold(self.clouds, self.corruptions, self.settings, split, device)

    def cost(self) -> int:
        return len(self.clouds) * self.points

    def summary(self) -> list[str]:
        clouds, settings = self.clouds, self.settings
        own = clouds.is_train is not None
        lines = [
            f"{clouds.name}: {len(clouds)} clouds of {self.size} points, "
            f"{len(clouds.classes)} classes",
            f"Augmentation: {settings.augment}. Folds: "
            + ("the dataset's own split" if own else f"{settings.folds} stratified"),
        ]
        if self.untested:
            sizes = " or ".join(map(str, self.untested))
            lines.append(f"Note: the clouds are too small to be tested at {sizes} points.")
        return lines
