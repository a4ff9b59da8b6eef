"""Turns measurements into Markdown tables, and holds them against the targets."""

import platform
import re
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.contenders import PLAIN
from benchmarks.measure import Measurement

OURS = ("FSPool", "PSWE")
BUDGET = {"molecules": 0.5, "proteins": 0.5, "threads": 1.0, "clouds": 0.6}  # of max pooling's time


class Figure(NamedTuple):
    row: str
    column: str
    value: float
    at_most: float = np.inf
    at_least: float = -np.inf

    @property
    def missed(self) -> bool:
        return self.value > self.at_most or self.value < self.at_least

    def __str__(self) -> str:
        target = f" (≤ {self.at_most:g})" if self.at_most < np.inf else ""
        target += f" (≥ {self.at_least:g})" if self.at_least > -np.inf else ""
        return f"{_round(self.value)}{target}{' **missed**' if self.missed else ''}"


def ratios(workload: str, measurement: Measurement) -> Iterator[Figure]:
    """Medians of the ratios within each round, which the machine's drift cancels out of."""
    one = {name: times for (name, threads), times in measurement.seconds.items() if threads == 1}

    def figure(row: str, values: np.ndarray, **target: float) -> Figure:
        return Figure(row, workload, float(np.median(values)), **target)

    budget = BUDGET.get(workload, np.inf)
    yield figure("FSPool / max", one["FSPool"] / one["max"], at_most=budget)
    if workload in BUDGET:
        allowed = budget * one["max"] + one["slicing product"]
        yield figure(
            "PSWE / (FSPool's budget + slicing product)", one["PSWE"] / allowed, at_most=1.2
        )
    for name in OURS:
        yield figure(f"{name} / mean", one[name] / one["mean"])
        plain = [one[key] for label in PLAIN if (key := f"{name}, {label}") in one]
        if plain:
            fastest = min(plain, key=np.median)
            gain = fastest / one[name][: len(fastest)]
            target = {} if workload in BUDGET else {"at_least": 1.0}
            yield figure(f"Fastest plain torch / {name}", gain, **target)
        if (name, 2) in measurement.seconds:
            gain = one[name] / measurement.seconds[name, 2]
            target = {"at_least": 1.5} if workload in ("clouds", "slide") else {}
            yield figure(f"{name}, one thread / two", gain, **target)


def render(measurements: dict[str, Measurement], figures: list[Figure], start: list[Figure]) -> str:
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("torch", "torch-geometric", "numba")
    )
    parts = [
        "# Speed results",
        f"Written by `make speed` on {_processor()}, with {packages}.\n"
        "[Speed](speed.md) gives the method. Targets stand in brackets.",
        _table("Ratios", ((f.row, f.column, str(f)) for f in figures)),
    ]
    for count in sorted({threads for m in measurements.values() for _, threads in m.seconds}):
        cells = (
            (name, workload, _milliseconds(m.seconds[name, count]))
            for workload, m in measurements.items()
            for name in m.megabytes
        )
        parts.append(
            _table(f"Milliseconds on {count} thread{'s' * (count > 1)}: median (quartiles)", cells)
        )
    cells = (
        (name, workload, _round(megabytes))
        for workload, m in measurements.items()
        for name, megabytes in m.megabytes.items()
    )
    parts.append(_table("Peak megabytes beyond the input, its gradient included", cells))
    if start:
        parts.append(_table("First call", ((f.row, f.column, str(f)) for f in start)))
    return "\n\n".join(parts) + "\n"


def _table(title: str, cells: Iterable[tuple[str, str, str]]) -> str:
    text = {(row, column): cell for row, column, cell in cells}
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*text, strict=True))
    lines = [["", *columns], ["---"] + ["---:"] * len(columns)]
    lines += [[row, *(text.get((row, column), "") for column in columns)] for row in rows]
    return f"## {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _milliseconds(seconds: np.ndarray) -> str:
    low, median, high = (_round(1e3 * value) for value in np.percentile(seconds, [25, 50, 75]))
    return f"{median} ({low}-{high})"


def _round(value: float) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return f"{len(names)} cores ({names[0]})" if names else platform.machine()
