"""Random draws from a CPU generator, so that a seed gives the same values on every device."""

import torch
from torch import Generator, Tensor


def uniform(low: float, high: float, *shape: int, generator: Generator) -> Tensor:
    """Returns uniform random numbers on the CPU."""
    return torch.empty(shape).uniform_(low, high, generator=generator)


def choose(sets: Tensor, count: int, generator: Generator) -> Tensor:
    """Returns `[B, count]` distinct random indices into each of the `sets` `[B, N, *]`."""
    order = torch.rand(sets.shape[:2], generator=generator).argsort(stable=True)
    return order[:, :count].to(sets.device)
