"""What all pictures share."""

import textwrap
from typing import Any

from matplotlib.figure import Figure

from pyg_setpool.bench.results.text import printable

_DASHES = "-", "--", ":", "-."


def line_style(place: int) -> dict[str, Any]:
    turn, colour = divmod(place, 10)
    return {"color": f"C{colour}", "linestyle": _DASHES[turn % 4]}


def add_title(figure: Figure, title: str) -> Figure:
    figure.suptitle(textwrap.fill(printable(title), int(9 * figure.get_figwidth())))
    return figure


def finish(figure: Figure, title: str, marks: Any, labels: list[str]) -> Figure:
    """Adds grids, the title, and a legend beside the last axes."""
    for axes in figure.axes:
        axes.grid(alpha=0.25)
    add_title(figure, title)
    # Set afterwards, since a legend drops the labels that start with an underscore.
    legend = figure.axes[-1].legend(
        marks, ["-"] * len(labels), loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(textwrap.fill(printable(label), 60))
    lines = sum(text.get_text().count("\n") + 1 for text in legend.get_texts())
    figure.set_figwidth(figure.get_figwidth() + 0.7 + 0.08 * min(60, max(map(len, labels))))
    figure.set_figheight(max(figure.get_figheight(), 0.22 * lines + 1.2))
    return figure
