"""What the command shows a person."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from pyg_setpool.bench.results import tables
from pyg_setpool.bench.results.store import Record
from pyg_setpool.bench.results.text import printable
from pyg_setpool.bench.run.jobs import Job
from pyg_setpool.ops.backend import choose_backend


class Display:
    def __init__(self, stderr: bool, quiet: bool = False) -> None:
        # Names come from users' files, so nothing is read as markup.
        self.console = Console(
            stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False
        )
        if not self.console.is_terminal:  # a file or a pipe has room for a whole row
            self.console.width = 200

    def say(self, text: str, style: str | None = None) -> None:
        self.console.print(self._printable(text), style=style, soft_wrap=True)

    def summary(self, lines: list[str]) -> None:
        self.say(lines[0], style="bold")
        for line in lines[1:]:
            self.say(f"  {line}", style="yellow" if line.startswith("Note") else None)

    def start(
        self, devices: list[str], threads: int, ranks: int, out: Path | None, done: int, total: int
    ) -> None:
        backend, places = choose_backend(torch.device(devices[0])), ", ".join(sorted(set(devices)))
        processes = f"{len(devices)} job(s)" + (f" on each of {ranks} ranks" if ranks > 1 else "")
        self.say(f"Backend: {backend} on {places}, {processes}, {threads} thread(s) a job")
        if out is None:
            self.say("Nothing is stored. With --out FOLDER, a run can be stopped and resumed.")
        elif done:
            self.say(f"{done} of {total} folds are already in {out}")

    @contextmanager
    def progress(self, jobs: list[Job], ranks: int) -> Iterator[Callable[[Job, int], None]]:
        """Yields a function that takes a job and the epochs that it has finished."""
        columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "left"
        label = TextColumn("{task.description}", markup=False)
        epochs = dict.fromkeys(jobs, 0)
        total = sum(job.problem.cost() * job.epochs for job in jobs) / ranks
        with Progress(label, *columns, console=self.console, disable=self.console.quiet) as bar:
            task = bar.add_task("", total=total)

            def reached(job: Job, epoch: int) -> None:
                work, epochs[job] = job.problem.cost() * (epoch - epochs[job]), epoch
                bar.update(task, advance=work, description=self._printable(_label(job.planned)))

            yield reached
            bar.update(task, completed=total)

    def problem(self, record: Record) -> None:
        place = f"{_label(record)}, seed {record['seed']}, fold {record['fold']}"
        self.say(f"{place} {record['status']}: {record['error']}", style="red")

    def results(self, results: list[tables.Table], out: Path | None) -> None:
        for table in results:
            self.console.line()
            self.say(table.title, style="bold")
            shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
            for place, heading in enumerate(table.headings):
                if place < table.names:
                    shown.add_column(heading, overflow="fold")
                else:  # only the names give way to a narrow terminal
                    shown.add_column(heading.replace(" (", "\n("), justify="right", no_wrap=True)
            for line in table.lines:
                shown.add_row(*map(self._printable, line))
            self.console.print(shown)
            for note in table.notes:
                self.say(note)
        if out:
            self.say(f"Results are in {out}")

    def _printable(self, text: str) -> str:
        """Escape control characters, and whatever the terminal's encoding lacks."""
        encoding = self.console.encoding
        return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def _label(record: Record) -> str:
    settings = record["settings"]
    return f"{record['data']['dataset']} {settings['backbone']} {settings['pool']}"
