"""What is timed: our pools, PyG's, and plain-torch versions of ours."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch_geometric.nn import aggr

import pyg_setpool as sp
from benchmarks import attention_baselines as padded
from benchmarks import sort_baselines as plain
from benchmarks.workloads import Workload

QUANTILES, MULTI = "Learned quantiles", "mean, sum and max"
PLAIN = ("torch backend", "padded", "set by set")


@dataclass(frozen=True)
class Contender:
    module: torch.nn.Module
    pool: Callable[..., Tensor]  # takes x, index and the number of sets
    agrees_with: str | None = None
    slow: bool = False  # takes part in the first rounds only
    per_element: bool = False  # gives a row for each element, not each set
    width: int | None = None  # of the output, if it differs from the input's
    weights: str | None = None  # "fixed", or "learned" for weights that need a gradient
    tolerance: float | None = None  # overrides the dtype's tolerance
    dtype: torch.dtype | None = None  # overrides the batch's dtype
    values: Callable[[Tensor], Tensor] = torch.clone  # makes its input from the batch's


@torch.no_grad()
def trained_pswe(workload: Workload, quantiles: str = "linear") -> sp.PSWEAggregation:
    """Returns a PSWE whose parameters are random, as after training."""
    pool = sp.PSWEAggregation(
        workload.channels, num_ref_points=workload.mean_size, quantiles=quantiles
    )
    pool.theta.normal_()
    pool.reference.normal_()
    return pool


@torch.no_grad()
def trained_quantiles(channels: int) -> sp.LearnedQuantileAggregation:
    """Returns learned quantiles with random parameters, so that they differ from the mean."""
    pool = sp.LearnedQuantileAggregation(channels)
    for parameter in pool.parameters():
        parameter.normal_(std=0.2)
    return pool


def sort_contenders(workload: Workload) -> dict[str, Contender]:
    channels = workload.channels
    sort = aggr.SortAggregation(k=workload.mean_size)
    product = torch.nn.Linear(channels, channels, bias=False)
    pswe = trained_pswe(workload)

    def sort_pool(x: Tensor, index: Tensor, num_sets: int) -> Tensor:
        return sort(*plain.grouped(x, index), dim_size=num_sets)

    contenders = {
        "mean": as_contender(aggr.MeanAggregation()),
        "max": as_contender(aggr.MaxAggregation()),
        MULTI: as_contender(aggr.MultiAggregation(["mean", "sum", "max"]), width=3 * channels),
        QUANTILES: as_contender(trained_quantiles(channels)),
        "SortAggregation": Contender(sort, sort_pool, slow=True, width=sort.k * channels),
        "slicing product": Contender(product, lambda x, *_: product(x), per_element=True),
    }
    for name, pool, dense, by_set in (
        ("FSPool", sp.FSPoolAggregation(channels), plain.fspool_padded, plain.fspool_by_set),
        ("PSWE", pswe, plain.pswe_padded, plain.pswe_by_set),
    ):
        contenders[name] = ours = as_contender(pool)
        versions = sp.use_backend("torch")(ours.pool), partial(dense, pool), partial(by_set, pool)
        for label, version in zip(PLAIN, versions, strict=True):
            contenders[f"{name}, {label}"] = Contender(pool, version, name, slow=True)
    return contenders


def bfloat16_contenders(known: dict[str, Contender], products: bool) -> dict[str, Contender]:
    """Returns FSPool on bfloat16, and with ``products`` PSWE and its product under autocast."""
    found = {"FSPool, bfloat16": replace(known["FSPool"], dtype=torch.bfloat16)}
    for name in ("PSWE", "slicing product") if products else ():
        cast = torch.autocast("cpu", torch.bfloat16, cache_enabled=False)(known[name].pool)
        found[f"{name}, bfloat16"] = replace(known[name], pool=cast, slow=True)
    return found


def attention_contenders(workload: Workload, reference: bool = False) -> dict[str, Contender]:
    """With ``reference``, our torch backend is a further baseline."""
    channels, contenders = workload.channels, {}
    one = sp.PMAAggregation(channels, heads=4)
    many = sp.PMAAggregation(channels, workload.mean_size, heads=4, readout="weighted")
    isab, umbc = sp.ISAB(channels, heads=4), sp.UMBCAggregation(channels, slot_type="deterministic")
    for name, module, baseline in (
        ("PMA", one, partial(padded.pma_pyg, padded.as_pyg_module(one))),
        ("PMA with many seeds", many, partial(padded.pma_padded, many)),
        ("ISAB", isab, partial(padded.isab_padded, isab)),
        ("UMBC", umbc, partial(padded.umbc_padded, umbc)),
    ):
        contenders[name] = ours = as_contender(module, per_element=module is isab)
        contenders[f"{name}, padded"] = replace(ours, pool=baseline, agrees_with=name)
        if reference:
            version = sp.use_backend("torch")(ours.pool)
            contenders[f"{name}, {PLAIN[0]}"] = replace(ours, pool=version, agrees_with=name)
    return contenders


def latency_contenders(workload: Workload) -> dict[str, Contender]:
    """Returns mean pooling and three of our pools, each with a padded version to check it."""
    known = sort_contenders(workload) | attention_contenders(workload)
    names = (name + version for name in ("FSPool", "PSWE", "PMA") for version in ("", ", padded"))
    return {name: known[name] for name in ("mean", *names)}


def streaming_pools(channels: int) -> dict[str, torch.nn.Module]:
    pools = (
        sp.PMAAggregation(channels, heads=4),
        sp.SSEAggregation(channels),
        sp.UMBCAggregation(channels),
    )
    return {name: pool.eval() for name, pool in zip(("PMA", "SSE", "UMBC"), pools, strict=True)}


def as_contender(module: torch.nn.Module, **fields: object) -> Contender:
    def pool(x: Tensor, index: Tensor, num_sets: int, **weight: Tensor) -> Tensor:
        return module(x, index, dim_size=num_sets, **weight)

    return Contender(module, pool, **fields)
