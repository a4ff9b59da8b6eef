"""Times the operators beside PyG's and plain-torch versions, and reports peak memory.

Prints Markdown. The exit status is 1 if a target is missed, and 2 if results disagree.
"""

import argparse
import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import growth, report
from benchmarks.contenders import (
    attention_contenders,
    bfloat16_contenders,
    latency_contenders,
    sort_contenders,
    streaming_pools,
)
from benchmarks.measure import (
    DisagreementError,
    Measurement,
    measure,
    measure_latency,
    measure_start,
    measure_stream,
)
from benchmarks.rivals import rival_contenders, rival_ratios
from benchmarks.targets import (
    CACHED_CALL,
    FIRST_CALL,
    OVER_PYG,
    Figure,
    attention_ratios,
    gpu_ratios,
    latency_ratios,
    sort_ratios,
)
from benchmarks.weights import weight_contenders, weight_ratios
from benchmarks.workloads import ONE_SET, WORKLOADS, Workload
from pyg_setpool import use_backend

AUTOCAST = ("molecules", "proteins")  # without bfloat16 instructions, the others would take long
PLOTTED = ("sort", "attention")
NO_FSWLIB = "FSW is not compared with fswlib, which is missing. It comes with the [dev] extra."


class Results(NamedTuple):
    measurements: dict[str, Measurement]
    figures: list[Figure]
    latency: list[Figure]
    notes: Sequence[str] = ()


def time_sort(
    workloads: dict[str, Workload], threads: list[int], rounds: int | None, quick: bool
) -> Results:
    measurements, figures, latency = {}, [], []
    for name, workload in workloads.items():
        print(f"Timing sort pooling on {name}", file=sys.stderr)
        contenders, count = sort_contenders(workload), rounds or workload.rounds
        if workload.device == "cpu":
            contenders |= bfloat16_contenders(contenders, name in AUTOCAST)
        measurements[name] = measure(workload, contenders, threads, count, torch.float32, count)
        ratios = sort_ratios if workload.device == "cpu" else gpu_ratios
        figures += ratios(name, measurements[name])
    if not quick:
        seconds = measure_latency(ONE_SET, latency_contenders(ONE_SET), rounds or ONE_SET.rounds)
        latency += latency_ratios(seconds)
        cold, warm = measure_start()
        figures.append(Figure("First call, compiling (s)", "any", cold, FIRST_CALL))
        figures.append(Figure("First call, cached (s)", "any", warm, CACHED_CALL))
    return Results(measurements, figures, latency)


