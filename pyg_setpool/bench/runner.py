"""A whole comparison: check everything, then train row by row."""

from functools import partial
from pathlib import Path

from pyg_setpool.bench.display import Display
from pyg_setpool.bench.experiment import Experiment, Row
from pyg_setpool.bench.results import ResultStore
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.datasets import load_dataset


def compare(
    sources: list[str], grid: list[Settings], root: Path, out: Path | None, display: Display
) -> list[Row]:
    """One row for each dataset and each entry of `grid`."""
    experiments: list[Experiment] = []
    for source in sources:
        graphs = load_dataset(source, root, notify=display.say)
        experiments += [Experiment.plan(graphs, settings) for settings in grid]
        display.dataset(experiments[-1])
    store = ResultStore(out) if out else None
    display.backend(grid[0].device)

    rows = []
    with display.progress() as progress:
        # Nodes, not epochs, measure the work: datasets differ in size a hundredfold.
        nodes = [int(experiment.graphs.ptr[-1]) for experiment in experiments]
        task = progress.add_task("", total=sum(nodes) * grid[0].folds * grid[0].epochs)

        def advance(weight: int, epochs: int) -> None:
            progress.advance(task, weight * epochs)

        for experiment, weight in zip(experiments, nodes, strict=True):
            progress.update(task, description=display.label(experiment))
            rows.append(experiment.run(partial(advance, weight)))
            if store:
                store.add(rows[-1])
    display.table(rows)
    if out:
        display.say(f"Results are in {out}")
    return rows
