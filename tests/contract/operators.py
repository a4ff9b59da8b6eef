"""The operators that the contract holds for. A new one joins with one line."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from pyg_setpool import FSPoolAggregation, PSWEAggregation
from tests import oracles
from tests.helpers import scramble

CHANNELS = 4


class Operator(NamedTuple):
    make: Callable  # from a width to the operator
    formula: Callable  # from the operator and one set to its row

    def build(self, channels=CHANNELS, dtype=torch.float64):
        return scramble(self.make(channels)).to(dtype).eval()

    def expected(self, pool, x, index, num_sets):
        return oracles.pool_sets(self.formula, pool, x, index, num_sets)


def _mlp(channels):
    return nn.Sequential(nn.Linear(channels, 6), nn.Tanh(), nn.Linear(6, 3))


OPERATORS = {
    "fspool": Operator(FSPoolAggregation, oracles.fspool),
    "fspool-mean": Operator(lambda c: FSPoolAggregation(c, 3, reduce="mean"), oracles.fspool),
    "pswe": Operator(PSWEAggregation, oracles.pswe),
    "pswe-bary": Operator(
        lambda c: PSWEAggregation(c, 7, 5, quantiles="barycentric"), oracles.pswe
    ),
    "pswe-slicer": Operator(lambda c: PSWEAggregation(c, 3, 4, slicer=_mlp(c)), oracles.pswe),
}
