"""A point cloud classification dataset, held as one array."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_setpool.data.dataset import Labelled
from pyg_setpool.data.io.splits import label_bytes


@dataclass(frozen=True, eq=False, kw_only=True)
class Clouds(Labelled):
    """S clouds of P points each."""

    points: np.ndarray  # [S, P, 3], float32
    up: int = 2  # the vertical axis

    def batch(self, ids: np.ndarray) -> Tensor:
        """The clouds `ids`, `[B, P, 3]`."""
        return torch.from_numpy(np.take(self.points, ids, axis=0))

    def digest(self) -> str:
        sha = hashlib.sha256(repr((self.points.shape, self.up)).encode())
        sha.update(np.ascontiguousarray(self.points).data)
        sha.update(label_bytes(self.y, self.split))
        return sha.hexdigest()
