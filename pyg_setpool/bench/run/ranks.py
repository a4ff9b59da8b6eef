"""Shares folds among the processes that torchrun started."""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist

from pyg_setpool.bench.errors import BenchError

T = TypeVar("T")

_TIMEOUT = timedelta(days=30)  # a rank without work waits for the longest fold of the others
_runs = itertools.count()


def rank_and_world_size() -> tuple[int, int]:
    if all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR")):
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


class Ranks:
    """The processes of one run. Without a `store`, this process is the only one."""

    def __init__(self, store: Any = None, group: Any = None) -> None:
        self.store, self.group = store, group
        self.rank, self.world_size = (0, 1) if store is None else rank_and_world_size()
        self._rounds = itertools.count()

    def claim(self, items: Sequence[T]) -> Iterator[T]:
        """Yields each item on the one rank that asks for it first."""
        if self.store is None:
            yield from items
            return
        key = f"claimed/{next(self._rounds)}"
        while (index := self.store.add(key, 1) - 1) < len(items):
            yield items[index]

    def all_gather(self, value: T) -> list[T]:
        """Returns every rank's `value`."""
        values = [value] * self.world_size
        if self.store is not None:
            try:
                dist.all_gather_object(values, value, self.group)
            except RuntimeError as error:
                raise BenchError("Another rank has stopped. Its message says why.") from error
        return values


@contextmanager
def join_ranks() -> Iterator[Ranks]:
    """Connects to the other ranks, in a gloo group that is separate from any of the caller's."""
    rank, world_size = rank_and_world_size()
    if world_size == 1:
        yield Ranks()
        return
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)
    store = dist.PrefixStore(f"pyg-setpool/{restarts}/{next(_runs)}", _torchrun_store())
    with (
        _stdout_to_stderr()
    ):  # some versions of gloo report on connecting, which would break --json
        if dist.is_initialized():
            group = dist.new_group(backend="gloo", timeout=_TIMEOUT)
        else:
            dist.init_process_group("gloo", None, _TIMEOUT, world_size, rank, store)
            group = None
    try:
        yield Ranks(store, group)
    finally:
        dist.destroy_process_group(group)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirects the file descriptor, since C++ code does not write through `sys.stdout`."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


@functools.cache
def _torchrun_store() -> Any:
    return next(dist.rendezvous("env://"))[0]
