"""The UMBC paper's pictures: ellipses under each stream, set sizes, and variance."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from pyg_setpool.bench.kinds.clustering.tables import TRUTHS, collect
from pyg_setpool.bench.results.metrics import METRICS
from pyg_setpool.bench.results.store import Row
from pyg_setpool.bench.results.style import finish, line_style
from pyg_setpool.bench.results.tables import Folds, labels
from pyg_setpool.bench.results.text import printable

_PAGE = 6  # rows in one picture of ellipses
_FLOOR = 1e-20  # a logarithmic axis has no zero


def study_figures(title: str, rows: list[Row], folds: Folds) -> Iterator[tuple[str, Figure]]:
    examples = [
        (name, study["example"])
        for name, row in zip(labels(rows), rows, strict=True)
        if "example" in (study := folds[row["name"]][0]["study"])
    ]
    for page, first in enumerate(range(0, len(examples), _PAGE), 1):
        yield f"ellipses{page}", _ellipses(title, examples[first : first + _PAGE])
    if any(row["settings"].get("test_points") for row in rows):
        yield "sizes", _sizes(title, rows, folds)
    if any(collect(row, folds, "variance") for row in rows):
        yield "variance", _variance(title, rows, folds)


def _ellipses(title: str, examples: list[tuple[str, Any]]) -> Figure:
    columns = len(examples[0][1]["mixtures"])
    figure = Figure(figsize=(2.2 * columns + 0.8, 2.35 * len(examples) + 0.8), layout="constrained")
    grid = figure.subplots(len(examples), columns, squeeze=False)
    for panels, (name, example) in zip(grid, examples, strict=True):
        points = np.reshape(example["points"], (-1, 2))
        colours = [f"C{label}" for label in example["labels"]]
        for axes, (kind, mixture) in zip(panels, example["mixtures"].items(), strict=True):
            axes.scatter(*points.T, s=6, c=colours, linewidths=0)
            means, variances = (np.reshape(mixture[k], (-1, 2)) for k in ("means", "variances"))
            for weight, mean, variance in zip(mixture["weights"], means, variances, strict=True):
                width, height = 4 * np.sqrt(variance)
                axes.add_patch(Ellipse(mean, width, height, fill=False, lw=0.3 + 4 * weight))
            axes.set(xlim=(-7, 7), ylim=(-7, 7), xticks=[], yticks=[], aspect="equal")
            axes.set_title(f"{kind}: {mixture['log_likelihood'][0]:.2f}", fontsize=10)
        panels[0].set_ylabel(_wrap(name, 32), fontsize=8)
    figure.suptitle(
        f"{printable(title)}: one test set under each stream, with its log-likelihood\n"
        "Ellipses span two standard deviations, and thicker ones weigh more"
    )
    return figure


def _sizes(title: str, rows: list[Row], folds: Folds) -> Figure:
    """A panel for each model, with a line for each training size."""
    unsized = [row | {"settings": row["settings"] | {"points": None}} for row in rows]
    models = defaultdict(list)
    for name, row in zip(labels(unsized), rows, strict=True):
        models[name].append(row)
    trained, metric = sorted({row["settings"]["points"] for row in rows}), rows[0]["metric"]
    columns = min(3, len(models))
    lines = -(-len(models) // columns)
    figure, marks = Figure(figsize=(3.4 * columns + 0.5, 3 * lines + 1), layout="constrained"), {}
    panels = list(enumerate(models.items(), 1))
    panels.append(panels.pop(columns - 1))  # the legend stands beside the one that is drawn last
    for place, (name, own) in panels:
        first = figure.axes[0] if figure.axes else None
        axes = figure.add_subplot(lines, columns, place, sharey=first)
        for row in own:
            size = row["settings"]["points"]
            scores = collect(row, folds, "sizes", metric)
            marks[size] = _line(axes, scores, color=f"C{trained.index(size)}", marker="o")
        truths = {k: v for row in own for k, v in collect(row, folds, "truth", metric).items()}
        truth = _line(axes, truths, color="black", linestyle="--")
        axes.set(xlabel="Test set size", ylabel=METRICS[metric].heading)
        axes.set_title(_wrap(name, 42), fontsize=9)
    names = [f"trained on {size}" for size in trained] + [TRUTHS[rows[0]["split"]]]
    return finish(figure, title, [*map(marks.get, trained), truth], names)


def _variance(title: str, rows: list[Row], folds: Folds) -> Figure:
    figure, marks, names = Figure(figsize=(6.5, 4.5), layout="constrained"), [], []
    axes = figure.subplots()
    for place, (name, row) in enumerate(zip(labels(rows), rows, strict=True)):
        if variances := collect(row, folds, "variance"):
            means = {size: np.maximum(each.mean(), _FLOOR) for size, each in variances.items()}
            marks.append(_line(axes, means, marker="o", **line_style(place)))
            names.append(name)
    axes.set(xlabel="Chunk size", ylabel="Variance of the pooled vector", yscale="log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    return finish(figure, f"{title}: random partitions of one set", marks, names)


def _wrap(name: str, width: int) -> str:
    """After commas and opening brackets, as a pool's name has no spaces."""
    spaced = re.sub(r"([,(])(?! )", r"\1\t", printable(name))
    return textwrap.fill(spaced, width, expand_tabs=False, replace_whitespace=False).replace(
        "\t", ""
    )


def _line(axes: Any, by_size: dict[str, np.ndarray], **style: Any) -> Any:
    """Means over seeds with one standard deviation, against a logarithmic axis of sizes."""
    sizes = sorted(map(int, by_size))
    means, spreads = ([how(by_size[str(size)]) for size in sizes] for how in (np.mean, np.std))
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    return axes.errorbar(sizes, means, spreads, ms=4, elinewidth=0.8, **style).lines[0]
