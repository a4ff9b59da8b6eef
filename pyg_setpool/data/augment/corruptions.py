"""The corruptions of ModelNet40-C (Sun et al., 2022) that need no mesh.

They use its severities, for clouds in the unit ball, but do not reproduce its files. Its generator
(https://github.com/jiachens/ModelNet40-C) randomises the amounts of rotation and shear, shears only
four pairs of axes, clips or renormalises the result, and corrupts 1,024 points. Here, the whole
cloud is corrupted before points are sampled from it.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Generator, Tensor

from pyg_setpool._checks import check_choice
from pyg_setpool.data.augment.clouds import rotate, take
from pyg_setpool.data.augment.sampling import choose, uniform
from pyg_setpool.data.errors import DataError


def corrupt(points: Tensor, name: str, severity: int, generator: Generator) -> Tensor:
    """Applies one of `CORRUPTIONS` to `points` `[B, P, 3]` at severity 1 to 5. P may change."""
    function, levels = CORRUPTIONS[check_choice("corruption", name, CORRUPTIONS)]
    if severity not in range(1, 6):
        raise ValueError(f"Expected a severity from 1 to 5, got {severity!r}")
    return function(points, levels[severity - 1], generator)


def _uniform(points: Tensor, bound: float, generator: Generator) -> Tensor:
    return points + uniform(-bound, bound, *points.shape, generator=generator).to(points)


def _gaussian(points: Tensor, sigma: float, generator: Generator) -> Tensor:
    return points + sigma * torch.randn(points.shape, generator=generator).to(points)


def _impulse(points: Tensor, divisor: int, generator: Generator) -> Tensor:
    index = choose(points, points.size(1) // divisor, generator)
    moves = 0.1 * _signs(*index.shape, 3, generator=generator).to(points)
    return points.scatter_add(1, index[..., None].expand_as(moves), moves)


def _background(points: Tensor, divisor: int, generator: Generator) -> Tensor:
    shape = len(points), points.size(1) // divisor, 3
    return torch.cat([points, uniform(-1, 1, *shape, generator=generator).to(points)], dim=1)


def _upsampling(points: Tensor, divisor: int, generator: Generator) -> Tensor:
    copies = take(points, choose(points, points.size(1) // divisor, generator))
    return torch.cat([points, _uniform(copies, 0.05, generator)], dim=1)


def _rotation(points: Tensor, degrees: float, generator: Generator) -> Tensor:
    for axis, signs in enumerate(_signs(3, len(points), generator=generator).to(points)):
        points = rotate(points, degrees * signs, axis)
    return points


def _shear(points: Tensor, amount: float, generator: Generator) -> Tensor:
    identity = torch.eye(3).to(points)
    signs = _signs(len(points), 3, 3, generator=generator).to(points)
    return points @ (identity + amount * signs * (1 - identity))


def _remove_patches(
    points: Tensor, num_patches: int, generator: Generator, *, size: int, num_removed: int
) -> Tensor:
    """Removes `num_removed` of the `size` points nearest to a random point, once per patch."""
    minimum = max(num_patches * num_removed + 1, (num_patches - 1) * num_removed + size)
    if points.size(1) < minimum:
        raise DataError(
            f"This corruption removes {num_patches * num_removed} points, and the clouds have "
            f"{points.size(1)}. Use at least {minimum} points, or a lower severity."
        )
    for _ in range(num_patches):
        centre = take(points, choose(points, 1, generator))
        patch = (points - centre).square().sum(-1).topk(size, largest=False).indices
        removed = patch.gather(1, choose(patch, num_removed, generator))
        keep = torch.ones_like(points[..., 0], dtype=torch.bool).scatter(1, removed, False)
        points = points[keep].view(len(points), points.size(1) - num_removed, 3)
    return points


def _signs(*shape: int, generator: Generator) -> Tensor:
    return 2 * torch.randint(2, shape, generator=generator) - 1


CORRUPTIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "uniform": (_uniform, (0.01, 0.02, 0.03, 0.04, 0.05)),
    "gaussian": (_gaussian, (0.01, 0.015, 0.02, 0.025, 0.03)),
    "impulse": (_impulse, (30, 25, 20, 15, 10)),
    "background": (_background, (45, 40, 35, 30, 20)),
    "upsampling": (_upsampling, (5, 4, 3, 2, 1)),
    "rotation": (_rotation, (2.5, 5, 7.5, 10, 15)),
    "shear": (_shear, (0.05, 0.1, 0.15, 0.2, 0.25)),
    "cutout": (partial(_remove_patches, size=30, num_removed=30), (2, 3, 5, 7, 10)),
    "density": (partial(_remove_patches, size=100, num_removed=75), (1, 2, 3, 4, 5)),
}
