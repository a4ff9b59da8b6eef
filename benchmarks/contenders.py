"""What is timed: our operators, PyG's, and the plain-torch versions of ours."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch_geometric.nn.aggr import (
    MaxAggregation,
    MeanAggregation,
    MultiAggregation,
    SortAggregation,
)

from benchmarks import attention_baselines as padded
from benchmarks import sort_baselines as plain
from benchmarks.workloads import Workload
from pyg_setpool import (
    ISAB,
    FSPoolAggregation,
    LearnedQuantileAggregation,
    PMAAggregation,
    PSWEAggregation,
    SSEAggregation,
    UMBCAggregation,
    use_backend,
)

QUANTILES, MULTI = "Learned quantiles", "mean, sum and max"
PLAIN = ("torch backend", "padded", "set by set")


@dataclass(frozen=True)
class Contender:
    module: torch.nn.Module
    pool: Callable[..., Tensor]  # of x, index and the number of sets
    agrees_with: str | None = None
    slow: bool = False  # takes part in the first rounds only
    per_element: bool = False  # gives a row for each element, not each set
    widening: int = 1  # of the output over the input
    width: int | None = None  # of the output, where it is no multiple of the input's
    weights: str | None = None  # "fixed", or "learned" for weights that need a gradient
    tolerance: float | None = None  # of its agreement, in place of that of the dtype
    dtype: torch.dtype | None = None  # of its input, in place of that of the batch


@torch.no_grad()
def trained_pswe(workload: Workload, quantiles: str = "linear") -> PSWEAggregation:
    """A reference that was still in order would save us a sort."""
    pool = PSWEAggregation(
        workload.channels, num_ref_points=workload.mean_size, quantiles=quantiles
    )
    pool.theta.normal_()
    pool.reference.normal_()
    return pool


@torch.no_grad()
def trained_quantiles(channels: int) -> LearnedQuantileAggregation:
    """No longer the mean, which it starts as."""
    pool = LearnedQuantileAggregation(channels)
    for parameter in pool.parameters():
        parameter.normal_(std=0.2)
    return pool


def sort_contenders(workload: Workload) -> dict[str, Contender]:
    channels = workload.channels
    sort = SortAggregation(k=workload.mean_size)
    product = torch.nn.Linear(channels, channels, bias=False)
    pswe = trained_pswe(workload)

    def sort_pool(x: Tensor, index: Tensor, num_sets: int) -> Tensor:
        return sort(*plain.grouped(x, index), dim_size=num_sets)

    contenders = {
        "mean": as_contender(MeanAggregation()),
        "max": as_contender(MaxAggregation()),
        MULTI: replace(as_contender(MultiAggregation(["mean", "sum", "max"])), widening=3),
        QUANTILES: as_contender(trained_quantiles(channels)),
        "SortAggregation": Contender(sort, sort_pool, slow=True, widening=sort.k),
        "slicing product": Contender(product, lambda x, *_: product(x), per_element=True),
    }
    for name, pool, dense, by_set in (
        ("FSPool", FSPoolAggregation(channels), plain.fspool_padded, plain.fspool_by_set),
        ("PSWE", pswe, plain.pswe_padded, plain.pswe_by_set),
    ):
        contenders[name] = ours = as_contender(pool)
        versions = use_backend("torch")(ours.pool), partial(dense, pool), partial(by_set, pool)
        for label, version in zip(PLAIN, versions, strict=True):
            contenders[f"{name}, {label}"] = Contender(pool, version, name, slow=True)
    return contenders


def bfloat16_contenders(known: dict[str, Contender], products: bool) -> dict[str, Contender]:
    """FSPool on bfloat16 input. With ``products``, also PSWE and its product under autocast."""
    found = {"FSPool, bfloat16": replace(known["FSPool"], dtype=torch.bfloat16)}
    for name in ("PSWE", "slicing product") if products else ():
        cast = torch.autocast("cpu", torch.bfloat16, cache_enabled=False)(known[name].pool)
        found[f"{name}, bfloat16"] = replace(known[name], pool=cast, slow=True)
    return found


def attention_contenders(workload: Workload, reference: bool = False) -> dict[str, Contender]:
    """With ``reference``, our torch backend is a further baseline."""
    channels, contenders = workload.channels, {}
    one = PMAAggregation(channels, heads=4)
    many = PMAAggregation(channels, workload.mean_size, heads=4, readout="weighted")
    isab, umbc = ISAB(channels, heads=4), UMBCAggregation(channels, slot_type="deterministic")
    for name, module, baseline in (
        ("PMA", one, partial(padded.pma_pyg, padded.pyg_twin(one))),
        ("PMA with many seeds", many, partial(padded.pma_padded, many)),
        ("ISAB", isab, partial(padded.isab_padded, isab)),
        ("UMBC", umbc, partial(padded.umbc_padded, umbc)),
    ):
        contenders[name] = ours = replace(as_contender(module), per_element=module is isab)
        contenders[f"{name}, padded"] = replace(ours, pool=baseline, agrees_with=name)
        if reference:
            version = use_backend("torch")(ours.pool)
            contenders[f"{name}, {PLAIN[0]}"] = replace(ours, pool=version, agrees_with=name)
    return contenders


def latency_contenders(workload: Workload) -> dict[str, Contender]:
    """Mean pooling and three of ours, each with a padded version to check it."""
    known = sort_contenders(workload) | attention_contenders(workload)
    names = (name + version for name in ("FSPool", "PSWE", "PMA") for version in ("", ", padded"))
    return {name: known[name] for name in ("mean", *names)}


def streaming_pools(channels: int) -> dict[str, torch.nn.Module]:
    pools = PMAAggregation(channels, heads=4), SSEAggregation(channels), UMBCAggregation(channels)
    return {name: pool.eval() for name, pool in zip(("PMA", "SSE", "UMBC"), pools, strict=True)}


def as_contender(module: torch.nn.Module) -> Contender:
    def pool(x: Tensor, index: Tensor, num_sets: int, **weight: Tensor) -> Tensor:
        return module(x, index, dim_size=num_sets, **weight)

    return Contender(module, pool)
