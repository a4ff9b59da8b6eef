"""Encoders that turn an image into a set, and the network that pools it."""

import math

import torch
from torch import Tensor, nn

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.models.pools import make_pool
from pyg_setpool.bench.models.tasks import Task
from pyg_setpool.bench.settings import Settings
from pyg_setpool.transforms import grid_set, patch_set


def fourier_codes(pos: Tensor, channels: int, resolution: int) -> Tensor:
    """Returns `[N, channels]` for positions `[N, 2]` in [0, 1], on a grid of side `resolution`.

    As in Perceiver (Jaegle et al., 2021), the frequencies rise evenly from one period across the
    image to the grid's Nyquist frequency. Each gives sin(row), sin(column), cos(row), cos(column).
    """
    bands = torch.linspace(1, resolution / 2, math.ceil(channels / 4), device=pos.device)
    angles = math.pi * bands[:, None] * (2 * pos[:, None] - 1)  # [N, bands, 2]
    return torch.cat([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :channels]


def papers_mlp(width: int, hidden: int, layers: int) -> nn.Module:
    """Returns the patch encoder of the PSWE paper."""
    mlp = nn.Sequential()
    for _ in range(layers - 1):
        mlp += nn.Sequential(
            nn.Linear(width, hidden, bias=False), nn.BatchNorm1d(hidden), nn.LeakyReLU()
        )
        width = hidden
    return mlp.append(nn.Linear(width, hidden))


class Patches(nn.Module):
    """Applies an MLP to each patch, and adds a positional encoding (PSWE supplement, 2.5)."""

    def __init__(self, size: int, mlp: nn.Module) -> None:
        super().__init__()
        self.size, self.mlp = size, mlp

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        x, pos, index = patch_set(images, self.size)
        x = self.mlp(x).unflatten(0, (images.size(0), -1))  # all images share their positions
        codes = fourier_codes(pos[: x.size(1)], x.size(2), images.size(2) // self.size)
        return (x + codes).flatten(0, 1), index


class Grid(nn.Module):
    """Returns the cells of a network's feature map as a set."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.net(images)
        if not isinstance(maps, Tensor) or maps.dim() != 4:
            raise ValueError("a backbone for images must return one tensor, [B, C, h, w]")
        x, _, index = grid_set(maps)
        return x, index


class Network(nn.Module):
    """An encoder, a pool and a head. `example`, a batch of one image, determines the widths."""

    def __init__(self, encoder: nn.Module, settings: Settings, task: Task, example: Tensor) -> None:
        super().__init__()
        with torch.no_grad():
            set_size, channels = encoder.eval()(example)[0].shape
        if set_size < 2:
            raise BenchError("Each image becomes one element, not a set. Raise --image-size.")
        self.encoder = encoder.train()
        self.pool, width = make_pool(settings.pool, channels, set_size)
        self.head = task.head(width, settings)

    def forward(self, batch: Tensor) -> Tensor:
        return self.head(self.pool(*self.encoder(batch), dim_size=batch.size(0)))
