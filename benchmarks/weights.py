"""Each pool that takes ``weight``: without it, with fixed weights, and with learned ones."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch.nn import Module

import pyg_setpool as sp
from benchmarks.contenders import Contender, as_contender, trained_pswe, trained_quantiles
from benchmarks.measure import Measurement, compare_results
from benchmarks.targets import WEIGHTED_OVER_PLAIN, Figure, median_ratio
from benchmarks.workloads import Batch, Workload

KINDS = "fixed", "learned"
_CHECKED_ROWS = 2000


def weighted_pools(name: str, workload: Workload) -> dict[str, Module]:
    """Returns the pools that suit the workload."""
    channels = workload.channels
    pools = {
        "Learned quantiles": trained_quantiles(channels),
        "Barycentric PSWE": trained_pswe(workload, "barycentric"),
        "FSW": sp.FSWAggregation(channels),
        "Gated attention": sp.GatedAttentionAggregation(channels),
    }
    if name not in ("slide", "neighbours"):
        pools |= {
            "PMA": sp.PMAAggregation(channels, heads=4),
            "SSE": sp.SSEAggregation(channels, slot_type="deterministic"),
            "UMBC": sp.UMBCAggregation(channels, slot_type="deterministic"),
            "DiffEM": sp.DiffEMAggregation(channels),
        }
    if name in ("threads", "clouds", "slide"):
        pools["Streaming PSWE"] = sp.StreamingPSWEAggregation(channels)
    return pools


@torch.no_grad()
def check_copies(name: str, pool: Module, batch: Batch) -> None:
    """Raises unless whole-number weights give the same result as copies of the elements."""
    x, index = batch.x[:_CHECKED_ROWS].double(), batch.index[:_CHECKED_ROWS]
    pool, counts = deepcopy(pool).to(x), torch.randint_like(index, 4)
    weighted = pool(x, index, weight=counts.to(x))
    copies = (rows.repeat_interleave(counts, 0) for rows in (x, index))
    compare_results(f"{name} on copies", [pool(*copies, dim_size=len(weighted))], [weighted])


def weight_contenders(name: str, workload: Workload) -> dict[str, Contender]:
    batch, contenders = workload.draw(np.random.default_rng(0)), {}
    for label, pool in weighted_pools(name, workload).items():
        check_copies(label, pool, batch)
        contenders[label] = plain = as_contender(pool, width=pool.out_channels)
        contenders |= {f"{label}, {kind} weights": replace(plain, weights=kind) for kind in KINDS}
    return contenders


def weight_ratios(workload: str, measurement: Measurement) -> Iterator[Figure]:
    one = measurement.on(1)
    for kind, limit in zip(KINDS, (WEIGHTED_OVER_PLAIN, np.inf), strict=True):
        for name in one:
            if (row := f"{name}, {kind} weights") in one:
                yield median_ratio(f"{row} / none", workload, one[row] / one[name], at_most=limit)
