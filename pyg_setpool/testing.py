"""Checks for your own set encoders."""

import copy
import random
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

__all__ = ["assert_mini_batch_consistent"]

_METHODS = ("init_state", "update", "merge", "finalize")
_TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}

# Ways to combine the outputs [chunks, *], given the fraction of the set in each chunk.
_COMBINATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": lambda outs, fractions: torch.tensordot(fractions, outs, 1),
    "sum": lambda outs, fractions: outs.sum(0),
    "max": lambda outs, fractions: outs.amax(0),
    "min": lambda outs, fractions: outs.amin(0),
}


@torch.no_grad()
def assert_mini_batch_consistent(pool: Any, x: Tensor) -> None:
    """Raises ``AssertionError`` unless pooling the set ``x`` in chunks always gives ``pool(x)``.

    If ``pool`` has ``init_state``, ``update``, ``merge`` and ``finalize``, shuffled partitions of
    ``x`` are streamed in turn and merged in random trees, with empty and one-element chunks among
    them. Otherwise its outputs on the chunks must combine by a sum, a mean weighted by size, a
    maximum or a minimum.

    Every run starts from the same random state, so training mode can be checked too. Results must
    agree to 1e-9 of the largest output in float64, and to 1e-4 in float32. A pass is evidence for
    this ``x`` and these parameters, not a proof.

    Args:
        pool: A set encoder that can be called as ``pool(x)``.
        x: One set, ``[N, channels]``, of at least two elements.
    """
    if not isinstance(x, Tensor) or x.dtype not in _TOLERANCE or x.dim() != 2 or len(x) < 2:
        got = f"{x.dtype} {list(x.shape)}" if isinstance(x, Tensor) else type(x).__name__
        raise ValueError(
            f"Expected one floating-point set of at least 2 elements, got {got}. "
            f"Pass a tensor such as torch.randn(100, channels)"
        )
    missing = [name for name in _METHODS if not hasattr(pool, name)]
    if missing and "init_state" not in missing:
        raise TypeError(f"Expected a pool with init_state to stream. Add {', '.join(missing)}")

    if isinstance(pool, torch.nn.Module) and list(pool.buffers()):
        pool = copy.deepcopy(pool)  # batch norm must not learn from the check

    def run(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        with torch.random.fork_rng([] if x.is_cpu else [x.device], device_type=x.device.type):
            return function(*arguments).cpu().double()

    expected, rng = run(pool, x), random.Random(0)
    if not expected.isfinite().all():
        raise AssertionError("pool(x) is not finite, so nothing can be compared with it")

    errors: dict[str, list[Tensor]] = {}
    for chunks in _partitions(x, rng):
        if missing:
            filled = [chunk for chunk in chunks if len(chunk)]
            outs = torch.stack([run(pool, chunk) for chunk in filled])
            fractions = outs.new_tensor([len(chunk) / len(x) for chunk in filled])
            results = {name: combine(outs, fractions) for name, combine in _COMBINATIONS.items()}
        else:
            results = {"update": run(_stream, pool, chunks), "merge": run(_tree, pool, chunks, rng)}
        for name, result in results.items():
            if result.numel() != expected.numel():
                raise AssertionError(f"Chunks give shape {result.shape}, pool(x) {expected.shape}")
            errors.setdefault(name, []).append((result.flatten() - expected.flatten()).abs().max())

    allowed = _TOLERANCE[x.dtype] * float(expected.abs().max())
    worst = {name: float(torch.stack(values).max()) for name, values in errors.items()}
    # One way of combining outputs is enough, but a streaming pool must pass in every way.
    passed = [error <= allowed for error in worst.values()]
    if not (any(passed) if missing else all(passed)):
        found = ", ".join(f"{error:.2g} by {name}" for name, error in worst.items())
        raise AssertionError(
            f"{type(pool).__name__} is not mini-batch consistent: chunks differ from the whole set "
            f"by up to {found}, where {allowed:.2g} is allowed. Any set encoder streams as "
            f"UMBCAggregation(slot_encoder=...)"
        )


def _partitions(x: Tensor, rng: random.Random) -> Iterator[list[Tensor]]:
    n = len(x)
    singles = [0, *range(min(n, 64) + 1), n]
    for cuts in singles, *(sorted(rng.choices(range(n + 1), k=k)) for k in (0, 1, 1, 2, 4, 8, 16)):
        shuffled = x[rng.sample(range(n), n)]
        yield [shuffled[start:end] for start, end in pairwise([0, *cuts, n])]


def _stream(pool: Any, chunks: list[Tensor]) -> Tensor:
    state = pool.init_state(1)
    for chunk in chunks:
        state = pool.update(state, chunk)
    return pool.finalize(state)


def _tree(pool: Any, chunks: list[Tensor], rng: random.Random) -> Tensor:
    start = pool.init_state(1)  # copied, in case the pool changes its states in place
    states = [pool.update(copy.deepcopy(start), chunk) for chunk in chunks]
    while len(states) > 1:
        rng.shuffle(states)
        states.append(pool.merge(states.pop(), states.pop()))
    return pool.finalize(states[0])
