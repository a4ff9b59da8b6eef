"""Counts the work of a forward and backward pass on an H100, by running its kernels on the CPU.

Needs Triton and g++, but no GPU. Prints Markdown. These are counts, not times. The exit status is 1
if a target is missed, and 2 if a result differs from the reference.
"""

import argparse
import sys
from functools import partial

import numpy as np
import torch

import pyg_setpool as sp
from benchmarks import report
from benchmarks.measure import compare_results
from benchmarks.script import positive, with_exit_status
from benchmarks.targets import Figure
from tests.helpers import CAN_EMULATE
from tests.ops.gpu.counting import count_pass, run_pass, upstream

POOLS = {
    "FSPool": sp.FSPoolAggregation,
    "Learned quantiles": sp.LearnedQuantileAggregation,
    "PSWE": sp.PSWEAggregation,
    "FSW": sp.FSWAggregation,
    "PMA": partial(sp.PMAAggregation, heads=4),
    "Gated attention": sp.GatedAttentionAggregation,
}
CHANNELS = 32  # which the targets are for
# Instructions and bytes per value, and the multiple of them that each sorting pool may take.
SORT_TARGETS = {
    "molecules": (350, 80),
    "proteins": (600, 80),
    "clouds": (1000, 80),
    "slide": (1800, 250),
    "neighbours": (400, 110),
}
MULTIPLES = {"FSPool": 1, "Learned quantiles": 1, "PSWE": 1.5}
OPERATOR_TARGETS = {"FSPool": 12, "Learned quantiles": 12, "PSWE": 24, "PMA": 40}
LAUNCH_TARGETS = {("FSPool", "molecules"): 7, ("Learned quantiles", "molecules"): 7}


def set_sizes() -> dict[str, np.ndarray]:
    """Returns the sets of the speed workloads, but fewer of them, and a smaller slide."""
    rng = np.random.default_rng(0)
    return {
        "molecules": rng.integers(10, 40, 64),
        "proteins": rng.lognormal(3.3, 0.8, 32).clip(4, 620).astype(int),
        "clouds": np.full(4, 1024),
        "slide": np.array([20_000]),
        "neighbours": rng.integers(0, 11, 400),
    }


def count(name: str, sizes: np.ndarray, channels: int) -> dict[str, float]:
    torch.manual_seed(0)
    pool, ptr = POOLS[name](channels), torch.tensor([0, *np.cumsum(sizes)])
    for parameter in pool.parameters():  # as after some training
        parameter.data.add_(torch.randn_like(parameter), alpha=0.1)
    x = torch.randn(int(ptr[-1]), channels).relu().requires_grad_()
    results, launches, operators, operator_bytes = count_pass(pool, x, ptr=ptr)
    with sp.use_backend("torch"):
        expected = run_pass(pool, x, upstream(results[0]), ptr=ptr)
    compare_results(f"{name}, reference", expected, results)
    return {
        "Instructions per value": sum(launch.instructions for launch in launches) / x.numel(),
        "Bytes per value": sum(launch.bytes for launch in launches) / x.numel(),
        "Kernel launches": len(launches),
        "Torch operators": len(operators),
        "Bytes per value in torch operators": operator_bytes / x.numel(),
    }


def targets(name: str, workload: str) -> list[float]:
    """Returns the limits, in the order of the counts."""
    multiple = MULTIPLES.get(name, np.inf)
    return [
        *(multiple * limit for limit in SORT_TARGETS[workload]),
        LAUNCH_TARGETS.get((name, workload), np.inf),
        OPERATOR_TARGETS.get(name, np.inf),
        np.inf,
    ]


@with_exit_status
def main(argv: list[str] | None) -> list[Figure]:
    sizes = set_sizes()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=list(sizes), action="append", help="(default: all)")
    parser.add_argument("--pool", choices=list(POOLS), action="append", help="(default: all)")
    parser.add_argument("--channels", type=positive, default=CHANNELS, help="only 32 has targets")
    args = parser.parse_args(argv)
    if not CAN_EMULATE:
        parser.error("install g++, and torch's CUDA build for Linux, which brings Triton")
    if args.channels % 4:
        parser.error("--channels must be a multiple of 4, the number of PMA's heads")

    tables: dict[str, list[Figure]] = {}
    for name in args.pool or POOLS:
        for workload in args.workload or sizes:
            print(f"Counting {name} on {workload}", file=sys.stderr)
            counts = count(name, sizes[workload], args.channels)
            for (title, value), limit in zip(counts.items(), targets(name, workload), strict=True):
                limit = limit if args.channels == CHANNELS else np.inf
                tables.setdefault(title, []).append(Figure(name, workload, value, limit))
    for title, figures in tables.items():
        print(report.format_figures(title, figures, decimals=0), end="\n\n")
    return [figure for figures in tables.values() for figure in figures]


if __name__ == "__main__":
    sys.exit(main())
