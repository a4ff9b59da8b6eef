"""Reliability diagrams, scores under corruption and slot dropout, and PSWE's shapes."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pyg_setpool.bench.kinds.clouds.shapes import unpack
from pyg_setpool.bench.kinds.clouds.studies import SCORES, Model, gather, having
from pyg_setpool.bench.results.metrics import METRICS
from pyg_setpool.bench.results.store import Row
from pyg_setpool.bench.results.style import add_title, finish, line_style
from pyg_setpool.bench.results.tables import Folds
from pyg_setpool.bench.results.text import file_name, printable


def study_figures(title: str, rows: list[Row], folds: Folds) -> Iterator[tuple[str, Figure]]:
    models = gather(rows, folds)
    title = title.removesuffix(" (optimistic)") + ", last epoch" * rows[0]["optimistic"]
    if corrupted := having("corruptions", models):
        yield "corruptions", _corruptions(title, corrupted)
    for model in models:
        row = model.row
        name = f"{file_name(row['backbone'], row['pool'])}-{row['name'][-6:]}"
        own = f"{title}: {model.label}"
        yield f"reliability-{name}", _reliability(own, model)
        if model.studies[0]["dropout"]:
            yield f"dropout-{name}", _dropout(own, model)
        if shapes := model.studies[0].get("shapes"):
            own += f", seed {folds[row['name']][0]['seed']}. Training shapes by their distance to "
            own += "the reference"
            ends = {"Nearest": shapes["nearest"], "Farthest": shapes["farthest"]}
            yield f"shapes-{name}", _shapes(own, ends)
            ranks = zip(*shapes["classes"], strict=True)
            by_class = dict(zip(("Nearest", "Median", "Farthest"), ranks, strict=True))
            own += ", in the classes where it varies most"
            yield f"shapes-by-class-{name}", _shapes(own, by_class)


def _reliability(title: str, model: Model) -> Figure:
    """The predictions of all folds together, in the bins of the ECE."""
    sizes = model.levels("sizes", "points")
    figure = Figure(figsize=(max(5, 3.6 * len(sizes)), 5.2), layout="constrained")
    grid = figure.subplots(
        2, len(sizes), squeeze=False, sharex=True, sharey="row", height_ratios=(4, 1)
    )
    for size, (axes, below) in zip(sizes, grid.T, strict=True):
        count, hits, confidence = (
            model.values("sizes", key, points=size).sum((0, 1))
            for key in ("count", "hits", "confidence")
        )
        width, filled = 1 / len(count), count > 0
        centres = (np.arange(len(count)) + 0.5) * width
        accuracy, confidence = hits[filled] / count[filled], confidence[filled] / count[filled]
        axes.bar(centres[filled], accuracy, width, ec="white", label="Accuracy")
        style = {"color": "C3", "alpha": 0.3, "ec": "white", "label": "Gap to confidence"}
        axes.bar(centres[filled], confidence - accuracy, width, bottom=accuracy, **style)
        axes.plot([0, 1], [0, 1], "k--", lw=1)
        ece = METRICS["ece"].format(model.values("sizes", "ece", points=size).mean())
        axes.set(title=f"{size} points, ECE {ece}%", xlim=(0, 1), ylim=(0, 1))
        below.bar(centres, count / count.sum(), width, color="grey", ec="white")
        below.set(xlabel="Confidence")
    grid[0, 0].set(ylabel="Accuracy")
    grid[0, 0].legend(loc="upper left", frameon=False)
    grid[1, 0].set(ylabel="Share")
    return add_title(figure, title)


def _corruptions(title: str, models: list[Model]) -> Figure:
    figure = Figure(figsize=(12, 4), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(SCORES)), SCORES, strict=True):
        for place, model in enumerate(models):
            scores = {s: METRICS[key].scale * v.mean(0) for s, v in model.by_severity(key).items()}
            style = line_style(place)
            axes.plot(list(scores), [v.mean() for v in scores.values()], marker="o", **style)
            low, high = np.array([np.percentile(v, [25, 75]) for v in scores.values()]).T
            axes.fill_between(list(scores), low, high, color=style["color"], alpha=0.1, lw=0)
        axes.set_xticks(range(6), ["clean", *"12345"])
        axes.set(xlabel="Severity", ylabel=METRICS[key].heading)
    title += ": mean and quartiles over the corruptions"
    return finish(figure, title, figure.axes[0].lines, [model.label for model in models])


def _dropout(title: str, model: Model) -> Figure:
    sizes, rates, counts = (model.levels("dropout", key) for key in ("points", "rate", "samples"))
    figure = Figure(figsize=(12, 3.2 * len(sizes) + 0.6), layout="constrained")
    grid = figure.subplots(len(sizes), len(SCORES), squeeze=False)
    for size, line in zip(sizes, grid, strict=True):
        for axes, key in zip(line, SCORES, strict=True):
            metric, scores = METRICS[key], model.dropout(key, size)
            low, high = np.sort(metric.sign * scores, axis=None)[[0, -1]]
            # Only the lighter part of the colours, so that the numbers can be read.
            limits = {"vmin": low, "vmax": high + 0.7 * (high - low) + 1e-9}
            axes.imshow(metric.sign * scores, cmap="Blues", aspect="auto", **limits)
            for (y, x), value in np.ndenumerate(scores):
                axes.text(x, y, metric.format(value), ha="center", va="center")
            axes.set_xticks(range(len(counts)), counts)
            axes.set_yticks(range(len(rates)), [f"{rate:g}" for rate in rates])
            axes.set(title=f"{metric.heading}, {size} points", xlabel="Samples")
        line[0].set(ylabel="Slot dropout in the test")
    return add_title(figure, f"{title}. Darker is better")


def _shapes(title: str, lines: dict[str, Any]) -> Figure:
    columns = max(map(len, lines.values()))
    figure = Figure(figsize=(max(6, 2.3 * columns), 2.6 * len(lines) + 0.7), layout="constrained")
    grid = figure.subplots(len(lines), columns, squeeze=False)
    for (label, shapes), line in zip(lines.items(), grid, strict=True):
        for axes, shape in zip(line, shapes, strict=True):
            across, up, depth = _view(unpack(shape["points"]))
            axes.scatter(across, up, c=depth, s=7, lw=0, cmap="viridis")
            name = (
                shape["name"]
                if shape["class"] in shape["name"]
                else "{class} {name}".format(**shape)
            )
            text = f"{textwrap.fill(printable(name), 26)}\n{shape['distance']:.3g}"
            axes.set_title(text, fontsize=9)
            axes.set(aspect="equal", xlim=(-1.5, 1.5), ylim=(-1.5, 1.5), xticks=[], yticks=[])
            axes.spines[:].set_visible(False)
        line[0].set_ylabel(label, fontsize=12)
    return add_title(figure, title)


def _view(points: np.ndarray) -> np.ndarray:
    """`[3, points]`: across, up and depth as seen from a little above, the farthest first."""
    turn, tilt = np.radians([35, 20])
    x, y, z = points.T
    across, away = x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)
    up, depth = z * np.cos(tilt) + away * np.sin(tilt), away * np.cos(tilt) - z * np.sin(tilt)
    return np.stack([across, up, depth])[:, np.argsort(-depth)]
