"""Random draws from a CPU generator, so that a seed gives the same values on every device."""

import torch
from torch import Generator, Tensor


def uniform(low: float, high: float, *shape: int, generator: Generator, like: Tensor) -> Tensor:
    return torch.empty(shape).uniform_(low, high, generator=generator).to(like)


def choose(rows: int, size: int, count: int, generator: Generator, like: Tensor) -> Tensor:
    """`[rows, count]`: in each row, distinct places below `size`, in random order."""
    order = torch.rand(rows, size, generator=generator).argsort(stable=True)
    return order[:, :count].to(like.device)
