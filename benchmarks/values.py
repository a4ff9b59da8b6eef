"""The sorting pools on values that crowd together or tie, as real activations do."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

import pyg_setpool as sp
from benchmarks.contenders import QUANTILES, Contender, as_contender, trained_quantiles
from benchmarks.measure import Measurement
from benchmarks.targets import OVER_NORMAL_VALUES, Figure, median_ratio
from benchmarks.workloads import Workload

# Each is made from the workload's normal values.
VALUES: dict[str, Callable[[Tensor], Tensor]] = {
    "a mask of -1e9": lambda x: x.masked_fill(x[:, :1] < -0.5, -1e9),
    "softmax": lambda x: (8 * x).softmax(1),
    "ReLU": torch.relu,
    "rounded to bfloat16": lambda x: x.bfloat16().to(x.dtype),
    "sorted": lambda x: x.T.contiguous().sort().values.T.contiguous(),
    "constant": torch.ones_like,
    "one huge outlier": lambda x: torch.cat([torch.full_like(x[:1], 1e30), x[1:]]),
}


def value_contenders(workload: Workload) -> dict[str, Contender]:
    """Returns a pool for each sort kernel, on each kind of values. PSWE uses FSPool's kernel."""
    quantiles = trained_quantiles(workload.channels)
    pools = {
        "FSPool": as_contender(sp.FSPoolAggregation(workload.channels)),
        QUANTILES: as_contender(quantiles),
        f"{QUANTILES} with weights": as_contender(quantiles, weights="fixed"),
    }
    return pools | {
        f"{name}, {kind}": replace(pool, values=values)
        for name, pool in pools.items()
        for kind, values in VALUES.items()
    }


def value_ratios(workload: str, measurement: Measurement) -> Iterator[Figure]:
    one = measurement.on(1)
    for name in one:
        for row in filter(one.__contains__, (f"{name}, {kind}" for kind in VALUES)):
            ratios = one[row] / one[name]
            yield median_ratio(f"{row} / normal", workload, ratios, at_most=OVER_NORMAL_VALUES)
