"""Trains on fresh tasks, and tests on fixed ones: whole, streamed and at other sizes."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
import torch
from torch import Generator, Tensor

from pyg_setpool.bench.kinds.clustering.chunks import chunk_index
from pyg_setpool.bench.kinds.clustering.model import Clusterer
from pyg_setpool.bench.kinds.clustering.scores import score_tasks
from pyg_setpool.bench.kinds.clustering.sources import NUM_TASKS, TaskSource
from pyg_setpool.bench.kinds.problem import Fold
from pyg_setpool.bench.models.slot_dropout import drops_slots
from pyg_setpool.bench.results.metrics import Scores
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.datasets.mixtures import STREAMS, Mixture, Tasks
from pyg_setpool.data.manifest import Split

PARTITIONS, CHUNK_SIZES = 100, (2, 4, 8, 16, 32, 64)  # appendix C
DROPOUT_RATES = (0, 0.25, 0.5, 0.75)
_BLOCK = 32  # fixed tasks are drawn in blocks of this size, whatever the batch size
_EXAMPLE_POINTS = 200

Predictor = Callable[[Tasks], Mixture]


class ClusteringFold(Fold):
    def __init__(
        self, task_source: TaskSource, settings: Settings, split: Split, device: str
    ) -> None:
        self.task_source, self.settings, self.device = task_source, settings, device
        self.points, self.steps = cast(int, settings.points), cast(int, settings.steps)
        self.scaling = task_source.scaling(split.train)
        self.samplers = {
            k: task_source.sampler(ids) for k, ids in split._asdict().items() if len(ids)
        }

    def model(self) -> Clusterer:
        return Clusterer(self.settings, self.scaling, self.task_source.components).to(self.device)

    def losses(self, model: Any, rng: np.random.Generator) -> Iterator[Tensor]:
        generator = _seeded(int(rng.integers(2**63)))
        for size in rng.integers((self.points + 1) // 2, self.points + 1, self.steps).tolist():
            x = self.samplers["train"](self.settings.batch_size, size, generator).x.to(self.device)
            yield -model(x).log_likelihood(x).mean()

    def evaluate(self, model: Any) -> dict[str, Scores]:
        splits = [split for split in NUM_TASKS if split in self.samplers]
        return {split: self._score(_predictor(model), self.points, split) for split in splits}

    def baseline(self) -> Scores:
        """Scores one Gaussian with the mean and the variance of the training data."""
        centre, scale = (values.to(self.device)[None, None] for values in self.scaling)
        gaussian = Mixture(centre.new_ones(1, 1), centre, scale.square())
        return self._score(lambda tasks: gaussian, self.points)

    def predictions(self, model: Any) -> dict[str, list[Any]]:
        """Returns the scores of each test task."""
        columns: dict[str, list[Any]] = {"task": list(range(NUM_TASKS["test"]))}
        for prefix, predict in (("", _predictor(model)), ("truth_", _truth)):
            scores = self._task_scores(predict, self.points, "test")
            columns |= {prefix + name: values.tolist() for name, values in scores.items()}
        return columns

    def study(self, model: Any) -> dict[str, Any]:
        """Returns scores by stream, size and slot dropout rate, and the truth's by size.

        ``variance`` is that of the pooled vector over 100 random partitions. The UMBC paper
        measures it on an untrained model, and this one is trained. ``example`` has the predictions
        for one mixture under each stream.
        """
        sizes = sorted({self.points, *self.settings.test_sizes()})
        study = {
            "streams": {
                kind: self._score(_predictor(model, kind), self.points) for kind in STREAMS
            },
            "sizes": {str(size): self._score(_predictor(model), size) for size in sizes},
            "truth": {str(size): self._score(_truth, size) for size in sizes},
            "variance": self._variances(model),
            "dropout": self._dropouts(model) if drops_slots(model.pool) else {},
        }
        return study | ({"example": self._example(model)} if self.task_source.width == 2 else {})

    def _dropouts(self, model: Any) -> dict[str, Scores]:
        """Returns the scores at several rates of slot dropout."""
        model, scores = copy.deepcopy(model), {}
        for rate in DROPOUT_RATES:
            model.pool.slot_dropout = rate
            scores[str(rate)] = self._score(_predictor(model), self.points)
        return scores

    def _variances(self, model: Clusterer) -> dict[str, float]:
        """Returns the pooled vector's variance over random partitions of a set, by chunk size."""
        x, generator, variances = self._example_task().x, _seeded(0), {}
        for size in (size for size in CHUNK_SIZES if size < self.points):
            ranks = torch.rand(PARTITIONS, self.points, generator=generator).argsort(stable=True)
            pooled = [
                model.pooled(x.expand(len(chunk), -1, -1), chunk.to(self.device)).mean(0)
                for chunk in (ranks // size).split(self.settings.batch_size)
            ]
            variances[str(size)] = torch.cat(pooled).cpu().double().var(0).mean().item()
        return variances

    def _example(self, model: Clusterer) -> dict[str, Any]:
        """Returns one task and its predicted mixtures, for the figure of ellipses."""

        def rounded(values: Tensor) -> list[float]:
            return [round(value, 3) for value in values.flatten().tolist()]

        def describe(mixture: Mixture) -> dict[str, Any]:
            numbers = mixture._asdict() | {"log_likelihood": mixture.log_likelihood(task.x)}
            return {name: rounded(values) for name, values in numbers.items()}

        task = self._example_task()
        mixtures = {kind or "whole": _predictor(model, kind)(task) for kind in (None, *STREAMS)}
        return {
            "points": rounded(task.x[0, :_EXAMPLE_POINTS]),
            "labels": task.labels[0, :_EXAMPLE_POINTS].tolist(),
            "mixtures": {k: describe(m) for k, m in ({"truth": task.truth} | mixtures).items()},
        }

    def _example_task(self) -> Tasks:
        """Returns the task with the most even mixture weights in the first block."""
        tasks = self._block("test", 0, self.points)
        index = int(tasks.truth.weights.amin(1).argmax())
        return self._take(tasks, slice(index, index + 1))

    def _score(self, predict: Predictor, size: int, split: str = "test") -> Scores:
        return {
            name: each.mean().item()
            for name, each in self._task_scores(predict, size, split).items()
        }

    def _task_scores(self, predict: Predictor, size: int, split: str) -> dict[str, Tensor]:
        # Attention within a set is quadratic, so larger sets come in smaller batches.
        step, scores = max(1, self.settings.batch_size * self.points**2 // size**2), []
        for first in range(0, NUM_TASKS[split], _BLOCK):
            block = self._block(split, first, size)
            for start in range(0, len(block.x), step):
                tasks = self._take(block, slice(start, start + step))
                scores.append(score_tasks(predict(tasks), tasks, self.task_source.metric))
        return {name: torch.cat([batch[name] for batch in scores]) for name in scores[0]}

    def _block(self, split: str, first: int, size: int) -> Tasks:
        generator = _seeded(2 * first + (split == "test"))
        return self.samplers[split](min(_BLOCK, NUM_TASKS[split] - first), size, generator)

    def _take(self, tasks: Tasks, rows: slice) -> Tasks:
        """Returns those `rows` of the tasks, with all but the labels on the device."""
        truth = Mixture(*(values[rows].to(self.device) for values in tasks.truth))
        return Tasks(tasks.x[rows].to(self.device), tasks.labels[rows], truth)


def _predictor(model: Clusterer, kind: str | None = None) -> Predictor:
    """Returns a function that shows the model each set as the stream `kind`, or else whole."""
    if kind is None:
        return lambda tasks: model(tasks.x)
    generator = _seeded(0)
    return lambda tasks: model(
        tasks.x, chunk_index(tasks.labels, kind, generator).to(tasks.x.device)
    )


def _truth(tasks: Tasks) -> Mixture:
    return tasks.truth


def _seeded(seed: int) -> Generator:
    return Generator().manual_seed(seed)
