"""The argument types and the exit status that the benchmark scripts share."""

import argparse
import functools
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks.measure import DisagreementError
from benchmarks.targets import Figure


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def new_file(text: str) -> Path:
    if not Path(text).parent.is_dir():
        raise argparse.ArgumentTypeError(f"must be in an existing folder, got {text}")
    return Path(text)


def with_exit_status(main: Callable[..., Iterable[Figure]]) -> Callable[..., int]:
    """Makes ``main`` return 1 if one of its figures misses a target, and 2 if results disagree."""

    @functools.wraps(main)
    def run(argv: list[str] | None = None) -> int:
        try:
            return int(any(figure.missed for figure in main(argv)))
        except DisagreementError as error:
            print(f"{error}. Nothing is reported for it.", file=sys.stderr)
            return 2

    return run
