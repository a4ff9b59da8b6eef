"""The operators that the contract holds for. A new one joins with one line."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from pyg_setpool import (
    ISAB,
    SAB,
    DiffEMAggregation,
    FSPoolAggregation,
    FSWAggregation,
    GatedAttentionAggregation,
    LearnedQuantileAggregation,
    PMAAggregation,
    PSWEAggregation,
    SSEAggregation,
    StreamingPSWEAggregation,
    UMBCAggregation,
)
from tests import oracles
from tests.helpers import KERNELS, scramble

CHANNELS = 4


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


OPERATORS = {
    "fspool": Operator(FSPoolAggregation, oracles.fspool),
    "fspool-mean": Operator(lambda c: FSPoolAggregation(c, 3, reduce="mean"), oracles.fspool),
    "quantile": Operator(LearnedQuantileAggregation, oracles.learned_quantile),
    "fsw": Operator(FSWAggregation, oracles.fsw),
    "pswe": Operator(PSWEAggregation, oracles.pswe),
    "pswe-linear": Operator(lambda c: PSWEAggregation(c, 7, 5, quantiles="linear"), oracles.pswe),
    "pswe-slicer": Operator(lambda c: PSWEAggregation(c, 3, 4, slicer=_mlp(c)), oracles.pswe),
    "pswe-stream": Operator(lambda c: StreamingPSWEAggregation(c, 7, 5), oracles.streaming_pswe),
    "pma": Operator(PMAAggregation, oracles.pma, slack=2),
    "pma-seeds": Operator(lambda c: PMAAggregation(c, 9, 2, readout="weighted"), oracles.pma),
    "sse": Operator(SSEAggregation, oracles.sse),
    "sse-deep": Operator(lambda c: SSEAggregation(c, 6, [3, 2], readout="max"), oracles.sse),
    "umbc": Operator(lambda c: UMBCAggregation(c, 8), oracles.umbc),
    "umbc-parallel": Operator(_parallel_umbc, oracles.umbc),
    "gated": Operator(lambda c: GatedAttentionAggregation(c, 6), oracles.gated),
    "diffem": Operator(DiffEMAggregation, oracles.diffem, slack=5),
    "diffem-heads": Operator(
        lambda c: DiffEMAggregation(c, 2, heads=3, num_steps=2), oracles.diffem
    ),
}

# Settings near those above that keep the width, as most layers need of their aggregation.
KEEPING_WIDTH = {
    "pswe-linear": lambda c: PSWEAggregation(c, quantiles="linear"),
    "pswe-stream": lambda c: StreamingPSWEAggregation(c, num_ref_points=5),
    "sse": lambda c: SSEAggregation(c, readout="max"),
    "umbc": lambda c: UMBCAggregation(c, num_slots=3),
}
UNWEIGHTED = "fspool", "fspool-mean", "pswe-linear"  # which place ranks by their count

# Builders of all that is held to the points on devices and compilers.
MODULES = {name: operator.build for name, operator in OPERATORS.items()} | {
    "sab": lambda: scramble(SAB(CHANNELS, 2)).double(),
    "isab": lambda: scramble(ISAB(CHANNELS, 3, 2)).double(),
}
