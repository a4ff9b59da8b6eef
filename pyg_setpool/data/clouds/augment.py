"""Augmentations of a batch `[B, P, 3]`. Each cloud gets its own draw from a CPU generator."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from pyg_setpool.data.draws import choose, uniform
from pyg_setpool.data.errors import DataError


def subsample(points: Tensor, count: int, generator: Generator) -> Tensor:
    """`count` distinct points of each cloud, `[B, count, 3]`."""
    if not 0 < count <= points.size(1):
        raise DataError(
            f"Cannot take {count} points from clouds of {points.size(1)}. "
            f"Ask for 1 to {points.size(1)}."
        )
    return take(points, choose(points, count, generator))


def fixed_sample(points: Tensor, count: int) -> Tensor:
    """At most `count` points of each cloud: always the same, whatever else is in the batch."""
    places = torch.randperm(points.size(1), generator=Generator().manual_seed(0))[:count]
    return points[:, places.to(points.device)]


def take(points: Tensor, places: Tensor) -> Tensor:
    return points.take_along_dim(places[..., None], dim=1)


def rotate(points: Tensor, degrees: Tensor, axis: int) -> Tensor:
    """Turn each cloud by its angle in `degrees` `[B]` about `axis`."""
    angle = degrees[:, None] * (math.pi / 180)
    first, second = points[..., (axis + 1) % 3], points[..., (axis + 2) % 3]
    turned = first * angle.cos() - second * angle.sin(), first * angle.sin() + second * angle.cos()
    return torch.stack([points[..., axis], *turned], dim=-1).roll(axis, dims=-1)


def augment_pswe(points: Tensor, generator: Generator, up: int = 2) -> Tensor:
    """Scale each axis by 2/3 to 3/2, shift it by up to 0.2, and turn by up to 30 degrees."""
    scale = uniform(2 / 3, 3 / 2, len(points), 1, 3, generator=generator, like=points)
    shift = uniform(-0.2, 0.2, len(points), 1, 3, generator=generator, like=points)
    degrees = uniform(-30, 30, len(points), generator=generator, like=points)
    return rotate(points * scale + shift, degrees, up)


def augment_umbc(points: Tensor, generator: Generator, up: int = 2) -> Tensor:
    """Turn about the vertical. The paper gives no range; this one, 18 degrees, is a choice."""
    return rotate(points, uniform(-18, 18, len(points), generator=generator, like=points), up)


# Each is called with the points, a generator and `Clouds.up`.
AUGMENTATIONS: dict[str, Callable[[Tensor, Generator, int], Tensor]] = {
    "none": lambda points, generator, up: points,
    "pswe": augment_pswe,
    "umbc": augment_umbc,
}
