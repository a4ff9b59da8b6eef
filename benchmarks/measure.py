"""Checks that contenders agree, and measures their time and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks.contenders import Contender
from benchmarks.memory import peak_megabytes
from benchmarks.workloads import Batch, Workload

# Relative to a tensor's largest entry. Float32 sums of 100,000 terms differ by about 1e-4.
TOLERANCE = {torch.float32: 1e-3, torch.float64: 1e-9}
CHUNK = 4096
FLOOR = "floor"
_BURST = 20  # calls that are timed together, where one is too short


class DisagreementError(Exception):
    pass


@dataclass(frozen=True)
class Measurement:
    seconds: dict[tuple[str, int], np.ndarray]  # by contender and threads, one entry per round
    megabytes: dict[str, float]
    left_out: Sequence[str] = ()  # the baselines that were not timed, with the reasons

    def on(self, threads: int) -> dict[str, np.ndarray]:
        return {name: times for (name, count), times in self.seconds.items() if count == threads}


def make_step(contender: Contender, batch: Batch) -> Callable[[], list[Tensor]]:
    """Returns a function that runs one forward and backward pass on inputs made in advance."""
    x = contender.values(batch.x).to(contender.dtype or batch.x.dtype).requires_grad_()
    rows = len(x) if contender.per_element else batch.num_sets
    generator = torch.Generator().manual_seed(0)
    upstream = torch.randn(rows, contender.width or x.size(1), generator=generator).to(x)
    inputs, extra = [x, *contender.module.parameters()], {}
    if contender.weights:
        extra["weight"] = 0.5 + torch.rand(len(x), generator=generator).to(x)
    if contender.weights == "learned":
        inputs.append(extra["weight"].requires_grad_())

    def step() -> list[Tensor]:
        out = contender.pool(x, batch.index, batch.num_sets, **extra)
        return [out.detach(), *torch.autograd.grad(out, inputs, upstream)]

    return step


def make_floor(batch: Batch) -> Callable[[], list[Tensor]]:
    """Returns a lower bound for any pool: reading the input, and filling a buffer of its size."""
    gradient, x = torch.zeros_like(batch.x), batch.x.clone()
    return lambda: [x.sum(), gradient.fill_(1)]


def time_call(work: Callable[[], object]) -> float:
    synchronize = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    synchronize()
    start = time.perf_counter()
    results = work()
    synchronize()
    elapsed = time.perf_counter() - start
    del results  # only now, so that freeing them is not timed
    return elapsed


def compare_results(
    name: str, results: list[Tensor], ours: list[Tensor], tolerance: float | None = None
) -> None:
    for i, (a, b) in enumerate(zip(ours, results, strict=True)):
        if not (a - b).abs().max() <= (tolerance or TOLERANCE[a.dtype]) * b.abs().max():
            what = "values" if i == 0 else f"gradient {i}"
            raise DisagreementError(f"'{name}' and ours differ in {what}")


def check_agreement(contenders: dict[str, Contender], batch: Batch, threads: list[int]) -> None:
    """Raises unless each baseline gives our values and gradients, at every thread count."""
    ours, checked = defaultdict(list), {contender.agrees_with for contender in contenders.values()}
    for name, contender in contenders.items():
        contender.module.to(batch.x)
        for count in threads if name in checked else threads[-1:]:
            torch.set_num_threads(count)
            results = make_step(contender, batch)()
            if name in checked:
                ours[name].append(results)
        contender.module.float()
        for expected in ours[contender.agrees_with]:
            compare_results(name, results, expected, contender.tolerance)


def measure(
    workload: Workload,
    contenders: dict[str, Contender],
    threads: list[int],
    rounds: int,
    check_in: torch.dtype,
    threaded_rounds: int,
    inputs_first: bool = False,
) -> Measurement:
    """Times the contenders in rounds, each with a new batch and in a new random order.

    Only the first ``threaded_rounds`` are also run on more than one thread. With
    ``inputs_first``, all inputs of a round are made before any is timed, so that a contender whose
    input takes long to make does not start with colder caches than the others.
    """

    def takes_part(name: str, round_: int, count: int) -> bool:
        if name != FLOOR and contenders[name].slow:
            return round_ < (workload.slow_rounds if count == 1 else 1)
        return count == 1 or round_ < threaded_rounds

    rng = np.random.default_rng(0)
    batch = workload.draw(rng)
    check_agreement(contenders, replace(batch, x=batch.x.to(check_in)), threads)
    megabytes = {
        name: peak_megabytes(make_step(c, batch), workload.device) for name, c in contenders.items()
    }

    makers = {FLOOR: make_floor} | {name: partial(make_step, c) for name, c in contenders.items()}
    seconds = {(name, count): [] for name in makers for count in threads}
    for round_ in range(rounds):
        batch = workload.draw(rng)
        for count in rng.permutation(threads).tolist():
            torch.set_num_threads(count)
            names = rng.permutation([n for n in makers if takes_part(n, round_, count)]).tolist()
            steps = {name: makers[name](batch) for name in names if inputs_first}
            for name in names:
                seconds[name, count].append(time_call(steps.get(name) or makers[name](batch)))
    return Measurement({key: np.array(times) for key, times in seconds.items()}, megabytes)


def measure_latency(
    workload: Workload, contenders: dict[str, Contender], rounds: int
) -> dict[str, np.ndarray]:
    """Returns the seconds per call without gradients, on one thread. Baselines are only checked."""

    @torch.no_grad()
    def burst(contender: Contender, batches: list[Batch]) -> list[Tensor]:
        return [contender.pool(batch.x, batch.index, batch.num_sets) for batch in batches]

    rng = np.random.default_rng(0)
    check_agreement(contenders, workload.draw(rng), [1])
    seconds = {name: [] for name, c in contenders.items() if c.agrees_with is None}
    for _ in range(rounds):
        batches = [workload.draw(rng) for _ in range(_BURST)]
        for name in rng.permutation(list(seconds)).tolist():
            seconds[name].append(time_call(partial(burst, contenders[name], batches)) / _BURST)
    return {name: np.array(times) for name, times in seconds.items()}


@torch.no_grad()
def measure_stream(workload: Workload, pool: torch.nn.Module, rounds: int) -> float:
    """Returns the time of streaming one set divided by that of pooling it at once."""

    def stream(x: Tensor) -> Tensor:
        state = pool.init_state(1)
        for chunk in x.split(CHUNK):
            state = pool.update(state, chunk)
        return pool.finalize(state)

    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    x = workload.draw(rng).x
    pool.to(x)
    compare_results("the stream", [stream(x)], [pool(x)])
    inputs = (workload.draw(rng).x for _ in range(rounds))
    return float(
        np.median([time_call(partial(stream, x)) / time_call(partial(pool, x)) for x in inputs])
    )


_FIRST_CALL = """
import time, torch, pyg_setpool
x = torch.randn(100, 16, requires_grad=True)
start = time.perf_counter()
with pyg_setpool.use_backend("numba"):
    pyg_setpool.FSPoolAggregation(16)(x).sum().backward()
    pswe = pyg_setpool.PSWEAggregation(16)
    torch.nn.init.normal_(pswe.reference)  # out of order, it needs a kernel of its own
    pswe(x).sum().backward()
print(time.perf_counter() - start)
"""


def measure_start() -> tuple[float, float]:
    """Returns the seconds of a process's first calls, with an empty and a full kernel cache."""
    with tempfile.TemporaryDirectory() as cache:
        command, env = [sys.executable, "-c", _FIRST_CALL], os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, warm = (float(subprocess.check_output(command, env=env)) for _ in range(2))
    return cold, warm
