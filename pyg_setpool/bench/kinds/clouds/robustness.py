"""The corrupted test sets of `--corruptions`: generated ones, or ModelNet40-C's files."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.results.text import digest
from pyg_setpool.data.augment.clouds import subsample
from pyg_setpool.data.augment.corruptions import CORRUPTIONS, corrupt
from pyg_setpool.data.datasets.clouds import Clouds
from pyg_setpool.data.datasets.modelnet_c import read_modelnet_c
from pyg_setpool.data.errors import DataError

SEVERITIES = range(1, 6)


@dataclass(frozen=True)
class Corruptions:
    setting: str | None = None  # as it is stored: names, or a hash of the files
    names: tuple[str, ...] = ()
    folder: Path | None = None

    def tests(
        self, clouds: Clouds, ids: np.ndarray, size: int
    ) -> Iterator[tuple[str, int, Tensor, np.ndarray]]:
        """Yields name, severity, clouds of up to `size` points, and labels, the same each call."""
        for name, severity, points, y in self._corrupted(clouds, ids):
            # Each cloud gets its own draw: added points come last, and one draw could miss them.
            generator = torch.Generator().manual_seed(1)
            yield name, severity, subsample(points, min(size, points.size(1)), generator), y

    def _corrupted(
        self, clouds: Clouds, ids: np.ndarray
    ) -> Iterator[tuple[str, int, Tensor, np.ndarray]]:
        if self.folder:
            for name, severity, test in read_modelnet_c(self.folder, clouds):
                yield name, severity, torch.from_numpy(test.points), test.y
        for name in self.names:
            for severity in SEVERITIES:
                generator = torch.Generator().manual_seed(0)
                points = corrupt(clouds.batch(ids), name, severity, generator)
                yield name, severity, points, clouds.y[ids]


def choose_corruptions(text: str | None, clouds: Clouds) -> Corruptions:
    """Parses the flag. Each corruption and file is tried now, so none fails after training."""
    if text is None or text == "none":
        return Corruptions()
    words = set(CORRUPTIONS) if text == "all" else {word.strip() for word in text.split(",")}
    if words <= set(CORRUPTIONS):
        names = tuple(name for name in CORRUPTIONS if name in words)
        for name in names:
            try:
                corrupt(clouds.batch(np.arange(1)), name, max(SEVERITIES), torch.Generator())
            except DataError as error:
                raise BenchError(
                    f"{clouds.name} has {clouds.points.shape[1]} points per cloud, too few for "
                    f"{name}. List the other --corruptions by name."
                ) from error
        return Corruptions("all" if len(names) == len(CORRUPTIONS) else ",".join(names), names)
    if not os.path.exists(folder := Path(os.path.expanduser(text))):
        raise BenchError(
            f"Unknown --corruptions {text!r}. Give all, a list from {', '.join(CORRUPTIONS)}, "
            "or the path of ModelNet40-C."
        )
    if clouds.split is None:
        raise BenchError(
            f"{clouds.name} has no predefined split, so the shapes in {text} may be trained on. "
            "Provide its split, or use --corruptions all."
        )
    files = [(*key, test.digest()) for *key, test in read_modelnet_c(folder, clouds)]
    return Corruptions(f"files-{digest(files)}", folder=folder.resolve())
