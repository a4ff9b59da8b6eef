"""Random draws from a CPU generator, so that a seed gives the same values on every device."""

import torch
from torch import Generator, Tensor


def uniform(low: float, high: float, *shape: int, generator: Generator, like: Tensor) -> Tensor:
    return torch.empty(shape).uniform_(low, high, generator=generator).to(like)


def choose(like: Tensor, count: int, generator: Generator) -> Tensor:
    """`[B, count]`: for each set of `like` `[B, N, *]`, distinct places in random order."""
    order = torch.rand(like.shape[:2], generator=generator).argsort(stable=True)
    return order[:, :count].to(like.device)
