"""Bags of feature vectors, as in multiple-instance learning."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.bags.fold import CHUNK_SIZE, BagFold
from pyg_setpool.bench.kinds.labelled import USES, Fitted, LabelledProblem, count
from pyg_setpool.bench.models.wiring import check_options
from pyg_setpool.bench.settings import Settings, check_name
from pyg_setpool.bench.specs import parse
from pyg_setpool.data.bags import Bags, count_bags, read_bags
from pyg_setpool.data.dataset import Source, Split


class BagProblem(LabelledProblem):
    kind = "bags"
    backbones = ("mlp",)
    uses = (*USES, "target", "attributes", "standardize", "splits", "groups", "chunk_size")
    data: Bags

    @classmethod
    def claims(cls, source: Source) -> float:
        return count(source, count_bags)

    @classmethod
    def load(cls, source: Source, grid: list[Settings], device: str) -> list["BagProblem"]:
        for spec in (parse(settings.backbone) for settings in grid):  # before the long read
            check_name("backbone", spec.name, cls.backbones)
            check_options(spec)
        bags = read_bags(source)
        return [cls(bags, settings, source) for settings in grid]

    def __init__(self, bags: Bags, settings: Settings, source: Source) -> None:
        size = settings.chunk_size or CHUNK_SIZE
        scaled = settings.standardize is not False
        super().__init__(bags, replace(settings, standardize=scaled, chunk_size=size), source)
        batch_norm = parse(settings.backbone).options.get("norm") == "batch"
        if batch_norm and bags.sizes.max() > size and not source.like:
            raise BenchError(
                f"Batch norm needs whole bags, and {bags.name} has one of {bags.sizes.max()} "
                "instances. Use norm=layer, or raise --chunk-size to that."
            )

    def backbone_defaults(self) -> dict[str, Any]:
        """With the study's dropout. Batch norm is only for batches that fit one chunk."""
        largest = np.sort(self.data.sizes)[-self.settings.batch_size :].sum()
        own = {"dropout": 0.5} | ({"norm": "layer"} if largest > self.settings.chunk_size else {})
        return {} if self.trained else super().backbone_defaults() | own

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"num_features": self.data.width}

    def fold(self, split: Split, device: str, fitted: Fitted | None = None) -> BagFold:
        return BagFold(self.data, self.resolved, split, device, fitted)

    def cost(self) -> int:
        return int(self.data.sizes.sum())

    def describe(self) -> tuple[str, str, list[str]]:
        sizes, scaled = self.data.sizes, self.settings.standardize
        features = f"Features: {self.data.width} wide, {'standardized' if scaled else 'unscaled'}"
        return f", {sizes.min()} to {sizes.max()} instances each", features, []
