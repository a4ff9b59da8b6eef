"""The pools that `--pool` names."""

from collections.abc import Callable

from torch import nn
from torch_geometric.nn.aggr import MaxAggregation, MeanAggregation, SumAggregation

from pyg_setpool import FSPoolAggregation, PSWEAggregation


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
}
