"""Amortised clustering as a `Problem`."""

from typing import Any

from pyg_setpool.bench.kind import Kind
from pyg_setpool.bench.options import Options


class ClusteringKind(Kind):
    name = "clustering"
    backbones = ("mlp",)
    uses = ("points", "test_points", "steps", "image_size")

    def claims(self, source: Any, options: Options) -> bool:
        return False
