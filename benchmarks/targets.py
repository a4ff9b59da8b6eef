"""The ratios that are reported, and the targets that they are held against."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.contenders import PLAIN
from benchmarks.measure import Measurement

SORTERS = ("FSPool", "PSWE")
BUDGET = {"molecules": 0.5, "proteins": 0.5, "threads": 1.0, "clouds": 0.6}  # of max pooling's time
OVER_PYG = {"molecules": 3, "proteins": 5, "threads": 10, "clouds": 2.5}
OVER_PADDED = {"threads": 2, "clouds": 0.9}


class Figure(NamedTuple):
    row: str
    column: str
    value: float
    at_most: float = np.inf
    at_least: float = -np.inf

    @property
    def missed(self) -> bool:
        return self.value > self.at_most or self.value < self.at_least


def _median(row: str, workload: str, ratios: np.ndarray, **target: float) -> Figure:
    """Of the ratios within each round, which the machine's drift cancels out of."""
    return Figure(row, workload, float(np.median(ratios)), **target)


def sort_ratios(workload: str, measurement: Measurement) -> Iterator[Figure]:
    one, two, budget = measurement.on(1), measurement.on(2), BUDGET.get(workload, np.inf)
    yield _median("FSPool / max", workload, one["FSPool"] / one["max"], at_most=budget)
    if workload in BUDGET:
        ratios = one["PSWE"] / (budget * one["max"] + one["slicing product"])
        yield _median("PSWE / (FSPool's budget + slicing product)", workload, ratios, at_most=1.2)
    for name in SORTERS:
        yield _median(f"{name} / mean", workload, one[name] / one["mean"])
        if plain := [one[key] for label in PLAIN if (key := f"{name}, {label}") in one]:
            fastest, least = min(plain, key=np.median), -np.inf if workload in BUDGET else 1
            ratios = fastest / one[name][: len(fastest)]
            yield _median(f"Fastest plain torch / {name}", workload, ratios, at_least=least)
        if (kernel := f"{name}, Triton") in one:
            yield _median(f"{name}, reference / Triton", workload, one[name] / one[kernel])
        if two:
            ratios, least = (
                one[name] / two[name],
                1.5 if workload in ("clouds", "slide") else -np.inf,
            )
            yield _median(f"{name}, one thread / two", workload, ratios, at_least=least)
    if "slicing product" in two:  # what the machine's second core gives to BLAS
        ratios = one["slicing product"] / two["slicing product"]
        yield _median("Slicing product, one thread / two", workload, ratios)


def attention_ratios(workload: str, measurement: Measurement) -> Iterator[Figure]:
    one = measurement.on(1)
    for name in (name for name in one if f"{name}, padded" in one):
        row, targets = ("PyG's padded", OVER_PYG) if name == "PMA" else ("Padded", OVER_PADDED)
        ratios, least = one[f"{name}, padded"] / one[name], targets.get(workload, -np.inf)
        yield _median(f"{row} / {name}", workload, ratios, at_least=least)
