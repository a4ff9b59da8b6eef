"""Labelled bags, whose instances are read as they are needed."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pyg_setpool.data.dataset import Labelled, Source
from pyg_setpool.data.errors import DataError

_BLOCK = 4096  # instances that are surveyed at a time


class Bag(Protocol):
    @property
    def place(self) -> str:
        """For messages."""

    def blocks(self, size: int) -> Iterator[np.ndarray]:
        """Fresh float32 arrays `[n, features]`, of `size` instances or of the rest."""

    def coords(self) -> np.ndarray | None:
        """`[instances, axes]`, if it has any."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Bags(Labelled):
    bags: Sequence[Bag]
    sizes: np.ndarray  # [S]
    sums: np.ndarray  # [S, 2, features], of the values and of their squares
    content_hash: str

    @property
    def width(self) -> int:
        return self.sums.shape[2]

    def scaling(self, ids: np.ndarray) -> list[list[float]]:
        """Each feature's mean and deviation over the instances of `ids`. Constants only shift."""
        mean, square = self.sums[ids].sum(axis=0) / self.sizes[ids].sum()
        variance = square - mean**2
        return [mean.tolist(), np.sqrt(np.where(variance > 1e-13 * square, variance, 1)).tolist()]

    def digest(self) -> str:
        text = ascii((self.content_hash, self.task, self.classes, self.names, self.sizes.tolist()))
        arrays = self.y, *(self.split or ())
        return hashlib.sha256(text.encode() + b"|".join(a.tobytes() for a in arrays)).hexdigest()


def survey(bags: Sequence[Bag], source: Source) -> dict[str, Any]:
    """The fields of `Bags` that take a pass over every instance, which also checks them."""
    width, other = source.like and source.like["width"], "the model was trained on"
    sha, sizes, sums = hashlib.sha256(), [], []
    for bag in bags:
        size, total = 0, np.zeros(1)
        for x in bag.blocks(_BLOCK):
            if not width:
                width, other = x.shape[1], f"{bag.place} has"
            if x.shape[1] != width:
                raise DataError(
                    f"{bag.place} has {x.shape[1]} features, but {other} {width}. "
                    "Extract them all in the same way."
                )
            if not (finite := np.isfinite(x).all(axis=1)).all():
                cause = f"instance {size + finite.argmin()} has NaN or infinity"
                raise DataError(f"{bag.place}: {cause}. Mend or remove it.")
            sha.update(np.ascontiguousarray(x).data)
            wide = x.astype(np.float64)
            size += len(x)
            total = total + np.stack([wide.sum(axis=0), np.einsum("nc,nc->c", wide, wide)])
        if size == 0:
            raise DataError(f"{bag.place} has no instances. Remove it, and its label.")
        sizes.append(size)
        sums.append(total)
    arrays = {"sizes": np.array(sizes), "sums": np.stack(sums)}
    return arrays | {"bags": bags, "content_hash": sha.hexdigest()}
