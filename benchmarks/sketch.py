"""The error and the speed of streaming PSWE beside barycentric PSWE.

Prints Markdown. The exit status is 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from benchmarks.contenders import as_contender
from benchmarks.measure import make_step, time_call
from benchmarks.report import format_figures, format_threads, processor_name
from benchmarks.script import positive, with_exit_status
from benchmarks.targets import Figure
from benchmarks.workloads import WORKLOADS
from pyg_setpool import PSWEAggregation, StreamingPSWEAggregation

SLICES, SIZES = 16, (30, 1000, 100_000)
DATA = {
    "normal": lambda n: torch.randn(n, SLICES),
    "log-normal": lambda n: torch.randn(n, SLICES).exp(),
    "N(50, 0.5²)": lambda n: 50 + torch.randn(n, SLICES) / 2,
    "the same and one 0": lambda n: (
        (50 + torch.randn(n, SLICES) / 2) * torch.arange(n)[:, None].bool()
    ),
    "the same, 1% scattered": lambda n: (
        50 + torch.randn(n, SLICES) * torch.where(torch.arange(n)[:, None] % 100 == 0, 50, 0.5)
    ),
}


def _pair(channels: int, num_ref_points: int) -> tuple[PSWEAggregation, StreamingPSWEAggregation]:
    exact = PSWEAggregation(channels, num_ref_points=num_ref_points)
    return exact, StreamingPSWEAggregation.from_pswe(exact)


def errors() -> Iterator[Figure]:
    """Yields the errors in percent of the exact quantiles' spread, for the worst slice and size."""
    exact, pool = _pair(SLICES, 64)

    def error(x: Tensor) -> float:
        (embedding,) = torch.autograd.grad(pool(x).sum(), pool.weight)  # the output is linear in it
        expected = exact.embed(x.double())[0].detach()
        spread = (exact.reference.detach() - expected).std(1, correction=0)
        return 100 * float(((embedding - expected).square().mean(1).sqrt() / spread).max())

    def bound(x: Tensor) -> float:
        return 100 * float(pool.sketch_error(pool.update(pool.init_state(), x)).max())

    for name, draw in DATA.items():
        sets = [draw(size) for size in SIZES]
        pool.calibrate(None)
        for label, limit in ("default", np.inf if "scattered" in name else 2), ("calibrated", 2):
            yield Figure(f"Error, {label}", name, max(map(error, sets)), limit)
            yield Figure(f"`sketch_error`, {label}", name, max(map(bound, sets)))
            pool.calibrate(draw(1000))


def times(rounds: int) -> Iterator[Figure]:
    """Yields time ratios for forward plus backward. The order alternates between rounds."""
    slide, rng, most = WORKLOADS["slide"], np.random.default_rng(0), torch.get_num_threads()
    for knots in 32, slide.mean_size:
        pools = [as_contender(pool) for pool in _pair(slide.channels, knots)]
        for threads in sorted({1, most}):
            torch.set_num_threads(threads)
            ratios = []
            for round_ in range(rounds + 1):  # the first loads the kernels
                batch, order = slide.draw(rng), (1, 0) if round_ % 2 else (0, 1)
                seconds = {i: time_call(make_step(pools[i], batch)) for i in order}
                ratios.append(seconds[1] / seconds[0])
            column = format_threads(threads)
            yield Figure(f"{knots:,} reference points", column, float(np.median(ratios[1:])), 1)


@with_exit_status
def main(argv: list[str] | None) -> list[Figure]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=5, help="timed rounds")
    args = parser.parse_args(argv)
    torch.manual_seed(0)
    tables = {
        "Error of the quantiles, in percent of their spread": list(errors()),
        "Time on the slide workload, over barycentric PSWE's": list(times(args.rounds)),
    }
    print(f"{processor_name()}, torch {torch.__version__}")
    for title, figures in tables.items():
        print(f"\n{format_figures(title, figures)}")
    return [figure for figures in tables.values() for figure in figures]


if __name__ == "__main__":
    sys.exit(main())
