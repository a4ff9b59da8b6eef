"""The reported ratios, and their targets."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.contenders import MULTI, PLAIN, QUANTILES
from benchmarks.measure import FLOOR, Measurement

SORTERS = ("FSPool", "PSWE")
# Max pooling is the steadier yardstick, since mean pooling's time depends on the allocator.
AT_MOST = {
    ("FSPool", "max"): (0.18, 0.34, 0.37, 0.21, 0.55),
    (QUANTILES, MULTI): (0.4, 0.4, 0.4, 0.4, 0.6),
    ("PSWE", "slicing product"): (1.15, 1.34, 1.23, 1.22, 1.6),
}
_LIMITED = "molecules", "proteins", "threads", "clouds", "slide"  # the workloads of these limits
SMALL_CALL = {"FSPool": 3, "PSWE": 4, "PMA": 8}  # over mean pooling
FIRST_CALL, CACHED_CALL = 6, 2  # seconds
OVER_PYG = {"molecules": 3, "proteins": 5, "threads": 10, "clouds": 4}
OVER_PADDED = {"threads": 2, "clouds": 0.9}
QUANTILES_OVER_FSPOOL = 1.25
FSWLIB_OVER_FSW = 3
WEIGHTED_OVER_PLAIN = 2
OVER_MEAN, OVER_NORMAL_VALUES, MANY_SEEDS_OVER_PADDED, TWO_THREADS = 3, 1.5, 1.3, 1.6


class Figure(NamedTuple):
    """One number in a report's table, with its target."""

    row: str
    column: str
    value: float
    at_most: float = np.inf
    at_least: float = -np.inf

    @property
    def missed(self) -> bool:
        return self.value > self.at_most or self.value < self.at_least


def median_ratio(row: str, workload: str, ratios: np.ndarray, **target: float) -> Figure:
    """Returns the median of the per-round ratios, in which the machine's drift cancels."""
    return Figure(row, workload, float(np.median(ratios)), **target)


def fastest_baseline(name: str, seconds: dict[str, np.ndarray]) -> str:
    """Returns the name of the fastest plain-torch version of ``name``."""
    versions = (key for label in PLAIN if (key := f"{name}, {label}") in seconds)
    return min(versions, key=lambda key: np.median(seconds[key]))


def speed_up(name: str, seconds: dict[str, np.ndarray]) -> np.ndarray:
    """Returns the time of the fastest baseline divided by that of ``name``, for each round."""
    baseline = seconds[fastest_baseline(name, seconds)]
    return baseline / seconds[name][: len(baseline)]


def sort_ratios(workload: str, measurement: Measurement) -> Iterator[Figure]:
    one, two = measurement.on(1), measurement.on(2)
    for (ours, other), limits in AT_MOST.items():
        limit = dict(zip(_LIMITED, limits, strict=True)).get(workload, np.inf)
        yield median_ratio(f"{ours} / {other}", workload, one[ours] / one[other], at_most=limit)
    for name in "FSPool", QUANTILES, "PSWE":
        limit = np.inf if name == "PSWE" else OVER_MEAN
        yield median_ratio(f"{name} / mean", workload, one[name] / one["mean"], at_most=limit)
    for name in (name for name in one if name.endswith(", bfloat16")):
        plain = one[name.removesuffix(", bfloat16")][: len(one[name])]
        yield median_ratio(f"{name} / float32", workload, one[name] / plain)
    for name in "mean", *SORTERS:
        yield median_ratio(f"{name} / floor", workload, one[name] / one[FLOOR])
    for name in SORTERS:
        minimum = 1 if workload in ("slide", "neighbours") else -np.inf
        yield median_ratio(
            f"Fastest plain torch / {name}", workload, speed_up(name, one), at_least=minimum
        )
    # The last shows the best possible scaling.
    for name in (*SORTERS, QUANTILES, "slicing product") if two else ():
        minimum = -np.inf if name == "slicing product" else TWO_THREADS
        yield median_ratio(
            f"{name}, one thread / two", workload, one[name] / two[name], at_least=minimum
        )


def latency_ratios(seconds: dict[str, np.ndarray]) -> Iterator[Figure]:
    for name, times in seconds.items():
        yield median_ratio(name, "Microseconds", 1e6 * times)
        if name != "mean":
            limit = SMALL_CALL[name]
            yield median_ratio(name, "Over mean", times / seconds["mean"], at_most=limit)


def attention_ratios(workload: str, measurement: Measurement) -> Iterator[Figure]:
    one = measurement.on(1)
    for name in (name for name in one if f"{name}, padded" in one):
        row, targets = ("PyG's padded", OVER_PYG) if name == "PMA" else ("Padded", OVER_PADDED)
        minimum = targets.get(workload, -np.inf)
        if name == "PMA with many seeds":
            minimum = max(minimum, MANY_SEEDS_OVER_PADDED)
        yield median_ratio(f"{row} / {name}", workload, speed_up(name, one), at_least=minimum)
    yield median_ratio("PMA / floor", workload, one["PMA"] / one[FLOOR])


def gpu_ratios(workload: str, measurement: Measurement) -> Iterator[Figure]:
    """Yields the ratios of each pool that was timed beside the reference."""
    one = measurement.on(1)
    for name in (name for name in one if f"{name}, {PLAIN[0]}" in one):
        pairs = {
            f"{name} / mean": (name, "mean"),
            f"Reference / {name}": (f"{name}, {PLAIN[0]}", name),
        }
        padded = "PyG's padded" if name == "PMA" else "Padded"
        pairs |= {f"{padded} / {name}": (f"{name}, padded", name)}
        for row, (numerator, denominator) in pairs.items():
            if numerator in one and denominator in one:
                rounds = min(len(one[numerator]), len(one[denominator]))
                yield median_ratio(
                    row, workload, one[numerator][:rounds] / one[denominator][:rounds]
                )
