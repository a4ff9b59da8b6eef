"""A model's inputs: decoded images, or a frozen network's stored feature maps."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_setpool.data.datasets.images import Images

CACHE_BYTES = 2**30
Transform = Callable[[Tensor], Tensor]


class Pixels:
    """Decodes an image when it is first needed, and caches up to `CACHE_BYTES` of them."""

    def __init__(self, images: Images, size: int) -> None:
        self.images, self.size = images, size
        self.cache: dict[int, Tensor] = {}

    def batch(self, ids: np.ndarray, device: str, transforms: Iterable[Transform] = ()) -> Tensor:
        """Returns `[B, 3, size, size]` in [0, 1]. `transforms` run on uint8, which is faster."""
        missing = [i for i in ids.tolist() if i not in self.cache]
        decoded = dict(zip(missing, self.images.pixels(missing, self.size), strict=True))
        room = CACHE_BYTES // (3 * self.size**2) - len(self.cache)
        self.cache |= {i: decoded[i] for i in missing[:room]}
        found = [decoded[i] if i in decoded else self.cache[i] for i in ids.tolist()]
        batch = torch.stack(found).to(device)
        for transform in transforms:
            batch = transform(batch)
        return batch.float().div_(255)


class Maps:
    """The feature maps of all images. Worker processes share them through the cache's file."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def batch(self, ids: np.ndarray, device: str) -> Tensor:
        return torch.from_numpy(self.array[ids]).to(device)

    def __getstate__(self) -> Any:
        return {"array": getattr(self.array, "filename", self.array)}

    def __setstate__(self, state: Any) -> None:
        array = state["array"]
        self.array = array if isinstance(array, np.ndarray) else np.load(array, mmap_mode="r")
