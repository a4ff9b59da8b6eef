"""What is timed: our operators, PyG's, and the plain-torch versions of ours."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch_geometric.nn.aggr import MaxAggregation, MeanAggregation, SortAggregation

from benchmarks import baselines
from benchmarks.workloads import Workload
from pyg_setpool import FSPoolAggregation, PSWEAggregation, use_backend

PLAIN = ("torch backend", "padded", "set by set")


@dataclass(frozen=True)
class Contender:
    module: torch.nn.Module
    pool: Callable[[Tensor, Tensor, int], Tensor]
    agrees_with: str | None = None


def make_contenders(workload: Workload) -> dict[str, Contender]:
    channels = workload.channels
    sort = SortAggregation(k=workload.mean_size)
    product = torch.nn.Linear(channels, channels, bias=False)
    pswe = PSWEAggregation(channels, num_ref_points=workload.mean_size)
    with (
        torch.no_grad()
    ):  # as after training: a reference that is still in order would save us a sort
        pswe.theta.normal_()
        pswe.reference.normal_()

    contenders = {
        "mean": _aggregation(MeanAggregation()),
        "max": _aggregation(MaxAggregation()),
        "SortAggregation": Contender(
            sort, lambda x, index, sets: sort(*baselines.grouped(x, index), dim_size=sets)
        ),
        "slicing product": Contender(product, lambda x, *_: product(x)),
    }
    for name, pool, padded, by_set in (
        ("FSPool", FSPoolAggregation(channels), baselines.fspool_padded, baselines.fspool_by_set),
        ("PSWE", pswe, baselines.pswe_padded, baselines.pswe_by_set),
    ):
        contenders[name] = _aggregation(pool)
        versions = (
            use_backend("torch")(contenders[name].pool),
            partial(padded, pool),
            partial(by_set, pool),
        )
        for label, version in zip(PLAIN, versions, strict=True):
            contenders[f"{name}, {label}"] = Contender(pool, version, agrees_with=name)
    return contenders


def _aggregation(module: torch.nn.Module) -> Contender:
    return Contender(module, lambda x, index, num_sets: module(x, index, dim_size=num_sets))
