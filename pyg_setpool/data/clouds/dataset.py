"""A point cloud classification dataset, held as one array."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Clouds:
    """S clouds of P points each."""

    name: str
    points: np.ndarray  # [S, P, 3], float32
    y: np.ndarray  # [S], places in `classes`
    classes: tuple[str, ...]
    is_train: np.ndarray | None  # [S], bool; None if the data has no split of its own
    names: tuple[str, ...]  # one for each cloud
    up: int = 2  # the vertical axis

    def __len__(self) -> int:
        return len(self.y)

    def batch(self, ids: np.ndarray) -> Tensor:
        """The clouds `ids`, `[B, P, 3]`."""
        return torch.from_numpy(np.take(self.points, ids, axis=0))

    def digest(self) -> str:
        """A hash of the points, labels and split, which tells apart datasets of one name."""
        sha = hashlib.sha256(repr((self.points.shape, self.up)).encode())
        for array in (self.points, self.y.astype(np.int64), self.is_train):
            sha.update(b"none" if array is None else np.ascontiguousarray(array).data)
        return sha.hexdigest()
