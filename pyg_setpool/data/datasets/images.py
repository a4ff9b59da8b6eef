"""A dataset of images. It holds files, and decodes them on demand."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_setpool.data.datasets.base import Dataset, FeatureSchema
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.extras import require
from pyg_setpool.data.io.files import File
from pyg_setpool.data.manifest import Manifest
from pyg_setpool.data.readers import read_example
from pyg_setpool.data.readers.images import FULL_RANGE, has_wide_integers, to_rgb
from pyg_setpool.data.source import Source

_LOWEST = -(2**15)
_OUTLIERS = 0.001  # the share of values, at either end, that may be hot or dead pixels
_DEEP_FORMATS = (".png", ".tif", ".tiff", ".pgm", ".ppm")  # which can have more than 8 bits


@dataclass(frozen=True, eq=False, kw_only=True)
class Images(Dataset):
    files: Sequence[File]
    levels: tuple[int, int]

    def batch(self, ids: Iterable[int], size: int) -> Tensor:
        """Returns the central squares of the images, `[B, 3, size, size]`, as RGB from 0 to 1."""
        return torch.stack(self.pixels(ids, size)) / 255

    def pixels(self, ids: Iterable[int], size: int) -> list[Tensor]:
        """Returns each image as `[3, size, size]` uint8."""
        arrays = self._map(lambda image: to_rgb(image, self.levels, size), ids)
        return [torch.from_numpy(array).contiguous() for array in arrays]

    def content_keys(self) -> Iterable[Hashable]:
        """Decodes every image, so a corrupt one is also named now and not in mid-training."""

        def key(image: np.ndarray) -> Hashable:
            pixels = to_rgb(image, self.levels)
            return pixels.shape, hashlib.sha256(pixels.tobytes()).digest()

        return self._map(key, range(len(self)))

    def digest(self) -> str:
        return self._digest

    @cached_property
    def _digest(self) -> str:
        sha = hashlib.sha256()
        for file in self.files:
            sha.update(hashlib.sha256(file.read()).digest())
        content = sha.hexdigest() + (repr(self.levels) if self.levels != FULL_RANGE else "")
        return hashlib.sha256(content.encode() + self.label_bytes()).hexdigest()

    def _map(self, function: Callable[[np.ndarray], Any], ids: Iterable[int]) -> list[Any]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(lambda n: function(read_example(self.files[n])), ids))


@dataclass(frozen=True)
class ImageSchema(FeatureSchema):
    levels: tuple[int, int]  # black and white, in all images of more than 8 bits

    @staticmethod
    def read(sources: list[File], cache: Path) -> list[File]:
        require("PIL.Image", "vision", "Reading images")
        return sources

    @classmethod
    def fit(cls, raw: list[File], manifest: Manifest, source: Source) -> "ImageSchema":
        counts = np.zeros(FULL_RANGE[1] + 1 - _LOWEST, np.int64)
        for file in (file for file in raw if file.suffix in _DEEP_FORMATS):
            try:
                if has_wide_integers(file):
                    image = read_example(file)
                    colours = image[..., :3] if image.shape[2] > 2 else image[..., :1]
                    counts += np.bincount(colours.ravel() - _LOWEST, minlength=len(counts))
            except DataError as error:  # a damaged image is named when it is needed
                if isinstance(error.__cause__, ImportError):  # a missing decoder is named now
                    raise
        return cls(_choose_levels(counts))

    def transform(self, raw: list[File], source: Source, **fields: Any) -> Images:
        if self.levels != FULL_RANGE:
            scale = f"{self.levels[0]} is black and {self.levels[1]} white"
            source.notify(f"{fields['name']}: in images of over 8 bits, {scale}.")
        return Images(files=raw, levels=self.levels, **fields)


def _choose_levels(counts: np.ndarray) -> tuple[int, int]:
    """Returns the range of the bits in use, or that of the values if they fill little of it."""
    if counts[1 - _LOWEST : -1].any() and not counts[2**13 - _LOWEST : -1].any():
        counts[-1] = 0  # far above all others, the largest value marks pixels without data
    if not counts.any():
        return FULL_RANGE
    shares = counts.cumsum() / counts.sum()
    low, high = (int(np.searchsorted(shares, s)) + _LOWEST for s in (_OUTLIERS, 1 - _OUTLIERS))
    top = int(np.flatnonzero(counts)[-1]) + _LOWEST
    bright = top if top <= 4 * high or high == low else high
    white = 2 ** max(8, bright.bit_length()) - 1
    narrow = 0 < 8 * (high - low) < white and white > 255
    return (low, high) if narrow or low < min(0, high) else (0, white)
