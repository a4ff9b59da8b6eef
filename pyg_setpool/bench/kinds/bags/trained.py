"""The model that `load` returns for bags."""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool.bench.kinds.bags.fold import BagNetwork
from pyg_setpool.bench.kinds.trained import Scaling, TrainedModel, check_matrix
from pyg_setpool.bench.models.tasks import Task
from pyg_setpool.bench.settings import Settings
from pyg_setpool.segments import parse_sets


class BagModel(TrainedModel):
    """Is called like a pool, with raw features `[N, in_channels]`, and returns one row per set."""

    networks: Any

    def __init__(self, schemas: list[Any], grid: list[Settings]) -> None:
        super().__init__(schemas, grid)
        features, statistics = schemas[0].features, [one.statistics["scaling"] for one in schemas]
        self.in_channels = features.width
        self.feature_names = tuple(features.columns) if features.columns else None
        self.scaling = Scaling(features.offsets, statistics, torch.float32)

    def _build(self, schema: Any, settings: Settings, task: Task) -> BagNetwork:
        return BagNetwork(settings, schema.features.width, task, schema.statistics["set_size"])

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
    ) -> Tensor:
        check_matrix("x", x, self.in_channels, "Pass one row of the training features per element")
        if index is None and ptr is None and dim_size is None:
            dim_size = 1
        # Some of PyG's pools take no `ptr`, and only a sorted `index`.
        x, sets = parse_sets(self.scaling.center(x, self.raw_dtype), index, ptr, dim_size, 0)
        x, index = sets.group(x), sets.index_and_position(x.size(0))[0]
        inputs = (self.scaling(x, n).to(self.dtype) for n in range(len(self.networks)))
        return self._average(
            net.head(net.pool(net.encoder(one), index, dim_size=sets.num_sets))
            for net, one in zip(self.networks, inputs, strict=True)
        )
