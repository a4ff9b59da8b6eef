"""A source of clustering tasks with the settings of one row."""

from dataclasses import replace
from typing import Any

from pyg_setpool.bench.kinds.clustering.fold import ClusteringFold
from pyg_setpool.bench.kinds.clustering.sources import TASKS, Source
from pyg_setpool.bench.kinds.problem import Split
from pyg_setpool.bench.models.slot_dropout import SAMPLES
from pyg_setpool.bench.results.protocols import PROTOCOLS
from pyg_setpool.bench.settings import Settings

POINTS, STEPS = 128, 100


class ClusteringProblem:
    """Each seed has one fold."""

    def __init__(self, source: Source, settings: Settings) -> None:
        self.source = source
        self.points, self.steps = settings.points or POINTS, settings.steps or STEPS
        self.settings = replace(
            settings,
            folds=1,
            points=self.points,
            steps=self.steps,
            samples=settings.samples or SAMPLES,
        )
        self.facts: dict[str, Any] = {
            "kind": "clustering",
            "dataset": source.name,
            "task": "clustering",
            "metric": source.metric,
            "split": source.split,
            "num_components": source.components,
            **source.facts,
        }

    def splits(self, seed: int) -> list[Split]:
        validate = PROTOCOLS[self.settings.protocol].validate
        return [self.source.hold_out(seed, validate, self.steps * self.settings.batch_size)]

    def fold(self, split: Split, device: str) -> ClusteringFold:
        return ClusteringFold(self.source, self.settings, split, device)

    def cost(self) -> int:
        return self.steps * self.settings.batch_size * self.points

    def summary(self) -> list[str]:
        return [
            f"{self.source.name}: {self.source.headline}",
            f"An epoch has {self.steps} batches of new sets. The test has {TASKS['test']} sets.",
        ]
