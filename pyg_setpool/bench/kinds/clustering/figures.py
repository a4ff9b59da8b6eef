"""The UMBC paper's figures: ellipses under each stream, scores by set size, and variance."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from pyg_setpool.bench.kinds.clustering.tables import TRUTHS
from pyg_setpool.bench.results.metrics import METRICS
from pyg_setpool.bench.results.plots import add_legend, line_style, subplots
from pyg_setpool.bench.results.studies import Result
from pyg_setpool.bench.results.tables import labels
from pyg_setpool.bench.results.text import printable

_ROWS_PER_FIGURE = 6
_MIN_VARIANCE = 1e-20  # a log scale has no zero


def study_figures(title: str, results: list[Result]) -> Iterator[tuple[str, Figure]]:
    examples = [result for result in results if result.section("example")]
    for page, first in enumerate(range(0, len(examples), _ROWS_PER_FIGURE), 1):
        yield f"ellipses{page}", _ellipses(title, examples[first : first + _ROWS_PER_FIGURE])
    if any(result.row["settings"].get("test_points") for result in results):
        yield "sizes", _sizes(title, results)
    if measured := [result for result in results if result.section("variance")]:
        yield "variance", _variance(title, measured)


def _ellipses(title: str, results: list[Result]) -> Figure:
    rows, columns = len(results), len(results[0].section("example")["mixtures"])
    figure, grid = subplots(rows, columns, (2.2 * columns + 0.8, 2.35 * rows + 0.8))
    for panels, result in zip(grid, results, strict=True):
        example = result.section("example")
        points = np.reshape(example["points"], (-1, 2))
        colours = [f"C{label}" for label in example["labels"]]
        for axes, (stream, mixture) in zip(panels, example["mixtures"].items(), strict=True):
            axes.scatter(*points.T, s=6, c=colours, linewidths=0)
            means, variances = (np.reshape(mixture[k], (-1, 2)) for k in ("means", "variances"))
            for weight, mean, variance in zip(mixture["weights"], means, variances, strict=True):
                width, height = 4 * np.sqrt(variance)
                axes.add_patch(Ellipse(mean, width, height, fill=False, lw=0.3 + 4 * weight))
            axes.set(xlim=(-7, 7), ylim=(-7, 7), xticks=[], yticks=[], aspect="equal")
            axes.set_title(f"{stream}: {mixture['log_likelihood'][0]:.2f}", fontsize=10)
        panels[0].set_ylabel(_wrap(result.label, 32), fontsize=8)
    figure.suptitle(
        f"{printable(title)}: one test set under each stream, with its log-likelihood\n"
        "Ellipses span two standard deviations, and thicker ones weigh more"
    )
    return figure


def _sizes(title: str, results: list[Result]) -> Figure:
    """Plots a panel for each model, with a line for each training size."""
    rows = [result.row for result in results]
    without_size = [row | {"settings": row["settings"] | {"points": None}} for row in rows]
    models = defaultdict(list)
    for label, result in zip(labels(without_size), results, strict=True):
        models[label].append(result)
    sizes, metric = sorted({row["settings"]["points"] for row in rows}), rows[0]["metric"]
    columns = min(3, len(models))
    lines = -(-len(models) // columns)
    figure = Figure(figsize=(3.4 * columns + 0.5, 3 * lines + 1), layout="constrained")
    panels, handles = list(enumerate(models.items(), 1)), {}
    panels.append(panels.pop(columns - 1))  # the legend goes beside the panel that is drawn last
    for position, (label, of_model) in panels:
        axes = figure.add_subplot(lines, columns, position, sharey=next(iter(figure.axes), None))
        truths: dict[str, np.ndarray] = {}
        for result in of_model:
            size, scores = result.row["settings"]["points"], result.by_key("sizes", metric)
            handles[size] = _line(axes, scores, color=f"C{sizes.index(size)}", marker="o")
            truths |= result.by_key("truth", metric)
        truth = _line(axes, truths, color="black", linestyle="--")
        axes.set(xlabel="Test set size", ylabel=METRICS[metric].heading)
        axes.set_title(_wrap(label, 42), fontsize=9)
    names = [f"trained on {size}" for size in sizes] + [TRUTHS[rows[0]["split"]]]
    return add_legend(figure, title, [*map(handles.get, sizes), truth], names)


def _variance(title: str, results: list[Result]) -> Figure:
    figure, [[axes]] = subplots(1, 1, (6.5, 4.5))
    handles = []
    for index, result in enumerate(results):
        means = {k: max(v.mean(), _MIN_VARIANCE) for k, v in result.by_key("variance").items()}
        handles.append(_line(axes, means, marker="o", **line_style(index)))
    axes.set(xlabel="Chunk size", ylabel="Variance of the pooled vector", yscale="log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    title += ": random partitions of one set"
    return add_legend(figure, title, handles, [result.label for result in results])


def _wrap(name: str, width: int) -> str:
    """Wraps after commas and opening parentheses, since a pool's name has no spaces."""
    breakable = re.sub(r"([,(])(?! )", r"\1\t", printable(name))
    wrapped = textwrap.fill(breakable, width, expand_tabs=False, replace_whitespace=False)
    return wrapped.replace("\t", "")


def _line(axes: Any, by_size: dict[str, Any], **style: Any) -> Any:
    """Plots means over seeds with one standard deviation, against sizes on a log scale."""
    sizes = sorted(map(int, by_size))
    means, stds = ([reduce(by_size[str(size)]) for size in sizes] for reduce in (np.mean, np.std))
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    return axes.errorbar(sizes, means, stds, ms=4, elinewidth=0.8, **style).lines[0]
