"""Draws the manual's plot: each operator beside the fastest other way to the same result."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.measure import Measurement
from benchmarks.targets import fastest_baseline, speed_up

PANELS = {
    "FSPool": ("sort", "FSPool, beside plain torch"),
    "PSWE": ("sort", "PSWE, beside plain torch"),
    "PMA": ("attention", "PMA, beside PyG's"),
}
OURS, OTHER = "#0b63b6", "#8c8c8c"


def draw(suites: dict[str, dict[str, Measurement]], path: Path) -> None:
    """Shows the workloads that every suite measured, on one thread."""
    first, *others = suites.values()
    workloads = [name for name in first if all(name in suite for suite in others)]
    panels = {name: panel for name, panel in PANELS.items() if panel[0] in suites}
    figure = Figure((1 + 2.9 * len(panels), 1.5 + 0.42 * len(workloads)), layout="constrained")
    (row,) = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)
    for axes, (name, (suite, title)) in zip(row, panels.items(), strict=True):
        for y, workload in enumerate(workloads):
            seconds = suites[suite][workload].on(1)
            ours, other = (
                1e3 * np.median(seconds[key]) for key in (name, fastest_baseline(name, seconds))
            )
            axes.plot([ours, other], [y, y], color="#cccccc", linewidth=2)
            axes.plot(ours, y, "o", color=OURS, label="pyg_setpool")
            axes.plot(other, y, "s", color=OTHER, label="the same result without it")
            label = f"{np.median(speed_up(name, seconds)):.1f}\N{MULTIPLICATION SIGN}"
            axes.text(np.sqrt(ours * other), y - 0.17, label, color=OURS, ha="center")
            if "sort" in suites:
                mean = 1e3 * np.median(suites["sort"][workload].on(1)["mean"])
                axes.plot(mean, y, "|", color="black", markersize=9, label="PyG's mean pooling")
        axes.set(xscale="log", ylim=(len(workloads) - 0.5, -0.7))
        axes.set_yticks(range(len(workloads)), workloads)
        axes.set_title(title, fontsize=11)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Milliseconds, forward and backward, on one CPU thread", fontsize=10)
    legend = {line.get_label(): line for line in row[0].get_legend_handles_labels()[0]}
    figure.legend(handles=list(legend.values()), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=120, metadata={"Software": None})
