"""The amortised clustering task of the UMBC paper (appendix B): Gaussian mixtures in the plane."""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from pyg_setpool._checks import check_choice, check_count
from pyg_setpool.data.augment.sampling import uniform

STREAMS = ("point", "class", "chunk", "one-each")
CHUNK_SIZE = 8


class Mixture(NamedTuple):
    """For each of B tasks, K Gaussians with diagonal covariances."""

    weights: Tensor  # [B, K], adding up to 1
    means: Tensor  # [B, K, D]
    variances: Tensor  # [B, K, D]

    def log_joint(self, x: Tensor) -> Tensor:
        """Returns `log p(x, component)`, `[B, N, K]`, for `x` `[B, N, D]`."""
        squares = (x[:, :, None] - self.means[:, None]).square() / self.variances[:, None]
        normalisers = (2 * math.pi * self.variances).log().sum(-1)
        weights = self.weights.clamp(min=torch.finfo(self.weights.dtype).tiny)  # a finite gradient
        return (weights.log() - normalisers / 2)[:, None] - squares.sum(-1) / 2

    def log_likelihood(self, x: Tensor) -> Tensor:
        """Returns each task's mean log-likelihood per point, `[B]`."""
        return self.log_joint(x).logsumexp(-1).mean(-1)


class Tasks(NamedTuple):
    x: Tensor  # [B, N, 2]
    labels: Tensor  # [B, N], each point's component
    truth: Mixture


def sample_weights(num_tasks: int, components: int, generator: Generator) -> Tensor:
    """Draws mixture weights `[B, K]` from a flat Dirichlet distribution."""
    shape = check_count("num_tasks", num_tasks), check_count("components", components)
    weights = torch.empty(shape).exponential_(generator=generator)
    return weights / weights.sum(1, keepdim=True)


def sample_tasks(num_tasks: int, size: int, generator: Generator, *, components: int = 4) -> Tasks:
    """Draws tasks of `size` points. A seed gives the same mixtures at every size."""
    weights = sample_weights(num_tasks, components, generator)
    means = uniform(-4, 4, *weights.shape, 2, generator=generator)
    variances = uniform(0.3, 0.6, *weights.shape, 2, generator=generator)

    labels = weights.multinomial(check_count("size", size), replacement=True, generator=generator)
    index = torch.arange(num_tasks)[:, None], labels
    noise = torch.randn(num_tasks, size, 2, generator=generator)
    x = means[index] + variances[index].sqrt() * noise
    return Tasks(x, labels, Mixture(weights, means, variances))


def stream(labels: Tensor, kind: str, generator: Generator) -> list[Tensor]:
    """Splits one task's points into chunks of indices, given their `labels` `[N]`.

    A chunk is one `"point"`, a whole `"class"`, a `"chunk"` of 8 random points, or `"one-each"`:
    one point of each class that has any left.
    """
    check_choice("kind", kind, STREAMS)
    order = torch.randperm(len(labels), generator=generator).to(labels.device)
    if kind in ("point", "chunk"):
        return list(order.split(1 if kind == "point" else CHUNK_SIZE))
    group = labels[order]
    if kind == "one-each":  # by the number of earlier points of the same class
        group = torch.nn.functional.one_hot(group).cumsum(0).gather(1, group[:, None])[:, 0]
    return [order[group == value] for value in group.unique()]
