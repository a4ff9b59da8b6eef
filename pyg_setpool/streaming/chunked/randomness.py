"""Replays the random numbers of the first pass over the chunks in the second."""

import pickle
import random
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch


class _Generator(NamedTuple):
    get: Callable[[], bytes]
    set: Callable[[bytes], None]


def _torch_generator(get: Callable, put: Callable) -> _Generator:
    return _Generator(
        lambda: get().numpy().tobytes(),
        lambda state: put(torch.frombuffer(bytearray(state), dtype=torch.uint8)),
    )


def _python_generator(get: Callable, put: Callable) -> _Generator:
    return _Generator(lambda: pickle.dumps(get()), lambda state: put(pickle.loads(state)))


def _generators(chunks: Any) -> list[_Generator]:
    generators = [
        _torch_generator(torch.get_rng_state, torch.set_rng_state),
        _python_generator(random.getstate, random.setstate),
        _python_generator(np.random.get_state, np.random.set_state),
    ]
    return generators + [
        _torch_generator(g.get_state, g.set_state) for g in _loader_generators(chunks)
    ]


def _loader_generators(loader: Any) -> Iterable[torch.Generator]:
    if isinstance(generator := getattr(loader, "generator", None), torch.Generator):
        yield generator
    for name in "sampler", "batch_sampler":
        if (sampler := getattr(loader, name, None)) is not None:
            yield from _loader_generators(sampler)


class RNGTape:
    """Records the generators' states before each step of a pass that draws from them."""

    def __init__(self, chunks: Any) -> None:
        self._generators = _generators(chunks)
        self._saved: dict[Hashable, list[tuple[_Generator, bytes]]] = {}
        self._in_sync: set[_Generator] = set()  # those that need no rewinding in a replay
        self.last_step_drew = False  # whether the last record() or fork() drew numbers

    def watch(self, device: torch.device) -> None:
        """Also records the generator of ``device``."""
        if device.type != "cpu":
            module = torch.get_device_module(device)
            calls = module.get_rng_state, module.set_rng_state
            self._generators.append(
                _torch_generator(*(partial(call, device=device) for call in calls))
            )

    @contextmanager
    def record(self, step: Hashable, repeats: bool) -> Iterator[None]:
        """Saves the states from before this block, for ``rewind(step)``.

        ``repeats`` means that the replay draws as many numbers here, so the next step needs no
        saved state. Dropout alone therefore costs one, however many chunks there are.
        """
        before = [generator.get() for generator in self._generators]
        yield
        for generator, state in self._drawn_since(before):
            if generator not in self._in_sync:
                self._saved.setdefault(step, []).append((generator, state))
            (self._in_sync.add if repeats else self._in_sync.discard)(generator)

    def rewind(self, step: Hashable) -> None:
        for generator, state in self._saved.get(step, ()):
            generator.set(state)

    @contextmanager
    def fork(self) -> Iterator[None]:
        """Restores the generators after this block."""
        before = [generator.get() for generator in self._generators]
        try:
            yield
        finally:
            for generator, state in self._drawn_since(before):
                generator.set(state)

    def _drawn_since(self, before: list[bytes]) -> list[tuple[_Generator, bytes]]:
        """Returns the generators that have advanced, each with its earlier state."""
        pairs = zip(self._generators, before, strict=True)
        drawn = [(generator, state) for generator, state in pairs if generator.get() != state]
        self.last_step_drew = bool(drawn)
        return drawn
