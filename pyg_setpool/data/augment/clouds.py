"""Augmentations of a batch `[B, P, 3]`. Each cloud gets its own draw from a CPU generator."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from pyg_setpool.data.augment.sampling import choose, uniform
from pyg_setpool.data.errors import DataError


def subsample(points: Tensor, count: int, generator: Generator) -> Tensor:
    """Returns `count` distinct random points of each cloud, `[B, count, 3]`."""
    if not 0 < count <= points.size(1):
        raise DataError(
            f"Cannot take {count} points from clouds of {points.size(1)}. "
            f"Ask for 1 to {points.size(1)}."
        )
    return take(points, choose(points, count, generator))


def fixed_sample(points: Tensor, count: int) -> Tensor:
    """Returns up to `count` points of each cloud, the same in every call and every batch."""
    index = torch.randperm(points.size(1), generator=Generator().manual_seed(0))[:count]
    return points[:, index.to(points.device)]


def take(points: Tensor, index: Tensor) -> Tensor:
    """Returns the points of each cloud at `index` `[B, count]`."""
    return points.take_along_dim(index[..., None], dim=1)


def rotate(points: Tensor, degrees: Tensor, axis: int) -> Tensor:
    """Rotates each cloud by its angle in `degrees` `[B]` about `axis`."""
    angle = degrees[:, None] * (math.pi / 180)
    first, second = points[..., (axis + 1) % 3], points[..., (axis + 2) % 3]
    cos, sin = angle.cos(), angle.sin()
    rotated = first * cos - second * sin, first * sin + second * cos
    return torch.stack([points[..., axis], *rotated], dim=-1).roll(axis, dims=-1)


def augment_pswe(points: Tensor, generator: Generator, up: int = 2) -> Tensor:
    """Scales each axis by 2/3 to 3/2, shifts it by up to 0.2, and rotates by up to 30 degrees."""
    scale = uniform(2 / 3, 3 / 2, len(points), 1, 3, generator=generator).to(points)
    shift = uniform(-0.2, 0.2, len(points), 1, 3, generator=generator).to(points)
    degrees = uniform(-30, 30, len(points), generator=generator).to(points)
    return rotate(points * scale + shift, degrees, up)


def augment_umbc(points: Tensor, generator: Generator, up: int = 2) -> Tensor:
    """Rotates about the vertical axis by up to 18 degrees. The paper gives no range."""
    return rotate(points, uniform(-18, 18, len(points), generator=generator).to(points), up)


# Each is called with the points, a generator and the index of the vertical axis.
AUGMENTATIONS: dict[str, Callable[[Tensor, Generator, int], Tensor]] = {
    "none": lambda points, generator, up: points,
    "pswe": augment_pswe,
    "umbc": augment_umbc,
}
