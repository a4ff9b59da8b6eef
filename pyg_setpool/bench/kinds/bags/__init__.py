"""Bags of feature vectors, as in multiple-instance learning."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.bags.fold import CHUNK_SIZE, BagFold
from pyg_setpool.bench.kinds.bags.trained import BagModel
from pyg_setpool.bench.kinds.labelled import COMMON_OPTIONS, LabelledProblem
from pyg_setpool.bench.models.wiring import NO_BACKBONE, check_options
from pyg_setpool.bench.settings import Settings, check_name
from pyg_setpool.bench.specs import parse
from pyg_setpool.data.datasets.bags import Bags
from pyg_setpool.data.manifest import Split
from pyg_setpool.data.source import Source


class BagProblem(LabelledProblem):
    kind = "bags"
    trained = BagModel
    backbones = ("mlp", NO_BACKBONE)
    supported_options = (*COMMON_OPTIONS, "attributes", "standardize", "chunk_size")
    data: Bags

    @classmethod
    def check(cls, settings: Settings) -> None:
        check_name("backbone", (spec := parse(settings.backbone)).name, cls.backbones)
        check_options(spec)

    def __init__(self, bags: Bags, settings: Settings, source: Source) -> None:
        size = settings.chunk_size or CHUNK_SIZE
        scaled = settings.standardize
        if scaled is None:
            scaled = settings.backbone != NO_BACKBONE
        super().__init__(bags, replace(settings, standardize=scaled, chunk_size=size), source)
        batch_norm = parse(settings.backbone).options.get("norm") == "batch"
        if batch_norm and bags.sizes.max() > size and bags.labelled:
            raise BenchError(
                f"Batch norm needs whole bags, and {bags.name} has one of {bags.sizes.max()} "
                "instances. Use norm=layer, or raise --chunk-size to that."
            )

    def backbone_defaults(self) -> dict[str, Any]:
        """Adds dropout. Batch norm is only for batches that fit one chunk."""
        largest = np.sort(self.data.sizes)[-self.settings.batch_size :].sum()
        norm = {"norm": "layer"} if largest > self.settings.chunk_size else {}
        return super().backbone_defaults() | {"dropout": 0.5} | norm if self.data.labelled else {}

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"num_features": self.data.width}

    def fold(self, split: Split, device: str) -> BagFold:
        return BagFold(self.data, self.resolved, split, device)

    def cost(self) -> int:
        return int(self.data.sizes.sum())

    def describe(self) -> tuple[str, str, list[str]]:
        sizes, scaled = self.data.sizes, self.settings.standardize
        features = f"Features: {self.data.width} wide, {'standardized' if scaled else 'unscaled'}"
        return f", {sizes.min()} to {sizes.max()} instances each", features, []
