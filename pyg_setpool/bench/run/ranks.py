"""Share folds among the processes that torchrun started, and choose devices and backend."""

import functools
import itertools
import json
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import torch

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.ops.backend import choose_backend, requested_backend, use_backend

T = TypeVar("T")
_runs = itertools.count()


def whereabouts() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR")):
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


class Ranks:
    """Folds share no tensors, so torchrun's key-value store is all that the ranks need."""

    def __init__(self) -> None:
        self.rank, self.count = whereabouts()
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)
        self.prefix = f"pyg-setpool/{restarts}/{next(_runs)}"

    def claim(self, items: Sequence[T]) -> Iterator[T]:
        """Each item goes to the one rank that asks first."""
        if self.count == 1:
            yield from items
            return
        while (place := _store().add(f"{self.prefix}/claimed", 1) - 1) < len(items):
            yield items[place]

    def exchange(self, topic: str, mine: Any) -> list[Any]:
        """Waits for every rank's JSON value."""
        if self.count == 1:
            return [mine]
        text = json.dumps(mine)
        pieces = [text[start : start + 2**20] for start in range(0, len(text), 2**20)]
        for number, piece in enumerate(pieces):  # the store limits a value to 8 MB
            _store().set(f"{self.prefix}/{topic}/{self.rank}/{number}", piece)
        _store().set(f"{self.prefix}/{topic}/{self.rank}", str(len(pieces)))
        values = []
        for key in self._await(topic):
            count = int(_store().get(key))
            values.append(json.loads(b"".join(_store().get(f"{key}/{i}") for i in range(count))))
        _store().set(f"{self.prefix}/{topic}/read/{self.rank}", "")
        if self.rank == 0:  # whose machine holds the store, and so must stay to the end
            self._await(f"{topic}/read")
        return values

    def _await(self, topic: str) -> list[str]:
        keys = [f"{self.prefix}/{topic}/{rank}" for rank in range(self.count)]
        while not _store().check(keys):  # the store's own wait times out, and ignores Ctrl-C
            time.sleep(0.05)
        return keys


@functools.cache
def _store() -> Any:
    return next(torch.distributed.rendezvous("env://"))[0]


def choose_devices(name: str, jobs: int) -> list[str]:
    """One for each job. Without a number, GPUs are dealt out to a machine's ranks and jobs."""
    if name in ("auto", "cuda") and torch.cuda.is_available():
        first = int(os.environ.get("LOCAL_RANK", 0)) * jobs
        return [f"cuda:{(first + job) % torch.cuda.device_count()}" for job in range(jobs)]
    name = "cpu" if name == "auto" else name
    try:
        torch.ones(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # varies with torch's build
        raise BenchError(
            f"Device {name!r} is unknown or not available. "
            "Use --device auto, cpu, or a GPU that torch can see, such as cuda:0."
        ) from error
    return [name] * jobs


def check_backend(name: str | None, device: str) -> str:
    """`name`, or else what the caller asks for, once it is known to run on `device`."""
    try:
        name = requested_backend() if name is None else name
        with use_backend(name):
            for primitive in ("sort", "attend") if name != "auto" else ():  # it tries the kernels
                choose_backend(torch.device(device), primitive)
    except (ValueError, RuntimeError) as error:
        raise BenchError(f"{error}.") from error
    return name
