"""Images as a `Problem`."""

from typing import Any

from pyg_setpool.bench.kind import Kind
from pyg_setpool.bench.options import Options


class ImageKind(Kind):
    name = "images"
    backbones = ("patches",)
    uses = ("augment", "image_size")

    def claims(self, source: Any, options: Options) -> bool:
        return False
