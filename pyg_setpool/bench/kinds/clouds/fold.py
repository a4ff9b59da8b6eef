"""Trains on one split of a dataset of clouds, and takes extra measurements afterwards."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pyg_setpool import PSWEAggregation
from pyg_setpool.bench.errors import DivergenceError
from pyg_setpool.bench.kinds.clouds.model import CloudNetwork, average
from pyg_setpool.bench.kinds.clouds.robustness import Corruptions
from pyg_setpool.bench.kinds.clouds.shapes import choose_shapes
from pyg_setpool.bench.kinds.labelled import LabelledFold, torch_generator
from pyg_setpool.bench.models.slot_dropout import drops_slots
from pyg_setpool.bench.results.metrics import reliability
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.augment.clouds import AUGMENTATIONS, fixed_sample, subsample
from pyg_setpool.data.datasets.clouds import Clouds
from pyg_setpool.data.manifest import Split

DROPOUT_RATES = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9)
SAMPLE_COUNTS = (1, 2, 5, 10, 20)


class CloudFold(LabelledFold):
    """Training draws fresh points each epoch. Validation and test always see the same ones."""

    noun = "cloud"

    def __init__(
        self,
        clouds: Clouds,
        corruptions: Corruptions,
        settings: Settings,
        split: Split,
        device: str,
    ) -> None:
        assert settings.points is not None
        assert settings.augment is not None
        super().__init__(clouds, settings, split, device)
        self.clouds, self.corruptions = clouds, corruptions
        self.points, self.augment = settings.points, AUGMENTATIONS[settings.augment]

    def model(self) -> nn.Module:
        return CloudNetwork(self.settings, self.task, self.points).to(self.device)

    def forward(self, model: nn.Module, ids: np.ndarray, rng: np.random.Generator | None) -> Tensor:
        points = self.clouds.batch(ids)
        if rng is None:
            return model(fixed_sample(points, self.points).to(self.device))
        generator = torch_generator(rng)
        points = subsample(points, self.points, generator).to(self.device)
        return model(self.augment(points, generator, self.clouds.up))

    def elements(self, model: CloudNetwork, example: int) -> tuple[Tensor, np.ndarray]:
        points = fixed_sample(self.clouds.batch(np.array([example])), self.points)
        return model.elements(points.to(self.device))[0], points[0].numpy()

    def count_axes(self) -> int:
        return 3

    def study(self, model: CloudNetwork) -> dict[str, Any]:
        """Returns lists of entries with ``accuracy``, ``nll`` and ``ece``, and PSWE's shapes.

        - ``sizes``: by number of ``points``, with each bin's ``count``, ``hits``, ``confidence``.
        - ``corruptions``: by ``corruption`` and ``severity``.
        - ``dropout``: by ``points``, slot dropout ``rate`` and ``samples``.
        - ``shapes``: the training shapes ``nearest`` to and ``farthest`` from the learned
          reference, also by ``classes``. Their points are base64 of int8.

        With several folds, each entry also has the ``calibration`` sums by which ECE is pooled.
        """
        if not self.clouds.classes:
            return {}
        points, y = self.clouds.batch(self.split.test), self.y[self.split.test]
        study: dict[str, Any] = {"sizes": [], "dropout": [], "corruptions": []}
        for size in sorted({self.points, *self.settings.test_sizes()}):
            out = self._logits(model, points, size)
            confidence, predicted = out.softmax(1).max(1)
            bins = reliability(confidence.numpy(), predicted.numpy() == y)
            study["sizes"].append({"points": size, **self._scores(out, y), **bins})
            if drops_slots(model.pool):
                study["dropout"] += self._dropout(model, points, y, size)
        corrupted = self.corruptions.tests(self.clouds, self.split.test, self.points)
        for name, severity, points, y in corrupted:
            scores = self._scores(self._logits(model, points, self.points), y)
            study["corruptions"].append({"corruption": name, "severity": severity, **scores})
        if isinstance(model.pool, PSWEAggregation):
            distances = self._distances(model, model.pool)
            study["shapes"] = choose_shapes(self.clouds, self.split.train, distances)
        return study

    def _dropout(
        self, model: CloudNetwork, points: Tensor, y: np.ndarray, size: int
    ) -> Iterator[dict[str, Any]]:
        """Yields scores by rate and sample count. A smaller count uses the first samples."""
        states = [model.state(batch) for batch in self._eval_batches(points, size)]
        counts = sorted({*SAMPLE_COUNTS, model.samples})
        for rate in sorted({*DROPOUT_RATES, model.umbc.slot_dropout}):
            max_count = counts[-1] if rate else 1
            logits = torch.cat([model.sample(state, rate, max_count) for state in states], dim=1)
            for count in counts:
                scores = self._scores(average(logits[:count]).cpu().double(), y)
                yield {"points": size, "rate": rate, "samples": count, **scores}

    def _distances(self, model: CloudNetwork, pool: PSWEAggregation) -> np.ndarray:
        """Returns each training cloud's sliced 2-Wasserstein distance to the reference."""
        squares = [
            pool.embed(*model.elements(batch), dim_size=len(batch)).square().mean((1, 2))
            for batch in self._eval_batches(self.clouds.batch(self.split.train), self.points)
        ]
        return torch.cat(squares).sqrt().cpu().numpy()

    def _eval_batches(self, points: Tensor, size: int) -> Iterator[Tensor]:
        for batch in points.split(self.settings.batch_size):
            yield fixed_sample(batch, size).to(self.device)

    def _logits(self, model: CloudNetwork, points: Tensor, size: int) -> Tensor:
        return (
            torch.cat([model(batch) for batch in self._eval_batches(points, size)]).cpu().double()
        )

    def _scores(self, out: Tensor, y: np.ndarray) -> dict[str, Any]:
        if not out.isfinite().all():
            raise DivergenceError
        labels = torch.from_numpy(y)
        scores: dict[str, Any] = {key: round(v, 6) for key, v in self.score(out, labels).items()}
        if self.settings.folds > 1 and (gaps := self.task.gaps(out, labels)) is not None:
            scores["calibration"] = gaps.round(4).tolist()  # so that ECE can be pooled over folds
        return scores
