"""The validated description of a comparison. `pyg_setpool_cli/flags.py` declares its fields."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pydantic import ValidationError

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.data.source import Source
from pyg_setpool_cli.flags import PAPER_DEFAULTS as PAPER_DEFAULTS
from pyg_setpool_cli.flags import RunOptions as RunOptions
from pyg_setpool_cli.flags import Settings as Settings


class Comparison(NamedTuple):
    """One row of results for each source and each entry of `grid`, over all the seeds."""

    sources: list[Source]
    grid: list[Settings]
    seeds: list[int]
    options: RunOptions
    given: frozenset[str]  # the options that the user set, which no kind's default overrides


@contextmanager
def validating() -> Iterator[None]:
    """Raises pydantic's first complaint as a `BenchError` that names the flag."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        if first["loc"]:
            flag = flag_name(str(first["loc"][0]))
            reason = f"Invalid {flag} {first['input']!r}: {reason[0].lower()}{reason[1:]}."
        raise BenchError(reason) from None


def flag_name(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def check_name(flag: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise BenchError(f"Unknown --{flag} {name!r}. Choose from {', '.join(known)}.")
