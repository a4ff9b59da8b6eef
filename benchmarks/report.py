"""Turns measurements into Markdown tables."""

import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import Measurement
from benchmarks.targets import Figure

_SUBJECTS = {
    "sort": "sort pooling",
    "attention": "attention pooling",
    "rivals": "learned quantiles, FSW and gated attention",
    "weights": "weighted sets",
    "values": "sort pooling on crowded and tied values",
    "growth": "ten times the sets",
    "training": "training",
}


def render(
    suite: str,
    measurements: dict[str, Measurement],
    figures: list[Figure],
    device: str = "cpu",
    latency: Sequence[Figure] = (),
    notes: Sequence[str] = (),
) -> str:
    machine = processor_name() if device == "cpu" else torch.cuda.get_device_name()
    kernels = "numba" if device == "cpu" else "triton"
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("torch", "torch-geometric", kernels)
    )
    parts = [
        f"# Speed of {_SUBJECTS[suite]}",
        f"Written by `make speed` on {machine}, with {packages}.\n"
        "See the [method](../../README.md#the-pools-alone). Targets are in parentheses.",
    ]
    for title, table in ("Ratios", figures), ("One set of 30, without gradients", latency):
        if table:
            parts.append(format_figures(title, table))
    parts += notes
    for count in sorted({threads for m in measurements.values() for _, threads in m.seconds}):
        cells = (
            (name, workload, _milliseconds(seconds))
            for workload, m in measurements.items()
            for name, seconds in m.on(count).items()
        )
        where = format_threads(count) if device == "cpu" else "the GPU"
        parts.append(format_table(f"Milliseconds on {where}: median (quartiles)", cells))
    cells = (
        (name, workload, format_number(megabytes))
        for workload, m in measurements.items()
        for name, megabytes in m.megabytes.items()
    )
    if measurements:
        parts.append(format_table("Peak megabytes beyond the input, its gradient included", cells))
    return "\n\n".join(parts) + "\n"


def markdown(headings: list[str], lines: list[list[str]], names: int = 1) -> str:
    """Returns a Markdown table whose first ``names`` columns are aligned left."""
    rule = ["---"] * names + ["---:"] * (len(headings) - names)
    return "".join(f"| {' | '.join(line)} |\n" for line in [headings, rule, *lines])


def format_table(title: str, cells: Iterable[tuple[str, str, str]]) -> str:
    """Returns a titled table from cells given as (row, column, text)."""
    text = {(row, column): cell for row, column, cell in cells}
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*text, strict=True))
    lines = [[row, *(text.get((row, column), "") for column in columns)] for row in rows]
    return f"## {title}\n\n{markdown(['', *columns], lines).strip()}"


def format_figures(title: str, figures: Iterable[Figure], decimals: int | None = None) -> str:
    return format_table(title, ((f.row, f.column, _format_figure(f, decimals)) for f in figures))


def _format_figure(figure: Figure, decimals: int | None) -> str:
    target = f" (≤ {figure.at_most:g})" if figure.at_most < np.inf else ""
    target += f" (≥ {figure.at_least:g})" if figure.at_least > -np.inf else ""
    value = format_number(figure.value) if decimals is None else f"{figure.value:,.{decimals}f}"
    return f"{value}{target}{' **missed**' if figure.missed else ''}"


def _milliseconds(seconds: np.ndarray) -> str:
    low, median, high = (
        format_number(1e3 * value) for value in np.percentile(seconds, [25, 50, 75])
    )
    return f"{median} ({low}-{high})" if len(seconds) > 1 else median


def format_number(value: float) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def format_threads(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    names = re.findall(r"model name\s*: (.*)", text)
    if not names:
        return platform.machine()
    # Torch's own choice, which ATEN_CPU_CAPABILITY can lower.
    has = torch.backends.cpu.get_cpu_capability().replace("AVX512", "AVX-512")
    bfloat16 = "_bf16" in text and has == "AVX-512"
    return f"{len(names)} cores ({names[0]}, {has}, {'' if bfloat16 else 'no '}bfloat16)"
