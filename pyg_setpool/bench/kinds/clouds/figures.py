"""Reliability diagrams, scores under corruption and slot dropout, and PSWE's shapes."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pyg_setpool.bench.kinds.clouds.shapes import unpack
from pyg_setpool.bench.kinds.clouds.tables import SCORES, by_dropout, by_severity
from pyg_setpool.bench.results.metrics import METRICS
from pyg_setpool.bench.results.plots import add_legend, add_title, line_style, subplots
from pyg_setpool.bench.results.studies import Result
from pyg_setpool.bench.results.text import file_name, printable


def study_figures(title: str, results: list[Result]) -> Iterator[tuple[str, Figure]]:
    if corrupted := [result for result in results if result.section("corruptions")]:
        yield "corruptions", _corruptions(title, corrupted)
    for result in results:
        label, row, records = result
        name = f"{file_name(row['backbone'], row['pool'])}-{row['name'][-6:]}"
        yield f"reliability-{name}", _reliability(f"{title}: {label}", result)
        if result.section("dropout"):
            yield f"dropout-{name}", _dropout(f"{title}: {label}", result)
        if shapes := result.section("shapes"):
            heading = f"{title}: {label}, seed {records[0]['seed']}. "
            heading += "Training shapes by their distance to the reference"
            ends = {"Nearest": shapes["nearest"], "Farthest": shapes["farthest"]}
            yield f"shapes-{name}", _shapes(heading, ends)
            ranks = zip(*shapes["classes"], strict=True)
            by_class = dict(zip(("Nearest", "Median", "Farthest"), ranks, strict=True))
            heading += ", in the classes where it varies most"
            yield f"shapes-by-class-{name}", _shapes(heading, by_class)


def _reliability(title: str, result: Result) -> Figure:
    """Plots the predictions of all folds together, in the bins of the ECE."""
    sizes = result.levels("sizes", "points")
    layout = {"sharex": True, "sharey": "row", "height_ratios": (4, 1)}
    figure, grid = subplots(2, len(sizes), (max(5, 3.6 * len(sizes)), 5.2), **layout)
    for size, (axes, below) in zip(sizes, grid.T, strict=True):
        count, hits, confidence = (
            result.values("sizes", key, points=size).sum((0, 1))
            for key in ("count", "hits", "confidence")
        )
        width, used = 1 / len(count), count > 0
        centres = (np.arange(len(count)) + 0.5) * width
        accuracy, confidence = hits[used] / count[used], confidence[used] / count[used]
        axes.bar(centres[used], accuracy, width, ec="white", label="Accuracy")
        style = {"color": "C3", "alpha": 0.3, "ec": "white", "label": "Gap to confidence"}
        axes.bar(centres[used], confidence - accuracy, width, bottom=accuracy, **style)
        axes.plot([0, 1], [0, 1], "k--", lw=1)
        ece = METRICS["ece"].format(result.values("sizes", "ece", points=size).mean())
        axes.set(title=f"{size} points, ECE {ece}%", xlim=(0, 1), ylim=(0, 1))
        below.bar(centres, count / count.sum(), width, color="grey", ec="white")
        below.set(xlabel="Confidence")
    grid[0, 0].set(ylabel="Accuracy")
    grid[0, 0].legend(loc="upper left", frameon=False)
    grid[1, 0].set(ylabel="Share")
    return add_title(figure, title)


def _corruptions(title: str, results: list[Result]) -> Figure:
    figure, grid = subplots(1, len(SCORES), (12, 4))
    for axes, score in zip(grid[0], SCORES, strict=True):
        for index, result in enumerate(results):
            severities, style = by_severity(result, score), line_style(index)
            values = [METRICS[score].scale * folds.mean(0) for folds in severities.values()]
            axes.plot(list(severities), list(map(np.mean, values)), marker="o", **style)
            low, high = np.array([np.percentile(v, [25, 75]) for v in values]).T
            axes.fill_between(list(severities), low, high, fc=style["color"], alpha=0.1)
        axes.set_xticks(range(6), ["clean", *"12345"])
        axes.set(xlabel="Severity", ylabel=METRICS[score].heading)
    title += ": mean and quartiles over the corruptions"
    return add_legend(figure, title, grid[0, 0].lines, [result.label for result in results])


def _dropout(title: str, result: Result) -> Figure:
    sizes, rates, counts = (result.levels("dropout", key) for key in ("points", "rate", "samples"))
    figure, grid = subplots(len(sizes), len(SCORES), (12, 3.2 * len(sizes) + 0.6))
    for size, panels in zip(sizes, grid, strict=True):
        for axes, score in zip(panels, SCORES, strict=True):
            metric, values = METRICS[score], by_dropout(result, score, size)
            low, high = np.sort(metric.sign * values, axis=None)[[0, -1]]
            # Only the lighter colours are used, so that the numbers can be read.
            limits = {"vmin": low, "vmax": high + 0.7 * (high - low) + 1e-9}
            axes.imshow(metric.sign * values, cmap="Blues", aspect="auto", **limits)
            for (y, x), value in np.ndenumerate(values):
                axes.text(x, y, metric.format(value), ha="center", va="center")
            axes.set_xticks(range(len(counts)), counts)
            axes.set_yticks(range(len(rates)), [f"{rate:g}" for rate in rates])
            axes.set(title=f"{metric.heading}, {size} points", xlabel="Samples")
        panels[0].set(ylabel="Slot dropout in the test")
    return add_title(figure, f"{title}. Darker is better")


def _shapes(title: str, rows: dict[str, Any]) -> Figure:
    columns = max(map(len, rows.values()))
    figure, grid = subplots(len(rows), columns, (max(6, 2.3 * columns), 2.6 * len(rows) + 0.7))
    for (label, shapes), panels in zip(rows.items(), grid, strict=True):
        for axes, shape in zip(panels, shapes, strict=True):
            x, y, depth = _project(unpack(shape["points"]))
            axes.scatter(x, y, c=depth, s=7, lw=0, cmap="viridis")
            name = shape["name"]
            name = printable(name if shape["class"] in name else f"{shape['class']} {name}")
            axes.set_title(f"{textwrap.fill(name, 26)}\n{shape['distance']:.3g}", fontsize=9)
            axes.set(aspect="equal", xlim=(-1.5, 1.5), ylim=(-1.5, 1.5), xticks=[], yticks=[])
            axes.spines[:].set_visible(False)
        panels[0].set_ylabel(label, fontsize=12)
    return add_title(figure, title)


def _project(points: np.ndarray) -> np.ndarray:
    """Returns `[3, points]`: x, y and depth as seen from a little above, farthest first."""
    turn, tilt = np.radians([35, 20])
    x, y, z = points.T
    across, away = x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)
    up, depth = z * np.cos(tilt) + away * np.sin(tilt), away * np.cos(tilt) - z * np.sin(tilt)
    return np.stack([across, up, depth])[:, np.argsort(-depth)]
