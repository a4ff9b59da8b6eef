"""Amortised clustering, of generated mixtures or of images."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.clustering.choices import NETWORKS, classes, is_mixtures, mixtures
from pyg_setpool.bench.kinds.clustering.fold import ClusteringFold
from pyg_setpool.bench.kinds.clustering.sources import NUM_TASKS, TaskSource
from pyg_setpool.bench.kinds.clustering.tables import study_tables
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.models.slot_dropout import SAMPLES
from pyg_setpool.bench.results.protocols import PROTOCOLS
from pyg_setpool.bench.settings import PAPER_DEFAULTS, Settings
from pyg_setpool.data.manifest import Split
from pyg_setpool.data.source import Source

POINTS, STEPS = 128, 100


class ClusteringProblem(Problem):
    """Trains a model to predict the Gaussian mixture behind a set. Each seed has one fold."""

    backbones = ("mlp", *NETWORKS)
    supported_options = ("points", "test_points", "steps", "samples", "image_size")
    defaults = PAPER_DEFAULTS
    tables = staticmethod(study_tables)

    @staticmethod
    def figures(*group: Any) -> Iterable[tuple[str, Any]]:
        from pyg_setpool.bench.kinds.clustering.figures import study_figures

        return study_figures(*group)

    @staticmethod
    def applies(source: Source) -> bool:
        return source.task == "clustering" or is_mixtures(source)

    @classmethod
    def default_backbone(cls, source: Source) -> str:
        return "mlp" if is_mixtures(source) else NETWORKS[0]

    @classmethod
    def load(cls, source: Source, grid: list[Settings], device: str) -> list["ClusteringProblem"]:
        if source.task not in (None, "clustering"):
            raise BenchError(f"mixtures is for clustering, not {source.task}. Leave out --task.")
        pairs = mixtures(source, grid) if is_mixtures(source) else classes(source, grid, device)
        return [cls(task_source, settings) for task_source, settings in pairs]

    def __init__(self, task_source: TaskSource, settings: Settings) -> None:
        self.task_source = task_source
        self.points, self.steps = settings.points or POINTS, settings.steps or STEPS
        self.settings = replace(
            settings,
            folds=1,
            points=self.points,
            steps=self.steps,
            samples=settings.samples or SAMPLES,
        )

    def facts(self) -> dict[str, Any]:
        return {
            "kind": "clustering",
            "dataset": self.task_source.name,
            "task": "clustering",
            "metric": self.task_source.metric,
            "split": self.task_source.split,
            "num_components": self.task_source.components,
            **self.task_source.facts,
        }

    def splits(self, seed: int) -> list[Split]:
        validate = PROTOCOLS[self.settings.protocol].validate
        return [self.task_source.make_split(seed, validate, self.steps * self.settings.batch_size)]

    def fold(self, split: Split, device: str) -> ClusteringFold:
        return ClusteringFold(self.task_source, self.resolved, split, device)

    def cost(self) -> int:
        return self.steps * self.settings.batch_size * self.points

    def summary(self) -> list[str]:
        return [
            f"{self.task_source.name}: {self.task_source.headline}",
            f"{self.steps} batches of new sets per epoch, and {NUM_TASKS['test']} test sets.",
        ]
