"""The pools that the contract suite runs on: all of ``nn.POOLS``, and some other settings."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from pyg_setpool import (
    ISAB,
    SAB,
    DiffEMAggregation,
    FSPoolAggregation,
    GatedAttentionAggregation,
    PMAAggregation,
    PSWEAggregation,
    SSEAggregation,
    StreamingPSWEAggregation,
    UMBCAggregation,
)
from pyg_setpool import nn as pools
from tests import oracles
from tests.contract import example
from tests.helpers import KERNELS, scramble

CHANNELS = 4
POOLS = pools.POOLS | {"example": example.KernelMeanAggregation}


class Place(NamedTuple):
    device: str
    backend: str


PLACES = {"torch": Place("cpu", "torch")} | {k: Place(device, k) for k, device in KERNELS.items()}
if torch.cuda.is_available():
    PLACES["torch-cuda"] = Place("cuda", "torch")


class Operator(NamedTuple):
    make: Callable  # from a width to the operator
    formula: Callable  # from the operator and one set to its row
    slack: float = 1  # scales the tolerances of low precision, for formulas that amplify rounding

    def build(self, channels=CHANNELS, dtype=torch.float64):
        return scramble(self.make(channels)).to(dtype).eval()

    def expected(self, pool, x, index, num_sets):
        return oracles.pool_sets(self.formula, pool, x, index, num_sets)


def _mlp(channels):
    return nn.Sequential(nn.Linear(channels, 6), nn.Tanh(), nn.Linear(6, 3))


def _parallel_umbc(channels):
    options = {"activation": "slot-exp", "num_parallel": 2, "slot_dropout": 0.5}
    return UMBCAggregation(channels, 6, 2, 2, slot_encoder=FSPoolAggregation(6, 2), **options)


_FORMULAS = vars(oracles) | {"example": example.kernel_mean}
# Every pool at its defaults. The entries after it add other settings, or replace the defaults
# where those would make the tests slow or need more slack.
OPERATORS = {name: Operator(pool, _FORMULAS[name]) for name, pool in POOLS.items()} | {
    "fspool-mean": Operator(lambda c: FSPoolAggregation(c, 3, reduce="mean"), oracles.fspool),
    "pswe-linear": Operator(lambda c: PSWEAggregation(c, 7, 5, quantiles="linear"), oracles.pswe),
    "pswe-slicer": Operator(lambda c: PSWEAggregation(c, 3, 4, slicer=_mlp(c)), oracles.pswe),
    "streaming_pswe": Operator(lambda c: StreamingPSWEAggregation(c, 7, 5), oracles.streaming_pswe),
    "gated_attention": Operator(lambda c: GatedAttentionAggregation(c, 6), oracles.gated_attention),
    "pma": Operator(PMAAggregation, oracles.pma, slack=2),
    "pma-seeds": Operator(lambda c: PMAAggregation(c, 9, 2, readout="weighted"), oracles.pma),
    "sse-deep": Operator(lambda c: SSEAggregation(c, 6, [3, 2], readout="max"), oracles.sse),
    "umbc": Operator(lambda c: UMBCAggregation(c, 8), oracles.umbc),
    "umbc-parallel": Operator(_parallel_umbc, oracles.umbc),
    "diffem": Operator(DiffEMAggregation, oracles.diffem, slack=5),
    "diffem-heads": Operator(
        lambda c: DiffEMAggregation(c, 2, heads=3, num_steps=2), oracles.diffem
    ),
}
# `make test` runs the costliest tests on fewer cases: on POOLS, without the other settings; or on
# one pool per primitive; and on each device's default backend.
ONE_PER_PRIMITIVE = "pswe", "pma", "streaming_pswe"
KERNEL_PLACES = list(KERNELS)

# Settings near those above that keep the width, as most layers need of their aggregation.
KEEPING_WIDTH = {
    "pswe-linear": lambda c: PSWEAggregation(c, quantiles="linear"),
    "streaming_pswe": lambda c: StreamingPSWEAggregation(c, num_ref_points=5),
    "sse": lambda c: SSEAggregation(c, readout="max"),
    "umbc": lambda c: UMBCAggregation(c, num_slots=3),
}
UNWEIGHTED = [name for name, op in OPERATORS.items() if not op.make(CHANNELS)._supports_weight()]

# The pools and the set layers, for the tests of devices and compilers.
MODULES = {name: operator.build for name, operator in OPERATORS.items()} | {
    "sab": lambda: scramble(SAB(CHANNELS, 2)).double(),
    "isab": lambda: scramble(ISAB(CHANNELS, 3, 2)).double(),
}
