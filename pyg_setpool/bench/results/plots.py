"""Plots paired differences, scores and learning curves, without pyplot or a display."""

import io
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from pyg_setpool.bench.results.metrics import METRICS
from pyg_setpool.bench.results.rows import stack_curves
from pyg_setpool.bench.results.store import Record, Row
from pyg_setpool.bench.results.studies import Result
from pyg_setpool.bench.results.tables import (
    Kinds,
    baseline_name,
    complete_groups,
    differing_settings,
    spread,
)
from pyg_setpool.bench.results.text import digest, file_name, printable

_PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}  # names come from users
_MARKERS = "osD^vP*X"
_DASHES = "-", "--", ":", "-."


def draw(rows: list[Row], records: list[Record], kinds: Kinds) -> list[tuple[str, bytes]]:
    """Returns file names and PNG images. Rows without a mean are left out."""
    images = []
    with matplotlib.rc_context(_PLAIN_TEXT), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for title, results in complete_groups(rows, records):
            for name, figure in _figures(title, results, kinds):
                figure.savefig(buffer := io.BytesIO(), format="png", dpi=130)
                images.append((f"{name}.png", buffer.getvalue()))
    return images


def subplots(rows: int, columns: int, size: tuple[float, float], **options: Any) -> Any:
    """Returns a figure of `size` inches, and its `[rows, columns]` axes."""
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def line_style(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "linestyle": _DASHES[index // 10 % 4]}


def add_title(figure: Figure, title: str) -> Figure:
    figure.suptitle(_wrap(title, int(9 * figure.get_figwidth())))
    return figure


def add_legend(figure: Figure, title: str, handles: Any, labels: list[str]) -> Figure:
    """Adds a legend beside the last axes, and also grids and the title."""
    for axes in figure.axes:
        axes.grid(alpha=0.25)
    add_title(figure, title)
    # The labels are set afterwards, since a legend drops those that start with an underscore.
    legend = figure.axes[-1].legend(
        handles, ["-"] * len(labels), loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(_wrap(label, 60))
    lines = sum(text.get_text().count("\n") + 1 for text in legend.get_texts())
    figure.set_figwidth(figure.get_figwidth() + 0.7 + 0.08 * min(60, max(map(len, labels))))
    figure.set_figheight(max(figure.get_figheight(), 0.22 * lines + 1.2))
    return figure


def _figures(title: str, results: list[Result], kinds: Kinds) -> Iterator[tuple[str, Figure]]:
    rows = [result.row for result in results]
    full_title = f"{title} (optimistic)" if rows[0]["optimistic"] else title
    name = f"{file_name(rows[0]['dataset'], rows[0]['protocol'])}-{digest(full_title)[:6]}"
    pools = list(dict.fromkeys(row["pool"] for row in rows))  # each keeps its colour
    models = defaultdict(list)
    for result, settings in zip(results, differing_settings(rows), strict=True):
        models[", ".join(filter(None, [result.row["backbone"], settings]))].append(result)

    if any(row["difference"] for row in rows):
        yield f"differences-{name}", _differences(full_title, rows)
    if len(rows) > 1:
        yield f"grid-{name}", _grid(full_title, models, pools)
    yield f"time-{name}", _score_against_time(full_title, models, pools)
    for model, of_model in models.items():
        suffix = f"{file_name(of_model[0].row['backbone'])}-{digest(model)[:6]}"
        yield f"curves-{name}-{suffix}", _curves(f"{full_title}, backbone {model}", of_model, pools)
    if "study" not in results[0].records[0]:
        return
    study_title = f"{title}, last epoch" if rows[0]["optimistic"] else title
    for prefix, figure in kinds[rows[0]["kind"]].figures(study_title, results):
        yield f"{prefix}-{name}", figure


def _differences(title: str, rows: list[Row]) -> Figure:
    """Plots each pool's paired difference from the reference pool, in one panel per model."""
    panels: dict[str, list[Row]] = defaultdict(list)
    names: dict[str, str] = {}
    for row, settings in zip(rows, differing_settings(rows), strict=True):
        panels[row["comparison"]].append(row)
        names.setdefault(row["comparison"], ", ".join(filter(None, [row["backbone"], settings])))
    panels = {key: group for key, group in panels.items() if any(r["difference"] for r in group)}
    pools = [_wrap(row["pool"], 40) for row in rows]
    heights = [(0.1 + 0.18 * _count_lines(pools)) * len(group) for group in panels.values()]
    size = 6.5 + 0.08 * max(len(line) for pool in pools for line in pool.split("\n"))
    figure, grid = subplots(
        len(panels),
        1,
        (size, 1.3 + sum(heights) + 0.6 * len(panels)),
        sharex=True,
        height_ratios=heights,
    )
    for axes, (key, group) in zip(grid[:, 0], panels.items(), strict=True):
        _difference_panel(axes, names[key], group)
    for axes in grid[:, 0]:  # a distant baseline is left outside, since it would squeeze the rest
        axes.set_xlim(axes.get_xlim())
    for axes, group in zip(grid[:, 0], panels.values(), strict=True):
        _mark_baseline(axes, _reference(group))
    metric = METRICS[rows[0]["metric"]]
    better = "Right" if metric.sign > 0 else "Left"
    label = f"Paired difference in {metric.heading}. {better} is better."
    if any(row["difference"] and row["difference"]["low"] is not None for row in rows):
        label += "\nBars are 95% intervals. A point is filled if its bar excludes 0."
    grid[-1, 0].set_xlabel(label)
    return add_title(figure, title)


def _difference_panel(axes: Any, model: str, rows: list[Row]) -> None:
    metric, reference = METRICS[rows[0]["metric"]], _reference(rows)
    axes.axvline(0, color="0.3", linewidth=1)
    for y, row in enumerate(rows):
        if row is reference:
            axes.plot(0, y, "D", color="0.3")
        elif difference := row["difference"]:
            low, high = difference["low"], difference["high"]
            if low is not None:
                axes.plot([metric.scale * low, metric.scale * high], [y, y], color="C0")
            fill = "C0" if low is not None and (low > 0 or high < 0) else "white"
            axes.plot(metric.scale * difference["mean"], y, "o", color="C0", mfc=fill, ms=7)
    axes.set_yticks(range(len(rows)), [_wrap(row["pool"], 40) for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="x", alpha=0.25)
    text = f"{model}: against {reference['pool']}, which scores {metric.format(reference['mean'])}"
    if baseline := reference["baseline"]:
        text += f" ({baseline_name(reference)}: {metric.format(baseline['mean'])})"
    axes.set_title(_wrap(text, 75), loc="left", fontsize="medium")


def _reference(rows: list[Row]) -> Row:
    against = next(row["difference"]["against"] for row in rows if row["difference"])
    return next(row for row in rows if row["pool"] == against and not row["difference"])


def _mark_baseline(axes: Any, reference: Row) -> None:
    """Draws where the prediction that ignores the input lies, if that is within the axes."""
    if not reference["baseline"]:
        return
    x = -METRICS[reference["metric"]].scale * reference["baseline"]["difference"]["mean"]
    if axes.get_xlim()[0] < x < axes.get_xlim()[1]:
        line = axes.axvline(x, color="C3", linestyle=":", label=baseline_name(reference))
        axes.legend(handles=[line], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _grid(title: str, models: dict[str, list[Result]], pools: list[str]) -> Figure:
    """Plots the score of each pool with each backbone. The best of each column is bold."""
    key = next(iter(models.values()))[0].row["metric"]
    metric, scores = METRICS[key], np.full((len(pools), len(models)), np.nan)
    left, top = [_wrap(pool, 40) for pool in pools], [_wrap(model, 16) for model in models]
    width = 2.6 + 1.5 * len(models) + 0.08 * min(40, max(map(len, pools)))
    height = 1.4 + 0.18 * _count_lines(top) + (0.25 + 0.18 * _count_lines(left)) * len(pools)
    figure, [[axes]] = subplots(1, 1, (width, height))
    for x, results in enumerate(models.values()):
        best = max(metric.sign * result.row["mean"] for result in results)
        for _, row, _ in results:
            y, is_best = pools.index(row["pool"]), metric.sign * row["mean"] == best
            scores[y, x] = metric.scale * row["mean"]
            weight = "bold" if is_best and len(results) > 1 else "normal"
            axes.text(x, y, spread(key, row["scores"]), ha="center", va="center", weight=weight)
    shades = ["white", "#6baed6"]  # light enough for black text
    colours = LinearSegmentedColormap.from_list("scores", shades[:: metric.sign])
    image = axes.imshow(scores, cmap=colours.with_extremes(bad="0.85"), aspect="auto")
    figure.colorbar(image, label=metric.heading, aspect=4 * height)
    axes.set_xticks(range(len(models)), top)
    axes.set_yticks(range(len(pools)), left)
    axes.tick_params(labeltop=True, labelbottom=False, length=0)
    axes.set_xlabel("Test mean ± standard deviation")
    return add_title(figure, title)


def _wrap(text: str, width: int) -> str:
    """Breaks long text into lines, if possible at spaces or between a pool's options."""
    text = printable(text)
    if any(len(word) > width for word in text.split()):
        text = re.sub(r",(?=\S)", ", ", text)
    return textwrap.fill(text, width)


def _count_lines(labels: list[str]) -> int:
    return max(label.count("\n") + 1 for label in labels)


def _curves(title: str, results: list[Result], pools: list[str]) -> Figure:
    """Plots means over folds, in bands of one standard deviation."""
    key, example = results[0].row["metric"], results[0].records[0]["curves"]
    metric = METRICS[key]
    panels = [("train", "loss", 1, "Training loss")]
    panels += [
        (s, key, metric.scale, f"{metric.heading}, {s}") for s in example if key in example[s]
    ]
    figure, grid = subplots(1, len(panels), (4 * len(panels), 4))
    for axes, (split, score, scale, label) in zip(grid[0], panels, strict=True):
        for _, row, records in results:
            values = scale * stack_curves(records, split, score)
            mean, std = np.nanmean(values, 1), np.nanstd(values, 1)
            epochs, style = np.arange(len(mean)) + 1, line_style(pools.index(row["pool"]))
            axes.plot(epochs, mean, marker="o" if len(epochs) == 1 else None, **style)
            if split != "train":
                axes.fill_between(epochs, mean - std, mean + std, fc=style["color"], alpha=0.1)
        axes.set(xlabel="Epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if split == "train" and all((line.get_ydata() > 0).all() for line in axes.lines):
            _log_scale_if_wide(axes, "y")
    return add_legend(figure, title, grid[0, 0].lines, [result.row["pool"] for result in results])


def _score_against_time(title: str, models: dict[str, list[Result]], pools: list[str]) -> Figure:
    """Plots each row's score, with one standard deviation over folds."""
    figure, [[axes]] = subplots(1, 1, (6, 4.5))
    handles, labels = [], []
    for marker, (model, results) in enumerate(models.items()):
        for _, row, _ in results:
            metric, index = METRICS[row["metric"]], pools.index(row["pool"])
            point = row["epoch_seconds"], metric.scale * row["mean"], metric.scale * row["std"]
            style = {"color": f"C{index % 10}", "fillstyle": "none" if index // 10 % 2 else "full"}
            bars = axes.errorbar(*point, fmt=_MARKERS[marker % 8], ms=8, elinewidth=0.8, **style)
            handles.append(bars.lines[0])
            labels.append(f"{model}: {row['pool']}")
    axes.set(xlabel="Seconds per training epoch", ylabel=f"{metric.heading}, test")
    _log_scale_if_wide(axes, "x")
    return add_legend(figure, title, handles, labels)


def _log_scale_if_wide(axes: Any, name: str) -> None:
    """Uses a log scale if the values span a factor of ten. Its ticks are plain numbers."""
    low, high = getattr(axes.dataLim, f"interval{name}")
    if high > 10 * low:
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
