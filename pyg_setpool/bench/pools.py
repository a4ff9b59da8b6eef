"""The pools that `--pool` names."""

import math
from collections.abc import Callable

from torch import nn
from torch_geometric.nn.aggr import MaxAggregation, MeanAggregation, SumAggregation

from pyg_setpool import (
    DiffEMAggregation,
    FSPoolAggregation,
    PMAAggregation,
    PSWEAggregation,
    SSEAggregation,
    UMBCAggregation,
)


def _fspool(channels: int, set_size: int) -> nn.Module:
    pool = FSPoolAggregation(channels, num_pieces=set_size)
    nn.init.xavier_uniform_(pool.weight)  # as in the PSWE paper; FSPool's own start is N(0, 1)
    return pool


# Each takes the width and the mean node count of the training graphs.
POOLS: dict[str, Callable[[int, int], nn.Module]] = {
    "mean": lambda channels, set_size: MeanAggregation(),
    "sum": lambda channels, set_size: SumAggregation(),
    "max": lambda channels, set_size: MaxAggregation(),
    "fspool": _fspool,
    "pswe": lambda channels, set_size: PSWEAggregation(channels, num_ref_points=set_size),
    "pma": lambda channels, set_size: PMAAggregation(channels, set_size, readout="weighted"),
    "sse": lambda channels, set_size: SSEAggregation(channels),
    "umbc": lambda channels, set_size: UMBCAggregation(channels, heads=math.gcd(4, channels)),
    "diffem": lambda channels, set_size: DiffEMAggregation(channels),
}
