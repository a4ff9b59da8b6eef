"""How each pool's time and memory grow with ten times the sets."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import Module

import pyg_setpool as sp
from benchmarks.contenders import QUANTILES, as_contender, trained_pswe, trained_quantiles
from benchmarks.measure import make_step, time_call
from benchmarks.memory import peak_megabytes, release_free_pages
from benchmarks.targets import Figure
from benchmarks.workloads import Batch, Workload

TIME = {"molecules": 13, "proteins": 13, "threads": 13, "neighbours": 15}  # at most
MEMORY = 12


def growing_pools(workload: Workload) -> dict[str, Module]:
    """Returns all pools, with few slots and bins so that 200,000 sets fit in memory."""
    channels = workload.channels
    return {
        QUANTILES: trained_quantiles(channels),
        "FSPool": sp.FSPoolAggregation(channels),
        "PSWE": trained_pswe(workload),
        "FSW": sp.FSWAggregation(channels),
        "Streaming PSWE": sp.StreamingPSWEAggregation(channels, num_ref_points=4, num_bins=8),
        "Gated attention": sp.GatedAttentionAggregation(channels),
        "PMA": sp.PMAAggregation(channels, heads=4),
        "SSE": sp.SSEAggregation(channels, num_slots=4, slot_type="deterministic"),
        "UMBC": sp.UMBCAggregation(channels, num_slots=4, slot_type="deterministic"),
        "DiffEM": sp.DiffEMAggregation(channels, 2),
    }


def measure_growth(workload: Workload, pool: Module, rounds: int) -> tuple[float, float]:
    """Returns the factors by which time and memory grow, on one thread."""
    contender = as_contender(pool, width=pool.out_channels)

    def seconds(batch: Batch) -> float:
        step = make_step(contender, batch)
        # glibc recycles blocks below 32 MB only. Without this, only the larger batch would pay
        # for fresh pages, and the factor would describe the allocator.
        release_free_pages()
        return time_call(step)

    torch.set_num_threads(1)
    rng, factors = np.random.default_rng(0), []
    seconds(workload.draw(rng))  # loads the kernels
    for _ in range(rounds):
        sizes = workload.draw_sizes(rng)
        few, many = workload.fill(sizes), workload.fill(np.tile(sizes, 10))
        factors.append(seconds(many) / seconds(few))
    small, large = (peak_megabytes(make_step(contender, b), workload.device) for b in (few, many))
    return float(np.median(factors)), large / max(small, 1e-3)


def growth_ratios(name: str, workload: Workload, rounds: int) -> Iterator[Figure]:
    for label, pool in growing_pools(workload).items():
        time, memory = measure_growth(workload, pool, rounds)
        yield Figure(f"{label}, time", name, time, TIME[name])
        yield Figure(f"{label}, memory", name, memory, MEMORY)
