"""Monte Carlo samples of UMBC's slot dropout, for point clouds and for clustering."""

from typing import TypeGuard

import torch
from torch import Tensor, nn

from pyg_setpool import UMBCAggregation
from pyg_setpool.streaming.state import State

SAMPLES = 10


def drops_slots(pool: nn.Module) -> TypeGuard[UMBCAggregation]:
    return isinstance(pool, UMBCAggregation) and pool.slot_dropout > 0


def sample_slots(pool: UMBCAggregation, state: State, count: int) -> Tensor:
    """Returns `[count, sets, width]`.

    Every call drops the same slots, so a set's prediction depends on neither batch nor stream.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return pool.sample(state, count)
