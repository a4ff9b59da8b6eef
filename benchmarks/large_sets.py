"""Time and peak memory of a training step on one large set, in chunks and at once.

Prints Markdown. The exit status is 1 if a target is missed, and 2 if results disagree.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.contenders import streaming_pools
from benchmarks.measure import CHUNK, compare_results, time_call
from benchmarks.memory import peak_megabytes
from benchmarks.report import format_figures, format_number, format_table, processor_name
from benchmarks.script import new_file, positive, with_exit_status
from benchmarks.targets import Figure
from pyg_setpool import StreamingPSWEAggregation, pool_chunks

CHANNELS = 256
ONE_SHOT, CHUNKS, SAMPLED = "one shot", "chunks", "chunks, grad_fraction=0.1"
Step = Callable[[Tensor], list[Tensor]]
Results = dict[tuple[str, str, int], np.ndarray]  # by pool, method and size: one entry per round


def make_steps(pool: nn.Module, encoder: nn.Module) -> dict[str, Step]:
    def step(forward: Callable[[Tensor], Tensor], x: Tensor) -> list[Tensor]:
        out, parameters = forward(x), [*pool.parameters(), *encoder.parameters()]
        upstream = torch.linspace(-1, 1, out.numel()).to(out.dtype).view_as(out)
        grads = torch.autograd.grad(out, parameters, upstream)
        return [out.detach(), torch.cat([grad.flatten() for grad in grads])]

    forwards = {
        ONE_SHOT: lambda x: pool(encoder(x)),
        CHUNKS: lambda x: pool_chunks(pool, x.split(CHUNK), 1, encoder),
        SAMPLED: lambda x: pool_chunks(pool, x.split(CHUNK), 1, encoder, 0.1),
    }
    return {method: partial(step, forward) for method, forward in forwards.items()}


def measure(
    name: str, pool: nn.Module, data: Tensor, sizes: list[int], fits: int
) -> tuple[Results, Results]:
    """Returns seconds and megabytes. Within a round, the methods alternate."""
    encoder = nn.Sequential(nn.Linear(CHANNELS, CHANNELS), nn.ReLU(), nn.Linear(CHANNELS, CHANNELS))
    model, steps = nn.Sequential(encoder, pool).double(), make_steps(pool, encoder)
    x = data[: min(sizes[0], CHUNK + 500)].double()
    compare_results("one-shot pooling", steps[ONE_SHOT](x), steps[CHUNKS](x))
    model.float()
    steps[CHUNKS](x.float())  # loads the kernels

    seconds, megabytes = defaultdict(list), defaultdict(list)

    def run(method: str, size: int) -> None:
        seconds[name, method, size].append(time_call(partial(steps[method], data[:size])))

    for size in sizes:
        print(f"Training {name} on {size:,} elements", file=sys.stderr)
        for _ in range(7 if size <= 30_000 else 3 if size <= 300_000 else 1):
            for method in steps if size <= fits else (CHUNKS, SAMPLED):
                megabytes[name, method, size].append(peak_megabytes(partial(run, method, size)))
    return tuple({key: np.array(v) for key, v in each.items()} for each in (seconds, megabytes))


def ratios(seconds: Results, megabytes: Results, sizes: list[int]) -> list[Figure]:
    figures = []
    for (name, method, size), times in seconds.items():
        if method != ONE_SHOT and (name, ONE_SHOT, size) in seconds:
            ratio = float(np.median(times / seconds[name, ONE_SHOT, size]))
            limit = 1.6 if method == CHUNKS else np.inf
            figures.append(Figure(f"Time of {method} / one shot, {size:,}", name, ratio, limit))
    for name in dict.fromkeys(name for name, _, _ in seconds):
        first, last = (np.median(megabytes[name, CHUNKS, n]) for n in (sizes[0], sizes[-1]))
        row = f"Growth of memory in chunks, {sizes[0]:,} to {sizes[-1]:,} (MB)"
        figures.append(Figure(row, name, float(last - first), 25))
    return sorted(figures, key=lambda figure: (SAMPLED in figure.row, "Time" in figure.row))


def plot(seconds: Results, megabytes: Results, path: Path) -> None:
    import matplotlib.figure

    names = list(dict.fromkeys(name for name, _, _ in seconds))
    figure = matplotlib.figure.Figure((1 + 2.4 * len(names), 5.2), layout="constrained")
    axes = figure.subplots(2, len(names), sharex=True, sharey="row", squeeze=False)
    panels = {"Peak MB beyond the data": megabytes, "Seconds per step": seconds}
    for row, (label, results) in zip(axes, panels.items(), strict=True):
        row[0].set_ylabel(label)
        for ax, name in zip(row, names, strict=True):
            for method, style in (ONE_SHOT, "C1s-"), (CHUNKS, "C0o-"), (SAMPLED, "C2^--"):
                points = {k[2]: np.median(v) for k, v in results.items() if k[:2] == (name, method)}
                ax.loglog(list(points), list(points.values()), style, label=method)
            ax.grid(alpha=0.3)
    for top, bottom, name in zip(*axes, names, strict=True):
        top.set_title(name)
        bottom.set_xlabel("Elements in the set")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=100)


@with_exit_status
def main(argv: list[str] | None) -> list[Figure]:
    pools = streaming_pools(CHANNELS) | {"PSWE": StreamingPSWEAggregation(CHANNELS)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", nargs="+", choices=list(pools), default=list(pools))
    parser.add_argument("--sizes", nargs="+", type=positive, default=[10_000, 100_000, 1_000_000])
    help_ = "the largest set that is pooled at once, at up to 8 KB per element"
    parser.add_argument("--fits", type=int, default=10**6, help=help_)
    parser.add_argument("--plot", type=new_file, help="an image file for the plot")
    args = parser.parse_args(argv)

    sizes, seconds, megabytes = sorted(set(args.sizes)), {}, {}
    data = torch.randn(sizes[-1], CHANNELS)
    for name in args.pools:
        times, peaks = measure(name, pools[name], data, sizes, args.fits)
        seconds, megabytes = seconds | times, megabytes | peaks

    figures = ratios(seconds, megabytes, sizes)
    print(f"{torch.get_num_threads()} threads of {processor_name()}, torch {torch.__version__}\n")
    print(format_figures("Ratios", figures))
    for title, results in ("Seconds", seconds), ("Peak megabytes beyond the data", megabytes):
        cells = (
            (f"{w}, {n:,}", name, format_number(np.median(v)))
            for (name, w, n), v in results.items()
        )
        print(f"\n{format_table(title, cells)}")
    if args.plot:
        plot(seconds, megabytes, args.plot)
    return figures


if __name__ == "__main__":
    torch.manual_seed(0)
    sys.exit(main())
