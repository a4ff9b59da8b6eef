"""What decides one row of results."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import torch

from pyg_setpool.bench.backbones import BACKBONES
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.pools import POOLS
from pyg_setpool.bench.protocols import PROTOCOLS
from pyg_setpool.data.features import KINDS


@dataclass(frozen=True)
class Settings:
    """The model and training defaults are those of the PSWE paper's graph experiments."""

    backbone: str = "gcn"
    pool: str = "pswe"
    protocol: str = "fair"
    features: str | None = None  # None: the first kind that the data has
    standardize: bool | None = None  # None: as the protocol has it
    hidden: int = 256
    layers: int = 3
    epochs: int = 20
    batch_size: int = 32
    lr: float = 1e-3
    folds: int = 10
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        _check_name("backbone", self.backbone, BACKBONES)
        _check_name("pool", self.pool, POOLS)
        _check_name("protocol", self.protocol, PROTOCOLS)
        if self.features is not None:
            _check_name("features", self.features, KINDS)
        least = {"hidden": 1, "layers": 1, "epochs": 1, "batch_size": 1, "folds": 2, "seed": 0}
        for name, bound in least.items():
            if (value := getattr(self, name)) < bound:
                flag = name.replace("_", "-")
                raise BenchError(f"--{flag} must be at least {bound}, not {value}.")
        if not 0 < self.lr < math.inf:
            raise BenchError(f"--lr must be a positive number such as 0.001, not {self.lr}.")


def choose_device(name: str) -> str:
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.ones(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # varies with torch's build
        raise BenchError(
            f"Device {name!r} is unknown or not available. "
            "Use --device auto, cpu, or a GPU that torch can see, such as cuda:0."
        ) from error
    return name


def _check_name(flag: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise BenchError(f"Unknown --{flag} {name!r}. Choose from {', '.join(known)}.")
