"""Checks, times and weighs forward plus backward passes."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from benchmarks.contenders import Contender
from benchmarks.memory import peak_megabytes, release_free_pages
from benchmarks.workloads import Batch, Workload

TOLERANCE = 1e-3  # of a tensor's largest entry: float32 sums of 100,000 terms differ by about 1e-4


class DisagreementError(Exception):
    pass


@dataclass(frozen=True)
class Measurement:
    seconds: dict[tuple[str, int], np.ndarray]  # by contender and threads, one entry a round
    megabytes: dict[str, float]


class _Step:
    """A forward and backward pass, with everything that should not be timed made beforehand."""

    def __init__(self, contender: Contender, batch: Batch, upstream: Tensor) -> None:
        self.contender, self.batch, self.upstream = contender, batch, upstream
        self.inputs = [batch.x.clone().requires_grad_(), *contender.module.parameters()]

    def __call__(self) -> list[Tensor]:
        out = self.contender.pool(self.inputs[0], self.batch.index, self.batch.num_sets)
        return [out.detach(), *torch.autograd.grad(out, self.inputs, self.upstream)]

    def seconds(self) -> float:
        start = time.perf_counter()
        results = self()
        elapsed = time.perf_counter() - start
        del results
        return elapsed


def _step(name: str, contender: Contender, batch: Batch) -> _Step:
    rows = len(batch.x) if name == "slicing product" else batch.num_sets
    width = batch.x.size(1) * getattr(contender.module, "k", 1)
    upstream = torch.randn(rows, width, generator=torch.Generator().manual_seed(0))
    return _Step(contender, batch, upstream)


def check_agreement(contenders: dict[str, Contender], batch: Batch, threads: list[int]) -> None:
    """Raises unless each plain-torch version gives the values and gradients that ours does at
    every thread count. Also warms everything up."""
    ours, checked = defaultdict(list), {contender.agrees_with for contender in contenders.values()}
    for name, contender in contenders.items():
        for count in threads if name in checked else threads[-1:]:
            torch.set_num_threads(count)
            results = _step(name, contender, batch)()
            if name in checked:
                ours[name].append(results)
        for expected in ours[contender.agrees_with]:
            for i, (a, b) in enumerate(zip(expected, results, strict=True)):
                if not (a - b).abs().max() <= TOLERANCE * b.abs().max():
                    what = "values" if i == 0 else f"gradient {i}"
                    raise DisagreementError(f"'{name}' and ours differ in {what}")


def measure(
    workload: Workload, contenders: dict[str, Contender], threads: list[int], rounds: int
) -> Measurement:
    """In each round the contenders get one fresh batch, and take their turns in a fresh order."""
    rng = np.random.default_rng(0)
    batch = workload.draw(rng)
    check_agreement(contenders, batch, threads)
    megabytes = {name: peak_megabytes(_step(name, c, batch)) for name, c in contenders.items()}

    seconds = defaultdict(list)
    for turn in range(rounds):
        batch = workload.draw(rng)
        names = [
            n for n, c in contenders.items() if turn < workload.slow_rounds or not c.agrees_with
        ]
        for count in rng.permutation(threads).tolist():
            torch.set_num_threads(count)
            for name in rng.permutation(names).tolist():
                seconds[name, count].append(_step(name, contenders[name], batch).seconds())
    return Measurement({key: np.array(times) for key, times in seconds.items()}, megabytes)


def measure_growth(workload: Workload, contender: Contender, rounds: int) -> tuple[float, float]:
    """The factors by which time and memory grow with ten times the sets, on one thread."""

    def seconds(batch: Batch) -> float:
        step = _step("", contender, batch)
        # glibc recycles blocks below 32 MB only. Without this, only the larger batch would pay
        # for fresh pages, and the factor would describe the allocator.
        release_free_pages()
        return step.seconds()

    torch.set_num_threads(1)
    rng, factors = np.random.default_rng(0), []
    for _ in range(rounds):
        sizes = workload.draw_sizes(rng)
        few, many = workload.fill(sizes), workload.fill(np.tile(sizes, 10))
        factors.append(seconds(many) / seconds(few))
    small, large = (peak_megabytes(_step("", contender, batch)) for batch in (few, many))
    return float(np.median(factors)), large / small


_FIRST_CALL = """
import time, torch, pyg_setpool
x = torch.randn(100, 16, requires_grad=True)
start = time.perf_counter()
with pyg_setpool.use_backend("numba"):
    pyg_setpool.FSPoolAggregation(16)(x).sum().backward()
    pyg_setpool.PSWEAggregation(16)(x).sum().backward()
print(time.perf_counter() - start)
"""


def measure_start() -> tuple[float, float]:
    """Seconds for the first calls of a process with an empty kernel cache, and of the next one."""
    with tempfile.TemporaryDirectory() as cache:
        command, env = [sys.executable, "-c", _FIRST_CALL], os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, warm = (float(subprocess.check_output(command, env=env)) for _ in range(2))
    return cold, warm
