"""A dataset of bags, whose instances are read as they are needed."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyg_setpool.data.datasets.base import Dataset
from pyg_setpool.data.errors import DataError, quote_all, reading
from pyg_setpool.data.io.files import File
from pyg_setpool.data.readers import read_example
from pyg_setpool.data.readers.bags import FEATURE_KEYS
from pyg_setpool.data.readers.pyg import to_numpy
from pyg_setpool.data.readers.raw import NamedArray


@dataclass(frozen=True)
class ArrayBag:
    """A file or an array of features, which is converted block by block."""

    source: File | NamedArray
    offsets: Sequence[float] = ()  # subtracted before the values are rounded to float32

    def __str__(self) -> str:
        return str(self.source)

    def blocks(self, size: int) -> Iterator[np.ndarray]:
        """Yields new float32 arrays `[instances, features]`, of `size` instances or the rest."""
        start = 0
        while len(block := self.read(start, start + size)):
            yield (block - self.offsets if self.offsets else block).astype(np.float32)
            if len(block) < size:
                return
            start += size

    def read(self, start: int, end: int) -> np.ndarray:
        """Returns these instances, in their own type."""
        arrays = self._arrays()
        x: Any = next((arrays[key] for key in FEATURE_KEYS if key in arrays), None)
        shape = list(getattr(x, "shape", ()))
        batched = len(shape) == 3 and shape[0] == 1
        if not (len(shape) == 2 or batched) or not shape[-1]:
            found = quote_all(arrays) if x is None else f"the shape {shape}"
            raise DataError(f"{self} has {found}. Give it 'features' of shape [instances, width].")
        with reading(self):
            part = x[0, start:end] if batched else x[start:end]
            part = to_numpy(part)
            return part if part.dtype.kind in "fiub" else part.astype(np.float64)

    def coords(self) -> np.ndarray | None:
        """Returns `[instances, axes]`, if the bag has coordinates."""
        if "coords" not in (arrays := self._arrays()):
            return None
        coords = np.asarray(arrays["coords"][:]).copy()
        return coords[0] if coords.ndim == 3 and len(coords) == 1 else coords

    def _arrays(self) -> Mapping[str, Any]:
        """Opens a file anew each time, or all that was ever mapped would stay in memory."""
        if isinstance(self.source, File):
            return read_example(self.source)
        return {"features": self.source.features}


@dataclass(frozen=True)
class TableBag:
    """Rows of a table, with the methods of `ArrayBag`."""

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
    bags: Sequence[ArrayBag | TableBag]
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
