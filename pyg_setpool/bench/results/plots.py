"""Learning curves, and score against time. Figures are drawn without pyplot or a display."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from pyg_setpool.bench.results.metrics import METRICS
from pyg_setpool.bench.results.store import Record, Row
from pyg_setpool.bench.results.style import finish, line_style
from pyg_setpool.bench.results.tables import Kinds, complete_groups, differing_settings
from pyg_setpool.bench.results.text import digest, file_name

_PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}
_MARKERS = "osD^vP*X"


def draw(rows: list[Row], records: list[Record], kinds: Kinds) -> list[tuple[str, bytes]]:
    """File names and PNG images. Rows without a score are left out."""
    with matplotlib.rc_context(_PLAIN_TEXT), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return [(f"{name}.png", _png(figure)) for name, figure in _figures(rows, records, kinds)]


def _figures(rows: list[Row], records: list[Record], kinds: Kinds) -> Iterator[tuple[str, Figure]]:
    for title, group, folds in complete_groups(rows, records):
        first = group[0]
        title += " (optimistic)" * first["optimistic"]
        pools = list(dict.fromkeys(row["pool"] for row in group))
        colours = {pool: place for place, pool in enumerate(pools)}
        models = defaultdict(list)
        for row, extra in zip(group, differing_settings(group), strict=True):
            models[f"{row['backbone']}, {extra}" if extra else row["backbone"]].append(row)
        name = f"{file_name(first['dataset'], first['protocol'])}-{digest(title)[:6]}"
        yield f"time-{name}", _against_time(title, models, colours)
        for model, own in models.items():
            curves = [[record["curves"] for record in folds[row["name"]]] for row in own]
            figure = _curves(f"{title}, backbone {model}", own, curves, colours)
            yield f"curves-{name}-{file_name(own[0]['backbone'])}-{digest(model)[:6]}", figure
        for prefix, figure in kinds[first["kind"]].figures(title, group, folds):
            yield f"{prefix}-{name}", figure


def _curves(title: str, rows: list[Row], curves: list[Any], colours: dict[str, int]) -> Figure:
    """Means over folds, in bands of one standard deviation."""
    key = rows[0]["metric"]
    metric, parts = METRICS[key], [part for part in curves[0][0] if key in curves[0][0][part]]
    panels = [("train", "loss", 1, "Training loss")]
    panels += [(part, key, metric.scale, f"{metric.heading}, {part}") for part in parts]
    figure = Figure(figsize=(4 * len(panels), 4), layout="constrained")
    for axes, (part, name, scale, label) in zip(
        figure.subplots(1, len(panels)), panels, strict=True
    ):
        for row, folds in zip(rows, curves, strict=True):
            # [epochs, folds], with NaN once a fold has stopped
            values = scale * np.array([*zip_longest(*(f[part][name] for f in folds))], float)
            epochs, mean, std = (
                np.arange(len(values)) + 1,
                np.nanmean(values, 1),
                np.nanstd(values, 1),
            )
            style = line_style(colours[row["pool"]])
            marker = "o" if len(epochs) == 1 else None
            axes.plot(epochs, mean, marker=marker, **style)
            if part != "train":
                axes.fill_between(
                    epochs, mean - std, mean + std, color=style["color"], alpha=0.1, lw=0
                )
        axes.set(xlabel="Epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if part == "train" and all((line.get_ydata() > 0).all() for line in axes.lines):
            _logarithmic(axes, "y")
    return finish(figure, title, figure.axes[0].lines, [row["pool"] for row in rows])


def _against_time(title: str, models: dict[str, list[Row]], colours: dict[str, int]) -> Figure:
    """Each row's score, with one standard deviation over folds."""
    figure, marks, labels = Figure(figsize=(6, 4.5), layout="constrained"), [], []
    axes = figure.subplots()
    for shape, (model, rows) in enumerate(models.items()):
        for row in rows:
            metric = METRICS[row["metric"]]
            turn, colour = divmod(colours[row["pool"]], 10)
            point = row["epoch_seconds"], metric.scale * row["mean"], metric.scale * row["std"]
            style: Any = {"color": f"C{colour}", "fillstyle": "none" if turn % 2 else "full"}
            bars = axes.errorbar(*point, fmt=_MARKERS[shape % 8], ms=8, elinewidth=0.8, **style)
            marks.append(bars.lines[0])
            labels.append(f"{model}: {row['pool']}")
    axes.set(xlabel="Seconds a training epoch", ylabel=f"{metric.heading}, test")
    _logarithmic(axes, "x")
    return finish(figure, title, marks, labels)


def _logarithmic(axes: Any, name: str) -> None:
    """Where the values span a factor of ten. Ticks are plain numbers, since mathtext is off."""
    low, high = getattr(axes.dataLim, f"interval{name}")
    if high > 10 * low:
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()
