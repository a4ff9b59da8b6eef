"""Where clustering tasks come from: generated mixtures, or the features of labelled images."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from pyg_setpool.bench.results.text import digest
from pyg_setpool.data.dataset import Split
from pyg_setpool.data.mixtures import Mixture, Tasks, sample_tasks, sample_weights

COMPONENTS = 4
TASKS = {"validation": 128, "test": 256}  # fixed, and the same for every model
_LEAST_VARIANCE = 1e-2  # as a share of a channel's variance: a class may have one image

Sampler = Callable[[int, int, Generator], Tasks]  # the number of tasks, and their size


class Units(NamedTuple):
    """Each channel's mean and standard deviation in training."""

    centre: Tensor
    scale: Tensor


class Mixtures:
    """Appendix B of the UMBC paper. No task is trained on twice."""

    width, metric, split = 2, "log_likelihood", "generated"

    def __init__(self, components: int) -> None:
        self.components = components
        self.name = "mixtures" + f"(components={components})" * (components != COMPONENTS)
        self.facts: dict[str, Any] = {"data_hash": digest(["plane", components])}
        self.headline = f"generated sets of points in the plane, from {components} Gaussians each"

    def hold_out(self, seed: int, validate: bool, trained: int) -> Split:
        """Tasks are numbered only to be counted. An epoch has `trained` of them."""
        ends = np.cumsum([TASKS["test"], TASKS["validation"] * validate, trained])
        test, validation, train = np.split(np.arange(ends[-1]), ends[:-1])
        return Split(train, validation, test)

    def units(self, ids: np.ndarray) -> Units:
        return Units(torch.zeros(2), torch.full((2,), 2.4))  # sqrt(8^2 / 12 + 0.45)

    def sampler(self, ids: np.ndarray) -> Sampler:
        return lambda *args: sample_tasks(*args, components=self.components)


class Classes:
    """Appendix E: a task mixes a few classes, and no class is in two parts of a split."""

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

    def hold_out(self, seed: int, validate: bool, trained: int) -> Split:
        """A fifth of the classes for the test and a tenth to validate, or those of one task."""
        count = len(self.classes)
        tested, validated = (max(self.components, round(count / share)) for share in (5, 10))
        order = np.random.default_rng(seed).permutation(self.classes)
        parts = np.split(order, [tested, tested + validated * validate])
        test, validation, train = (np.flatnonzero(np.isin(self.y, part)) for part in parts)
        return Split(train, validation, test)

    def units(self, ids: np.ndarray) -> Units:
        variance, mean = torch.var_mean(torch.from_numpy(self.features[ids]), 0, correction=0)
        return Units(mean, variance.where(variance > 0, 1).sqrt())

    def sampler(self, ids: np.ndarray) -> Sampler:
        """The truth of its tasks is the Gaussians of whole classes."""
        y = self.y[ids]
        members = [torch.from_numpy(self.features[ids[y == label]]) for label in np.unique(y)]
        means = torch.stack([x.mean(0) for x in members])
        variances = torch.stack([x.var(0, correction=0) for x in members])
        variances = variances.maximum(_LEAST_VARIANCE * self.units(ids).scale.square())

        def sample(count: int, size: int, generator: Generator) -> Tasks:
            luck = torch.rand(count, len(members), generator=generator)
            chosen = luck.argsort(stable=True)[:, : self.components]
            weights = sample_weights(count, self.components, generator)
            labels = weights.multinomial(size, replacement=True, generator=generator)
            x = torch.empty(count, size, self.width)
            for task, component in np.ndindex(count, self.components):
                own, here = members[chosen[task, component]], labels[task] == component
                # An image comes again only when its class is used up.
                order = torch.randperm(len(own), generator=generator)
                x[task, here] = own[order[torch.arange(int(here.sum())) % len(own)]]
            return Tasks(x, labels, Mixture(weights, means[chosen], variances[chosen]))

        return sample


Origin = Mixtures | Classes


def project(features: np.ndarray, width: int) -> np.ndarray:
    """To at most `width` channels, by one fixed random matrix with orthonormal columns.

    Narrower features are rotated too. After a ReLU, a channel may be all but constant in the
    training classes, and any other value in a held-out class would then swamp the likelihood.
    """
    shape = features.shape[1], min(width, features.shape[1])
    matrix = np.linalg.qr(np.random.default_rng(0).normal(size=shape))[0]
    return features @ matrix.astype(np.float32)
