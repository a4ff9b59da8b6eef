"""Times the operators beside PyG's and plain-torch versions, and reports peak memory.

Prints Markdown. The exit status is 1 if a target is missed, and 2 if results disagree.
"""

import argparse
import sys
from pathlib import Path

import torch

from benchmarks.contenders import make_contenders
from benchmarks.measure import DisagreementError, measure, measure_growth, measure_start
from benchmarks.report import OURS, Figure, ratios, render
from benchmarks.workloads import WORKLOADS
from pyg_setpool import use_backend

GROWN = ("molecules", "proteins", "threads", "neighbours")


@use_backend("numba")  # raises rather than time a fallback
def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)"
    )
    parser.add_argument("--rounds", type=int, help="timed rounds (default: 5 to 101, by workload)")
    parser.add_argument("--quick", action="store_true", help="skip the growth and first-call runs")
    parser.add_argument("--out", type=Path, help="also write the tables to this file")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"unknown workload {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be at least 1")

    torch.manual_seed(0)
    threads = sorted({1, min(2, torch.get_num_threads()), torch.get_num_threads()})
    measurements, figures, start = {}, [], []
    for name in args.workloads or WORKLOADS:
        print(f"Timing {name}", file=sys.stderr)
        workload = WORKLOADS[name]
        contenders, rounds = make_contenders(workload), args.rounds or workload.rounds
        try:
            measurements[name] = measure(workload, contenders, threads, rounds)
        except DisagreementError as error:
            print(f"On {name}, {error}. No time is reported.", file=sys.stderr)
            return 2
        figures += ratios(name, measurements[name])
        for pool in OURS if name in GROWN and not args.quick else ():
            growth = measure_growth(workload, contenders[pool], rounds // 3 + 1)
            for what, factor in zip(("time", "memory"), growth, strict=True):
                figures.append(Figure(f"{pool}, {what} of ten times the sets", name, factor, 12))
    if not args.quick:
        cold, warm = measure_start()
        start = [Figure("Compiling", "seconds", cold, 20), Figure("Cached", "seconds", warm, 2)]

    report = render(measurements, figures, start)
    print(report, end="")
    if args.out:
        args.out.write_text(report, encoding="utf-8")
    return int(any(figure.missed for figure in figures + start))


if __name__ == "__main__":
    sys.exit(main())
