"""What the command shows a person."""

import numpy as np
import torch
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table

from pyg_setpool.bench.experiment import Experiment, Row
from pyg_setpool.ops.backend import choose_backend


class Display:
    def __init__(self, stderr: bool) -> None:
        # Names come from users' files, so nothing is read as markup.
        self.console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)

    def say(self, text: str, style: str | None = None) -> None:
        self.console.print(self._printable(text), style=style, soft_wrap=True)

    def dataset(self, experiment: Experiment) -> None:
        graphs, features, settings = experiment.graphs, experiment.features, experiment.settings
        self.say(
            f"{graphs.name}: {len(graphs)} graphs, {len(graphs.classes)} classes, "
            f"{graphs.sizes.mean():.1f} nodes and "
            f"{graphs.adjacency.nnz / 2 / len(graphs):.1f} edges on average",
            style="bold",
        )
        scaling = "standardized" if settings.standardize and features.values.size else "unscaled"
        self.say(f"  Features: {features.kind}, {features.width} wide, {scaling}")
        if graphs.adjacency.nnz == 0:
            self.say("  Note: there are no edges, so each node is encoded alone.", style="yellow")
        if empty := np.count_nonzero(graphs.sizes == 0):
            self.say(f"  Note: {empty} graph(s) have no nodes.", style="yellow")
        if small := np.count_nonzero(np.bincount(graphs.y) < settings.folds):
            self.say(f"  Note: {small} class(es) have fewer graphs than folds.", style="yellow")

    def backend(self, device: str) -> None:
        backend = choose_backend(torch.device(device))
        self.say(f"Backend: {backend} on {device}, {torch.get_num_threads()} thread(s)")

    def progress(self) -> Progress:
        return Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            "left",
            console=self.console,
        )

    def label(self, experiment: Experiment) -> str:
        settings = experiment.settings
        return self._printable(f"{experiment.graphs.name} {settings.backbone} {settings.pool}")

    def table(self, rows: list[Row]) -> None:
        first = rows[0]
        table = Table(
            *(Column(name, overflow="fold") for name in ("Dataset", "Backbone", "Pool")),
            *(Column(name, justify="right") for name in ("Accuracy (%)", "Std", "Time (s)")),
            box=box.SIMPLE_HEAD,
        )
        for row in rows:
            if row["mean"] is None:
                score = f"{row['scores'].count(None)} fold(s) diverged", ""
            else:
                score = f"{100 * row['mean']:.1f}", f"{100 * row['std']:.1f}"
            names = self._printable(row["dataset"]), row["backbone"], row["pool"]
            table.add_row(*names, *score, f"{row['seconds']:.0f}")
        self.console.print(table)
        how = (
            "optimistic, as the epoch is chosen on the test folds"
            if first["optimistic"]
            else "the epoch is chosen on a validation split"
        )
        self.say(f"{len(first['scores'])} folds, protocol {first['protocol']}: {how}.")

    def _printable(self, text: str) -> str:
        """Escape control characters, and whatever the terminal's encoding lacks."""
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
        encoding = self.console.encoding
        return text.encode(encoding, "backslashreplace").decode(encoding)
