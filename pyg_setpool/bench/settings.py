"""What a comparison is asked for."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.data.dataset import Source

_CHOICES = {"head": ("linear", "mlp"), "schedule": ("constant", "cosine")}


@dataclass(frozen=True)
class Settings:
    """What decides one row of results, beside the data.

    The defaults here are the PSWE paper's. A kind of data may have its own, in `Problem.defaults`.
    Fields that are None are not stored. So a new one that defaults to None keeps old folds valid.
    """

    backbone: str = "gcn"
    pool: str = "pswe"
    protocol: str = "fair"
    features: str | None = None  # None: detected from the data
    standardize: bool | None = None  # None: as the kind of data and the protocol have it
    hidden: int = 256
    layers: int = 3
    epochs: int = 20
    batch_size: int = 32
    lr: float = 1e-3
    folds: int = 10
    weight_decay: float | None = None
    lr_step: int | None = None  # the learning rate halves after so many epochs, again and again
    schedule: str | None = None  # None: constant
    patience: int | None = None
    tune: str | None = None  # such as "lr=0.001|0.01"
    # Each of these is for some kinds of data only, which also have the defaults.
    points: int | None = None
    test_points: str | None = None  # such as "100,1000"
    augment: str | None = None
    corruptions: str | None = None
    samples: int | None = None
    image_size: int | None = None
    steps: int | None = None
    head: str | None = None  # None: linear
    metric: str | None = None  # None: the task's own
    edge_features: bool | None = None
    chunk_size: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) is int and name not in ("lr", "weight_decay"):
                check_least(name, value, 1)
        if not 0 <= (self.weight_decay or 0) < math.inf:
            raise BenchError(f"--weight-decay must be 0 or more, not {self.weight_decay}.")
        if not 0 < self.lr < math.inf:
            raise BenchError(f"--lr must be a positive number such as 0.001, not {self.lr}.")
        for name, (default, other) in _CHOICES.items():  # a default is not stored
            check_name(name, value := getattr(self, name) or default, [default, other])
            object.__setattr__(self, name, None if value == default else value)
        object.__setattr__(self, "edge_features", self.edge_features or None)
        if self.schedule and self.lr_step:
            raise BenchError("--schedule cosine and --lr-step both lower the rate. Drop one.")
        for name in ("patience", "tune"):
            if getattr(self, name) and self.protocol == "paper":
                raise BenchError(f"--{name} needs validation data. Use --protocol fair.")

    def stored(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}

    def test_sizes(self) -> list[int]:
        return [int(size) for size in self.test_points.split(",")] if self.test_points else []


@dataclass(frozen=True)
class Options:
    """Where and how the folds run. None of this identifies a fold."""

    out: Path | None = None
    save: bool = False
    tensorboard: bool = False
    jobs: int = 1
    threads: int | None = None
    device: str = "auto"
    backend: str | None = None  # the caller's
    against: str | None = None  # the pool that differences are taken from

    def __post_init__(self) -> None:
        check_least("jobs", self.jobs, 1)
        check_least("threads", 1 if self.threads is None else self.threads, 1)
        for name in ("save", "tensorboard"):
            if getattr(self, name) and self.out is None:
                raise BenchError(f"--{name} needs a place for its files. Pass a folder as --out.")


class Comparison(NamedTuple):
    """One row for each source and settings, over all the seeds."""

    sources: list[Source]
    grid: list[Settings]
    seeds: list[int]
    options: Options
    given: frozenset[str]  # the settings that the user named


def check_name(flag: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise BenchError(f"Unknown --{flag} {name!r}. Choose from {', '.join(known)}.")


def check_least(name: str, value: int, bound: int) -> None:
    if value < bound:
        raise BenchError(f"--{name.replace('_', '-')} must be at least {bound}, not {value}.")
