"""The sources of clustering tasks: generated mixtures, or the features of labelled images."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from pyg_setpool.bench.results.text import digest
from pyg_setpool.data.datasets.mixtures import Mixture, Tasks, sample_tasks, sample_weights
from pyg_setpool.data.manifest import Split

COMPONENTS = 4
NUM_TASKS = {"validation": 128, "test": 256}  # fixed, and the same for every model
_MIN_VARIANCE = 1e-2  # relative to a channel's variance, as a class may have only one image

Sampler = Callable[[int, int, Generator], Tasks]  # the number of tasks, and their size


class Scaling(NamedTuple):
    """Each channel's mean and standard deviation in training."""

    centre: Tensor
    scale: Tensor


class Mixtures:
    """Generated mixtures, as in appendix B of the UMBC paper. Every training task is new."""

    width, metric, split = 2, "log_likelihood", "generated"

    def __init__(self, components: int) -> None:
        self.components = components
        self.name = "mixtures" if components == COMPONENTS else f"mixtures(components={components})"
        self.facts: dict[str, Any] = {"data_hash": digest(["plane", components])}
        self.headline = f"generated sets of points in the plane, from {components} Gaussians each"

    def make_split(self, seed: int, validate: bool, epoch_size: int) -> Split:
        """Returns placeholder ids, of which only the counts matter."""
        validated = NUM_TASKS["validation"] if validate else 0
        ends = np.cumsum([NUM_TASKS["test"], validated, epoch_size])
        test, validation, train = np.split(np.arange(ends[-1]), ends[:-1])
        return Split(train, validation, test)

    def scaling(self, ids: np.ndarray) -> Scaling:
        return Scaling(torch.zeros(2), torch.full((2,), 2.4))  # sqrt(8^2 / 12 + 0.45)

    def sampler(self, ids: np.ndarray) -> Sampler:
        return lambda *args: sample_tasks(*args, components=self.components)


class Classes:
    """Image features, as in appendix E. A task mixes a few classes, and splits share no class."""

    metric, split = "nll", "classes"

    def __init__(
        self, name: str, data_hash: str, features: np.ndarray, y: np.ndarray, components: int
    ) -> None:
        self.name, self.features, self.y, self.components = name, features, y, components
        self.width, self.classes = features.shape[1], np.unique(y)
        self.facts = {"data_hash": data_hash, "num_images": len(y), "num_features": self.width}
        self.headline = (
            f"{len(y)} images of {len(self.classes)} classes, as {self.width} features. "
            f"A set mixes {components} classes"
        )

    def make_split(self, seed: int, validate: bool, epoch_size: int) -> Split:
        """Holds out a fifth of the classes for testing and a tenth for validation, if enough."""
        count = len(self.classes)
        tested, validated = (max(self.components, round(count / share)) for share in (5, 10))
        order = np.random.default_rng(seed).permutation(self.classes)
        groups = np.split(order, [tested, tested + validated if validate else tested])
        test, validation, train = (np.flatnonzero(np.isin(self.y, group)) for group in groups)
        return Split(train, validation, test)

    def scaling(self, ids: np.ndarray) -> Scaling:
        variance, mean = torch.var_mean(torch.from_numpy(self.features[ids]), 0, correction=0)
        return Scaling(mean, variance.where(variance > 0, 1).sqrt())

    def sampler(self, ids: np.ndarray) -> Sampler:
        """Returns a sampler whose true mixtures have one Gaussian fitted to each class."""
        y = self.y[ids]
        members = [torch.from_numpy(self.features[ids[y == label]]) for label in np.unique(y)]
        means = torch.stack([x.mean(0) for x in members])
        variances = torch.stack([x.var(0, correction=0) for x in members])
        variances = variances.maximum(_MIN_VARIANCE * self.scaling(ids).scale.square())

        def sample(count: int, size: int, generator: Generator) -> Tasks:
            keys = torch.rand(count, len(members), generator=generator)
            chosen = keys.argsort(stable=True)[:, : self.components]
            weights = sample_weights(count, self.components, generator)
            labels = weights.multinomial(size, replacement=True, generator=generator)
            x = torch.empty(count, size, self.width)
            for task, component in np.ndindex(count, self.components):
                images, mask = members[chosen[task, component]], labels[task] == component
                # An image repeats only when its class is used up.
                order = torch.randperm(len(images), generator=generator)
                x[task, mask] = images[order[torch.arange(int(mask.sum())) % len(images)]]
            return Tasks(x, labels, Mixture(weights, means[chosen], variances[chosen]))

        return sample


TaskSource = Mixtures | Classes


def project(features: np.ndarray, width: int) -> np.ndarray:
    """Projects to at most `width` channels, with a fixed random orthonormal matrix.

    Narrower features are rotated too. After a ReLU, a channel may be nearly constant in the
    training classes, and any other value in a held-out class would then swamp the likelihood.
    """
    shape = features.shape[1], min(width, features.shape[1])
    matrix = np.linalg.qr(np.random.default_rng(0).normal(size=shape))[0]
    return features @ matrix.astype(np.float32)
