"""What a model is fed: decoded images, or a frozen network's stored feature maps."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_setpool.data.datasets.images import Images

KEPT_BYTES = 2**30
Change = Callable[[Tensor], Tensor]


class Pixels:
    """Decodes an image when it is first needed, and keeps it while `KEPT_BYTES` last."""

    def __init__(self, images: Images, size: int) -> None:
        self.images, self.size = images, size
        self.kept: dict[int, Tensor] = {}

    def batch(self, ids: np.ndarray, device: str, changes: Iterable[Change] = ()) -> Tensor:
        """`[B, 3, size, size]`, from 0 to 1. The `changes` come first, as bytes are quicker."""
        missing = [i for i in ids.tolist() if i not in self.kept]
        fresh = dict(zip(missing, self.images.pixels(missing, self.size), strict=True))
        room = KEPT_BYTES // (3 * self.size**2) - len(self.kept)
        self.kept |= {i: fresh[i] for i in missing[:room]}
        found = [fresh[i] if i in fresh else self.kept[i] for i in ids.tolist()]
        batch = torch.stack(found).to(device)
        for change in changes:
            batch = change(batch)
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
