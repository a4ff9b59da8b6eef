"""A dataset of bags, whose instances are read as they are needed."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pyg_setpool.data.datasets.base import Dataset
from pyg_setpool.data.errors import DataError, quote_all, reading
from pyg_setpool.data.io.files import File
from pyg_setpool.data.readers import read_example
from pyg_setpool.data.readers.bags import FEATURE_KEYS


@dataclass(frozen=True)
class FileBag:
    file: File
    offsets: Sequence[float] = ()  # subtracted before the values are rounded to float32

    def __str__(self) -> str:
        return str(self.file)

    def blocks(self, size: int) -> Iterator[np.ndarray]:
        """Yields new float32 arrays `[instances, features]`, of `size` instances or the rest."""
        start = 0
        while len(block := self.read(start, start + size)):
            yield (block - self.offsets if self.offsets else block).astype(np.float32)
            if len(block) < size:
                return
            start += size

    def read(self, start: int, end: int) -> np.ndarray:
        """Opens the file anew, or all that was ever mapped would stay in memory."""
        arrays = read_example(self.file)
        x: Any = next((arrays[key] for key in FEATURE_KEYS if key in arrays), None)
        shape = list(getattr(x, "shape", ()))
        batched = len(shape) == 3 and shape[0] == 1
        if not (len(shape) == 2 or batched) or not shape[-1]:
            found = quote_all(arrays) if x is None else f"the shape {shape}"
            raise DataError(f"{self} has {found}. Save 'features' as [instances, features].")
        with reading(self):
            part = x[0, start:end] if batched else x[start:end]
            if torch.is_tensor(part):
                part = part.detach() if part.dtype == torch.float64 else part.detach().float()
            part = np.asarray(part)
            return part if part.dtype.kind in "fiub" else part.astype(np.float32)

    def coords(self) -> np.ndarray | None:
        """Returns `[instances, axes]`, if the bag has coordinates."""
        if "coords" not in (arrays := read_example(self.file)):
            return None
        coords = np.asarray(arrays["coords"][:]).copy()
        return coords[0] if coords.ndim == 3 and len(coords) == 1 else coords


@dataclass(frozen=True)
class MemoryBag:
    """A bag with the methods of `FileBag`."""

    location: str
    x: np.ndarray
    positions: np.ndarray | None = None

    def __str__(self) -> str:
        return self.location

    def blocks(self, size: int) -> Iterator[np.ndarray]:
        return (self.x[start : start + size].copy() for start in range(0, len(self.x), size))

    def coords(self) -> np.ndarray | None:
        return self.positions


@dataclass(frozen=True, eq=False, kw_only=True)
class Bags(Dataset):
    bags: Sequence[FileBag | MemoryBag]
    sizes: np.ndarray  # [bags]
    sums: np.ndarray  # [bags, 2, features], of the values and of their squares
    hashes: list[int]  # of each bag, whatever the order of its instances
    content_hash: str  # of all values

    @property
    def width(self) -> int:
        return self.sums.shape[2]

    def scaling(self, ids: np.ndarray) -> list[list[float]]:
        """Returns each feature's mean and deviation in these bags. Constants are only shifted."""
        mean, square = self.sums[ids].sum(axis=0) / self.sizes[ids].sum()
        variance = square - mean**2
        return [mean.tolist(), np.sqrt(np.where(variance > 1e-13 * square, variance, 1)).tolist()]

    def content_keys(self) -> Iterable[Hashable]:
        return self.hashes

    def digest(self) -> str:
        text = ascii((self.content_hash, self.task, self.classes, self.names, self.sizes.tolist()))
        arrays = self.y, *(self.split or ())
        return hashlib.sha256(text.encode() + b"|".join(a.tobytes() for a in arrays)).hexdigest()
