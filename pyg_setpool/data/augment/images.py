"""Augmentations of a batch `[B, C, H, W]`. Each image gets its own draw from a CPU generator."""

import math

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from pyg_setpool.data.augment.sampling import uniform


def flip(images: Tensor, generator: Generator, *, vertical: bool = False) -> Tensor:
    """Mirrors half of the images left to right or, if `vertical`, top to bottom."""
    chosen = (torch.rand(len(images), generator=generator) < 0.5).nonzero()[:, 0].to(images.device)
    mirrored = images.index_select(0, chosen).flip(2 if vertical else 3)
    return images.index_copy(0, chosen, mirrored)


def cutout(images: Tensor, generator: Generator, *, fraction: float = 0.25) -> Tensor:
    """Zeroes a box of `fraction` of each side, which may cross the edge (DeVries and Taylor)."""
    inside = []
    for length in images.shape[2:]:
        side = round(fraction * length)
        start = torch.randint(length, (len(images), 1), generator=generator) - side // 2
        offset = (torch.arange(length) - start).to(images.device)
        inside.append((offset >= 0) & (offset < side))
    return images.masked_fill(inside[0][:, None, :, None] & inside[1][:, None, None, :], 0)


def random_crop(images: Tensor, generator: Generator, *, min_area: float = 0.08) -> Tensor:
    """Resizes a random box to the full image. It covers at least `min_area`, at 3:4 to 4:3."""
    images = images if images.is_floating_point() else images.float()
    area = uniform(min_area, 1, len(images), 1, generator=generator).to(images)
    log_ratio = uniform(-1, 1, len(images), 1, generator=generator).to(images) * math.log(4 / 3)
    sides = (area * torch.cat([log_ratio, -log_ratio], dim=1).exp()).sqrt().clamp(max=1)
    centre = (1 - sides) * uniform(-1, 1, len(images), 2, generator=generator).to(images)
    theta = torch.cat([sides.diag_embed(), centre[..., None]], dim=2)
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
