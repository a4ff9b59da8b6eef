"""Gives a second pass over the chunks the random numbers of the first."""

import pickle
import random
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch


class _Source(NamedTuple):
    get: Callable[[], bytes]
    set: Callable[[bytes], None]


def _of_torch(get: Callable, put: Callable) -> _Source:
    return _Source(
        lambda: get().numpy().tobytes(),
        lambda state: put(torch.frombuffer(bytearray(state), dtype=torch.uint8)),
    )


def _pickled(get: Callable, put: Callable) -> _Source:
    return _Source(lambda: pickle.dumps(get()), lambda state: put(pickle.loads(state)))


def _sources(chunks: Any) -> list[_Source]:
    sources = [
        _of_torch(torch.get_rng_state, torch.set_rng_state),
        _pickled(random.getstate, random.setstate),
        _pickled(np.random.get_state, np.random.set_state),
    ]
    return sources + [_of_torch(g.get_state, g.set_state) for g in _own_generators(chunks)]


def _own_generators(loader: Any) -> Iterable[torch.Generator]:
    if isinstance(generator := getattr(loader, "generator", None), torch.Generator):
        yield generator
    for name in "sampler", "batch_sampler":
        if (sampler := getattr(loader, name, None)) is not None:
            yield from _own_generators(sampler)


class Tape:
    """The states of all generators before those steps of a pass that drew from them."""

    def __init__(self, chunks: Any) -> None:
        self._sources = _sources(chunks)
        self._saved: dict[Hashable, list[tuple[_Source, bytes]]] = {}
        self._in_step: set[_Source] = set()  # those that a replay finds as the first pass did
        self.drew = False  # whether the last recorded step or fork drew from any

    def watch(self, device: torch.device) -> None:
        """Also follows the generator of ``device``."""
        if device.type != "cpu":
            module = torch.get_device_module(device)
            calls = module.get_rng_state, module.set_rng_state
            self._sources.append(_of_torch(*(partial(call, device=device) for call in calls)))

    @contextmanager
    def record(self, step: Hashable, repeats: bool) -> Iterator[None]:
        """``repeats`` promises that the replay draws just as much, so the next step that draws
        needs no record. Dropout alone therefore costs one record, however many chunks come."""
        before = [source.get() for source in self._sources]
        yield
        for source, state in self._drawn_since(before):
            if source not in self._in_step:
                self._saved.setdefault(step, []).append((source, state))
            (self._in_step.add if repeats else self._in_step.discard)(source)

    def rewind(self, step: Hashable) -> None:
        for source, state in self._saved.get(step, ()):
            source.set(state)

    @contextmanager
    def fork(self) -> Iterator[None]:
        """Leaves the generators as it found them."""
        before = [source.get() for source in self._sources]
        try:
            yield
        finally:
            for source, state in self._drawn_since(before):
                source.set(state)

    def _drawn_since(self, before: list[bytes]) -> list[tuple[_Source, bytes]]:
        """The generators that have moved on, each with its state ``before``. Sets ``drew``."""
        pairs = zip(self._sources, before, strict=True)
        drawn = [(source, state) for source, state in pairs if source.get() != state]
        self.drew = bool(drawn)
        return drawn
