"""Times the pools beside PyG's and plain-torch versions, and reports peak memory.

Prints Markdown. The exit status is 1 if a target is missed, and 2 if results disagree.
"""

import argparse
import importlib.util
import sys
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks import contenders, growth, measure, report, rivals, targets, values, weights
from benchmarks.measure import Measurement
from benchmarks.script import new_file, positive, with_exit_status
from benchmarks.targets import Figure
from benchmarks.workloads import ONE_SET, WORKLOADS, Workload
from pyg_setpool import use_backend

AUTOCAST = ("molecules", "proteins")  # without bfloat16 instructions, the others would take long
PLOTTED = ("sort", "attention")
NO_FSWLIB = "FSW is not compared with fswlib, which is missing. It comes with the [dev] extra."
Result = tuple[Measurement | None, list[Figure]]  # of one suite on one workload


def time_sort(name: str, workload: Workload, threads: list[int], rounds: int | None) -> Result:
    timed, rounds = contenders.sort_contenders(workload), rounds or workload.rounds
    if on_cpu := workload.device == "cpu":
        timed |= contenders.bfloat16_contenders(timed, name in AUTOCAST)
    found = measure.measure(workload, timed, threads, rounds, torch.float32, rounds)
    return found, list((targets.sort_ratios if on_cpu else targets.gpu_ratios)(name, found))


def time_attention(name: str, workload: Workload, threads: list[int], rounds: int | None) -> Result:
    if name == "slide":
        pools = contenders.streaming_pools(workload.channels).items()
        ratios = {label: measure.measure_stream(workload, p, rounds or 15) for label, p in pools}
        row = "{}, streamed / one-shot forward"
        return None, [Figure(row.format(label), name, r, 1.2) for label, r in ratios.items()]
    if name not in targets.OVER_PYG:
        return None, []
    rounds, on_gpu = rounds or max(workload.rounds // 3, 5), workload.device != "cpu"
    timed = contenders.attention_contenders(workload, reference=on_gpu)
    # In float32, rounding flips a few ReLUs, and with them single rows of a gradient.
    found = measure.measure(workload, timed, threads, rounds, torch.float64, 3)
    return found, list((targets.gpu_ratios if on_gpu else targets.attention_ratios)(name, found))


def time_rivals(name: str, workload: Workload, threads: list[int], rounds: int | None) -> Result:
    timed, left_out = rivals.rival_contenders(workload, _has("fswlib"))
    # In float32, rounding swaps close values of a slice, and with them their gradients.
    found = measure.measure(workload, timed, [1], rounds or workload.rounds, torch.float64, 0)
    found = Measurement(found.seconds, found.megabytes, left_out)
    return found, list(rivals.rival_ratios(name, found))


def time_weights(name: str, workload: Workload, threads: list[int], rounds: int | None) -> Result:
    timed = weights.weight_contenders(name, workload)
    rounds = rounds or max(workload.rounds // 5, 3)
    found = measure.measure(workload, timed, [1], rounds, torch.float32, 0)
    return found, list(weights.weight_ratios(name, found))


def time_values(name: str, workload: Workload, threads: list[int], rounds: int | None) -> Result:
    timed, rounds = values.value_contenders(workload), rounds or max(workload.rounds // 2, 5)
    found = measure.measure(workload, timed, [1], rounds, torch.float32, 0, inputs_first=True)
    return None, list(values.value_ratios(name, found))


def time_growth(name: str, workload: Workload, threads: list[int], rounds: int | None) -> Result:
    if name not in growth.TIME:
        return None, []
    return None, list(growth.growth_ratios(name, workload, rounds or max(workload.rounds // 6, 3)))


SUITES = {
    "sort": time_sort,
    "attention": time_attention,
    "rivals": time_rivals,
    "weights": time_weights,
    "values": time_values,
    "growth": time_growth,
}


def _has(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def _fswlib_notes(measurements: dict[str, Measurement]) -> list[str]:
    if not _has("fswlib"):
        print(NO_FSWLIB, file=sys.stderr)
        return [NO_FSWLIB]
    heading = f"These forms of fswlib {version('fswlib')} did not join the rounds."
    lines = [f"- On {w}: {'; '.join(m.left_out)}." for w, m in measurements.items() if m.left_out]
    return [heading, "\n".join(lines)] if lines else []


def run_suite(
    suite: str, args: argparse.Namespace, threads: list[int]
) -> tuple[dict[str, Measurement], list[Figure]]:
    """Runs one suite on the chosen workloads, and prints and writes its page."""
    measurements, figures, latency, on_gpu = {}, [], [], args.device != "cpu"
    for name in args.workloads or WORKLOADS:
        print(f"Running {suite} on {name}", file=sys.stderr)
        workload = replace(WORKLOADS[name], device=args.device)
        measurement, new = SUITES[suite](name, workload, threads, args.rounds)
        if measurement:
            measurements[name] = measurement
        figures += [Figure(*f[:3]) for f in new] if on_gpu else new  # a GPU has no targets
    figures.sort(key=lambda figure: "learned weights" in figure.row or "memory" in figure.row)
    if suite == "sort" and not (args.quick or on_gpu):
        timed, rounds = contenders.latency_contenders(ONE_SET), args.rounds or ONE_SET.rounds
        latency += targets.latency_ratios(measure.measure_latency(ONE_SET, timed, rounds))
        cold, warm = measure.measure_start()
        figures.append(Figure("First call, compiling (s)", "any", cold, targets.FIRST_CALL))
        figures.append(Figure("First call, cached (s)", "any", warm, targets.CACHED_CALL))
    if figures:
        notes = _fswlib_notes(measurements) if suite == "rivals" else []
        page = report.render(suite, measurements, figures, args.device, latency, notes)
        print(page, flush=True)
        if args.out:
            ending = "-speed-cuda.md" if on_gpu else "-speed.md"
            (args.out / f"{suite}{ending}").write_text(page, "utf-8")
    return measurements, figures + latency


@with_exit_status
def main(argv: list[str] | None) -> list[Figure]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument(
        "--suite", choices=list(SUITES), action="append", help="may be repeated (default: all)"
    )
    parser.add_argument("--rounds", type=positive, help="timed rounds (default: 3 to 101)")
    parser.add_argument("--quick", action="store_true", help="one thread; the workloads alone")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda: no targets")
    parser.add_argument("--out", type=Path, help="a folder for the pages and the plot")
    parser.add_argument("--plot", type=new_file, help="another PNG file for the plot")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"unknown workload {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    if args.out and not args.out.is_dir():
        parser.error(f"--out must be an existing folder, got {args.out}")
    if (on_gpu := args.device != "cpu") and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device; check the driver and that torch is a CUDA build")

    most = 1 if args.quick or on_gpu else torch.get_num_threads()
    plotted, figures = {}, []
    for suite in args.suite or SUITES:
        torch.manual_seed(0)
        with use_backend("triton" if on_gpu else "numba"):  # never time a fallback
            measurements, new = run_suite(suite, args, sorted({1, min(2, most), most}))
        figures += new
        if measurements and suite in PLOTTED:
            plotted[suite] = measurements
    if (args.plot or args.out) and plotted and not on_gpu:
        path = args.plot or args.out / "speed.png"
        importlib.import_module("benchmarks.plot").draw(plotted, path)
    return figures


if __name__ == "__main__":
    sys.exit(main())