def time_attention(
    workloads: dict[str, Workload], threads: list[int], rounds: int | None, quick: bool
) -> Results:
    measurements, figures = {}, []
    for name, workload in workloads.items():
        count, on_gpu = rounds or max(workload.rounds // 3, 5), workload.device != "cpu"
        if name in OVER_PYG:
            print(f"Timing attention on {name}", file=sys.stderr)
            # In float32 rounding flips a few ReLUs, and with them single rows of a gradient.
            contenders = attention_contenders(workload, reference=on_gpu)
            measurements[name] = measure(workload, contenders, threads, count, torch.float64, 3)
            figures += (gpu_ratios if on_gpu else attention_ratios)(name, measurements[name])
        elif name == "slide":
            for label, pool in streaming_pools(workload.channels).items():
                ratio = measure_stream(workload, pool, rounds or 15)
                figures.append(Figure(f"{label}, streamed / one-shot forward", name, ratio, 1.2))
    return Results(measurements, figures, [])


def time_rivals(
    workloads: dict[str, Workload], threads: list[int], rounds: int | None, quick: bool
) -> Results:
    measurements, figures, lines = {}, [], []
    if not (with_fswlib := importlib.util.find_spec("fswlib") is not None):
        print(NO_FSWLIB, file=sys.stderr)
    for name, workload in workloads.items():
        print(f"Timing learned quantiles, FSW and gated attention on {name}", file=sys.stderr)
        contenders, left_out = rival_contenders(workload, with_fswlib)
        # In float32 rounding swaps close values of a slice, and with them their gradients.
        count = rounds or workload.rounds
        measurements[name] = measure(workload, contenders, [1], count, torch.float64, 0)
        figures += rival_ratios(name, measurements[name])
        lines += [f"- On {name}: {'; '.join(left_out)}."] if left_out else []
    if not with_fswlib:
        return Results(measurements, figures, [], [NO_FSWLIB])
    heading = f"These forms of fswlib {version('fswlib')} did not join the rounds."
    return Results(measurements, figures, [], [heading, "\n".join(lines)] if lines else [])


def time_weights(
    workloads: dict[str, Workload], threads: list[int], rounds: int | None, quick: bool
) -> Results:
    measurements, figures = {}, []
    for name, workload in workloads.items():
        print(f"Timing weights on {name}", file=sys.stderr)
        contenders, count = (
            weight_contenders(name, workload),
            rounds or max(workload.rounds // 5, 3),
        )
        measurements[name] = measure(workload, contenders, [1], count, torch.float32, 0)
        figures += weight_ratios(name, measurements[name])
    figures.sort(key=lambda figure: "learned weights" in figure.row)
    return Results(measurements, figures, [])


def time_growth(
    workloads: dict[str, Workload], threads: list[int], rounds: int | None, quick: bool
) -> Results:
    figures: list[Figure] = []
    for name in (name for name in growth.TIME if name in workloads):
        print(f"Timing ten times the sets of {name}", file=sys.stderr)
        count = rounds or max(workloads[name].rounds // 6, 3)
        figures += growth.growth_ratios(name, workloads[name], count)
    return Results({}, sorted(figures, key=lambda figure: "memory" in figure.row), [])


SUITES = {
    "sort": time_sort,
    "attention": time_attention,
    "rivals": time_rivals,
    "weights": time_weights,
    "growth": time_growth,
}


def write_plot(measured: dict[str, dict[str, Measurement]], path: Path) -> None:
    if importlib.util.find_spec("matplotlib") is None:
        print(f"{path} is not written, since matplotlib is not installed", file=sys.stderr)
    else:
        importlib.import_module("benchmarks.plot").draw(measured, path)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument(
        "--suite", choices=list(SUITES), action="append", help="may be repeated (default: all)"
    )
    parser.add_argument("--rounds", type=int, help="timed rounds (default: 3 to 101, by workload)")
    parser.add_argument("--quick", action="store_true", help="one thread; the workloads alone")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda: no targets")
    parser.add_argument("--out", type=Path, help="a folder for the pages and the plot")
    parser.add_argument("--plot", type=Path, help="another PNG file for the plot")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"unknown workload {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.out and not args.out.is_dir():
        parser.error(f"--out must be an existing folder, got {args.out}")
    if args.plot and not args.plot.parent.is_dir():
        parser.error(f"--plot must be in an existing folder, got {args.plot}")
    if (on_gpu := args.device != "cpu") and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device; check the driver and that torch is a CUDA build")

    quick = args.quick or on_gpu  # threads and Numba's start are the CPU's concerns
    most, missed = 1 if quick else torch.get_num_threads(), False
    threads, names = sorted({1, min(2, most), most}), args.workloads or WORKLOADS
    workloads = {name: replace(WORKLOADS[name], device=args.device) for name in names}
    measured = {}
    for suite in args.suite or SUITES:
        torch.manual_seed(0)
        try:
            with use_backend("triton" if on_gpu else "numba"):  # never time a fallback
                results = SUITES[suite](workloads, threads, args.rounds, quick)
        except DisagreementError as error:
            print(f"{error}. No time is reported.", file=sys.stderr)
            return 2
        measurements, figures, latency, notes = results
        if measurements and suite in PLOTTED:
            measured[suite] = measurements
        if on_gpu:
            figures = [Figure(*figure[:3]) for figure in figures]
        if figures:
            missed |= any(figure.missed for figure in figures + latency)
            page = report.render(suite, measurements, figures, args.device, latency, notes)
            print(page, flush=True)
            if args.out:
                (args.out / f"{suite}-speed{'-cuda' * on_gpu}.md").write_text(page, "utf-8")
    if (args.plot or args.out) and measured and not on_gpu:
        write_plot(measured, args.plot or args.out / "speed.png")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
