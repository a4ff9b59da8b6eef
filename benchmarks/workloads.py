"""Batches of sets shaped like those of common tasks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    x: Tensor
    index: Tensor
    num_sets: int


@dataclass(frozen=True)
class Workload:
    draw_sizes: Callable[[np.random.Generator], np.ndarray]
    mean_size: int
    rounds: int
    slow_rounds: int = 3  # the slowest contenders take part in these first rounds only
    channels: int = 256
    shuffled: bool = False
    device: str = "cpu"

    def draw(self, rng: np.random.Generator) -> Batch:
        return self.fill(self.draw_sizes(rng))

    def fill(self, sizes: np.ndarray) -> Batch:
        index = torch.repeat_interleave(torch.from_numpy(sizes).long())
        if self.shuffled:
            index = index[torch.randperm(len(index))]
        x = torch.randn(len(index), self.channels, device=self.device)
        return Batch(x, index.to(self.device), len(sizes))


WORKLOADS = {
    "molecules": Workload(lambda rng: rng.integers(10, 40, 256), 25, rounds=31),
    "proteins": Workload(lambda rng: rng.lognormal(3.3, 0.8, 32).clip(4, 620), 37, rounds=101),
    "threads": Workload(lambda rng: rng.lognormal(5.6, 0.95, 32).clip(6, 3782), 420, rounds=21),
    "clouds": Workload(lambda _: np.full(32, 1024), 1024, rounds=15),
    "slide": Workload(lambda _: np.array([100_000]), 100_000, rounds=5, slow_rounds=1),
    "neighbours": Workload(
        lambda rng: rng.integers(0, 11, 20_000),
        5,
        rounds=15,
        slow_rounds=2,
        channels=64,
        shuffled=True,
    ),
}
ONE_SET = Workload(lambda _: np.array([30]), 30, rounds=101)  # for latency, without gradients
