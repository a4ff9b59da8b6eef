"""Training on fresh tasks, and testing on fixed ones: whole, streamed and at other sizes."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
import torch
from torch import Generator, Tensor

from pyg_setpool.bench.kinds.clustering.chunks import arrivals
from pyg_setpool.bench.kinds.clustering.model import Clusterer
from pyg_setpool.bench.kinds.clustering.scores import score_tasks
from pyg_setpool.bench.kinds.clustering.sources import TASKS, Origin
from pyg_setpool.bench.kinds.problem import Fold
from pyg_setpool.bench.models.slot_dropout import drops_slots
from pyg_setpool.bench.results.metrics import Scores
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.dataset import Split
from pyg_setpool.data.mixtures import STREAMS, Mixture, Tasks

PARTITIONS, CHUNK_SIZES = 100, (2, 4, 8, 16, 32, 64)  # appendix C
DROPOUT_RATES = (0, 0.25, 0.5, 0.75)
_BLOCK = 32  # fixed tasks are drawn so many at a time, whatever the batch size
_DRAWN = 200  # points of the example that are stored

Predictor = Callable[[Tasks], Mixture]


class ClusteringFold(Fold):
    def __init__(self, origin: Origin, settings: Settings, split: Split, device: str) -> None:
        self.origin, self.settings, self.device = origin, settings, device
        self.points, self.steps = cast(int, settings.points), cast(int, settings.steps)
        self.units = origin.units(split.train)
        self.samplers = {k: origin.sampler(ids) for k, ids in split.parts().items() if len(ids)}

    def model(self) -> Clusterer:
        return Clusterer(self.settings, self.units, self.origin.components).to(self.device)

    def losses(self, model: Any, rng: np.random.Generator) -> Iterator[Tensor]:
        generator = _seeded(int(rng.integers(2**63)))
        for size in rng.integers((self.points + 1) // 2, self.points + 1, self.steps).tolist():
            x = self.samplers["train"](self.settings.batch_size, size, generator).x.to(self.device)
            yield -model(x).log_likelihood(x).mean()

    def evaluate(self, model: Any) -> dict[str, Scores]:
        parts = [part for part in TASKS if part in self.samplers]
        return {part: self._score(_streamed(model), self.points, part) for part in parts}

    def baseline(self) -> Scores:
        """One Gaussian, with the mean and the variance of the training data."""
        centre, scale = (values.to(self.device)[None, None] for values in self.units)
        gaussian = Mixture(centre.new_ones(1, 1), centre, scale.square())
        return self._score(lambda tasks: gaussian, self.points)

    def predictions(self, model: Any) -> dict[str, list[Any]]:
        """A line for each test task."""
        columns: dict[str, list[Any]] = {"task": list(range(TASKS["test"]))}
        for prefix, predict in (("", _streamed(model)), ("truth_", _truth)):
            scores = self._each(predict, self.points, "test")
            columns |= {prefix + name: values.tolist() for name, values in scores.items()}
        return columns

    def study(self, model: Any) -> dict[str, Any]:
        sizes = sorted({self.points, *self.settings.test_sizes()})
        study = {
            "streams": {kind: self._score(_streamed(model, kind), self.points) for kind in STREAMS},
            "sizes": {str(size): self._score(_streamed(model), size) for size in sizes},
            "truth": {str(size): self._score(_truth, size) for size in sizes},
            "variance": self._variances(model),
            "dropout": self._dropouts(model) if drops_slots(model.pool) else {},
        }
        return study | ({"example": self._example(model)} if self.origin.width == 2 else {})

    def _dropouts(self, model: Any) -> dict[str, Scores]:
        """At other rates than that of training."""
        model, scores = copy.deepcopy(model), {}
        for rate in DROPOUT_RATES:
            model.pool.slot_dropout = rate
            scores[str(rate)] = self._score(_streamed(model), self.points)
        return scores

    def _variances(self, model: Clusterer) -> dict[str, float]:
        """By chunk size: the pooled vector's variance over random partitions of one set."""
        x, generator, variances = self._one_task().x, _seeded(0), {}
        for size in (size for size in CHUNK_SIZES if size < self.points):
            places = torch.rand(PARTITIONS, self.points, generator=generator).argsort(stable=True)
            pooled = [
                model.pooled(x.expand(len(chunk), -1, -1), chunk.to(self.device)).mean(0)
                for chunk in (places // size).split(self.settings.batch_size)
            ]
            variances[str(size)] = torch.cat(pooled).cpu().double().var(0).mean().item()
        return variances

    def _example(self, model: Clusterer) -> dict[str, Any]:
        """What the picture of ellipses needs."""

        def short(values: Tensor) -> list[float]:
            return [round(value, 3) for value in values.flatten().tolist()]

        def describe(mixture: Mixture) -> dict[str, Any]:
            numbers = mixture._asdict() | {"log_likelihood": mixture.log_likelihood(task.x)}
            return {name: short(values) for name, values in numbers.items()}

        task = self._one_task()
        mixtures = {kind or "whole": _streamed(model, kind)(task) for kind in (None, *STREAMS)}
        return {
            "points": short(task.x[0, :_DRAWN]),
            "labels": task.labels[0, :_DRAWN].tolist(),
            "mixtures": {k: describe(m) for k, m in ({"truth": task.truth} | mixtures).items()},
        }

    def _one_task(self) -> Tasks:
        """Of the first test tasks, the one whose components are most even."""
        tasks = self._block("test", 0, self.points)
        place = int(tasks.truth.weights.amin(1).argmax())
        return self._take(tasks, slice(place, place + 1))

    def _score(self, predict: Predictor, size: int, part: str = "test") -> Scores:
        return {name: each.mean().item() for name, each in self._each(predict, size, part).items()}

    def _each(self, predict: Predictor, size: int, part: str) -> dict[str, Tensor]:
        # Attention within a set is quadratic, so larger sets come in smaller batches.
        step, scores = max(1, self.settings.batch_size * self.points**2 // size**2), []
        for first in range(0, TASKS[part], _BLOCK):
            block = self._block(part, first, size)
            for start in range(0, len(block.x), step):
                tasks = self._take(block, slice(start, start + step))
                scores.append(score_tasks(predict(tasks), tasks, self.origin.metric))
        return {name: torch.cat([batch[name] for batch in scores]) for name in scores[0]}

    def _block(self, part: str, first: int, size: int) -> Tasks:
        generator = _seeded(2 * first + (part == "test"))
        return self.samplers[part](min(_BLOCK, TASKS[part] - first), size, generator)

    def _take(self, tasks: Tasks, some: slice) -> Tasks:
        """On the device, but for the labels."""
        truth = Mixture(*(values[some].to(self.device) for values in tasks.truth))
        return Tasks(tasks.x[some].to(self.device), tasks.labels[some], truth)


def _streamed(model: Clusterer, kind: str | None = None) -> Predictor:
    """None shows the model each set whole."""
    if kind is None:
        return lambda tasks: model(tasks.x)
    generator = _seeded(0)
    return lambda tasks: model(tasks.x, arrivals(tasks.labels, kind, generator).to(tasks.x.device))


def _truth(tasks: Tasks) -> Mixture:
    return tasks.truth


def _seeded(seed: int) -> Generator:
    return Generator().manual_seed(seed)
