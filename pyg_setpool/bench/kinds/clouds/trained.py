"""The model that `load` returns for point clouds."""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool.bench.kinds.clouds.model import CloudNetwork
from pyg_setpool.bench.kinds.trained import TrainedModel
from pyg_setpool.bench.models.slot_dropout import drops_slots
from pyg_setpool.bench.models.tasks import Task
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.augment.clouds import fixed_sample
from pyg_setpool.data.datasets.clouds import into_unit_ball
from pyg_setpool.data.schema import Schema


class CloudModel(TrainedModel):
    """Takes `[B, P, 3]`, or one cloud `[P, 3]`.

    As in `predict`, it uses a fixed sample of `points` points of each cloud. None uses all.
    """

    networks: Any
    sample: Tensor

    def __init__(self, schemas: list[Any], grid: list[Settings]) -> None:
        super().__init__(schemas, grid)
        features, points = schemas[0].features, grid[0].points
        assert points is not None
        self.points: int | None = points
        self.size, self.up, self.center = features.size, features.up, features.centre
        self.unit_ball = features.unit_ball
        # An exported model cannot draw the sample, so it keeps that of the training data's size.
        self.register_buffer("sample", fixed_sample(torch.arange(self.size)[None], points)[0])

    def _build(self, schema: Schema, settings: Settings, task: Task) -> CloudNetwork:
        assert settings.points is not None
        return CloudNetwork(settings, task, settings.points)

    def forward(self, points: Tensor) -> Tensor:
        if not isinstance(points, Tensor) or points.dim() not in (2, 3) or points.size(-1) != 3:
            got = list(points.shape) if isinstance(points, Tensor) else type(points).__name__
            raise ValueError(f"Expected 'points' as a tensor [B, P, 3] or [P, 3], got {got}")
        if points.dim() == 2:
            points = points[None]
        if self.unit_ball:
            points = into_unit_ball(points)
        elif self.center:
            points = points - points.double().mean(dim=1, keepdim=True)
        if torch.compiler.is_exporting():
            self._check_export(points)
            points = points if self.points is None else points.index_select(1, self.sample)
        elif self.points is not None:
            points = fixed_sample(points, self.points)
        return self._average(network(points.to(self.dtype)) for network in self.networks)

    def _check_export(self, points: Tensor) -> None:
        if any(network.k or drops_slots(network.pool) for network in self.networks):
            raise NotImplementedError(
                "A backbone on the kNN graph of a cloud, or UMBC with slot dropout, cannot be "
                "exported. Use the backbone mlp or isab, and no slot dropout"
            )
        sampled = self.points, points.size(1)
        if self.points is not None and sampled != (len(self.sample), self.size):
            raise NotImplementedError(
                f"Only the run's sample of {len(self.sample)} of {self.size} points can be "
                "exported. To use all points of clouds of any size, set model.points = None"
            )
