"""Point clouds as a `Problem`."""

from typing import Any

from pyg_setpool.bench.kind import Kind
from pyg_setpool.bench.options import Options


class CloudKind(Kind):
    name = "clouds"
    backbones = ("mlp",)
    uses = ("points", "test_points", "augment", "corruptions", "samples")

    def claims(self, source: Any, options: Options) -> bool:
        return False
