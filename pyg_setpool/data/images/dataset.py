"""An image classification dataset. It holds file names, and decodes on demand."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

import torch
from torch import Tensor

from pyg_setpool.data.dataset import Labelled
from pyg_setpool.data.images.decode import FULL, decode
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.io.splits import label_bytes


@dataclass(frozen=True, eq=False, kw_only=True)
class Images(Labelled):
    tree: Files
    files: tuple[PurePosixPath, ...]

    def batch(self, ids: Iterable[int], size: int) -> Tensor:
        """The central squares of the images `ids`, `[B, 3, size, size]`, as RGB from 0 to 1."""
        return torch.stack(self.pixels(ids, size)) / 255

    def pixels(self, ids: Iterable[int], size: int) -> list[Tensor]:
        """Each image as `[3, size, size]` uint8, decoded on torch's number of threads."""
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(lambda i: self._decode(i, size), ids))

    def check(self) -> None:
        """Decode every image, so that a corrupt one is named now and not in mid-training."""
        for first in range(0, len(self), 256):
            self.pixels(range(len(self))[first : first + 256], 1)

    def digest(self) -> str:
        """A hash of the files' bytes, labels and split. The first call reads every file."""
        return self._digest

    def _decode(self, i: int, size: int) -> Tensor:
        file = self.files[i]
        pixels = decode(self.tree.locate(file), self.tree.read(file), size, self.reading["levels"])
        return torch.from_numpy(pixels).contiguous()

    @cached_property
    def _digest(self) -> str:
        content = self.tree.digest(self.files).encode()
        if (levels := self.reading["levels"]) != FULL:
            content += repr(levels).encode()
        return hashlib.sha256(content + label_bytes(self.y, self.split)).hexdigest()
