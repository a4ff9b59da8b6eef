"""The terminal output: summaries, the progress bar and tables."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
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
        self, devices: list[str], threads: int, ranks: int, out: Path | None, total: int, done: int
    ) -> None:
        backend, names = choose_backend(torch.device(devices[0])), ", ".join(sorted(set(devices)))
        processes = f"{len(devices)} job(s)" + (f" on each of {ranks} ranks" if ranks > 1 else "")
        self.say(f"Backend: {backend} on {names}, {processes}, {threads} thread(s) per job")
        if out is None:
            self.say("Nothing is stored. With --out FOLDER, a run can be stopped and resumed.")
        elif done:
            self.say(f"{done} of {total} folds are already in {out}")

    def start_refits(self, rows: int, total: int, done: int) -> None:
        self.say(f"Refitting {total} row(s) on all the data, of which {done} are already stored")
        if total < rows:
            self.say(f"Note: {rows - total} row(s) with unfinished folds are not refitted.")

    @contextmanager
    def progress(self, jobs: list[Job], ranks: int) -> Iterator[Callable[[Job, int], None]]:
        """Yields a function to call with a job and its number of finished epochs."""
        columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "left"
        label = TextColumn("{task.description}", markup=False)
        epochs = dict.fromkeys(jobs, 0)
        total = sum(job.problem.cost() * job.epochs for job in jobs) / ranks
        with Progress(label, *columns, console=self.console, disable=self.console.quiet) as bar:
            task = bar.add_task("", total=total)

            def on_epoch(job: Job, epoch: int) -> None:
                work, epochs[job] = job.problem.cost() * (epoch - epochs[job]), epoch
                bar.update(task, advance=work, description=self._printable(_label(job.planned)))

            yield on_epoch
            bar.update(task, completed=total)

    def problem(self, record: Record) -> None:
        fold = "refit" if "refit" in record else f"seed {record['seed']}, fold {record['fold']}"
        self.say(f"{_label(record)}, {fold} {record['status']}: {record['error']}", style="red")

    def results(
        self, results: list[tables.Table], out: Path | None, row_numbers: dict[str, int]
    ) -> None:
        for table in [] if self.console.quiet else results:
            self.console.line()
            self.say(table.title, style="bold")
            self.console.print(self._rich_table(table, row_numbers))
            for note in table.notes:
                self.say(note)
        if out:
            self.say(f"Results are in {out}")

    def _rich_table(self, table: tables.Table, row_numbers: dict[str, int]) -> Table:
        shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
        lines = table.lines
        if table.row_names and row_numbers:  # what `predict --row` takes
            shown.add_column("Row", justify="right", no_wrap=True)
            numbers = [str(row_numbers[name]) for name in table.row_names]
            lines = [[n, *line] for n, line in zip_longest(numbers, lines, fillvalue="")]
        for heading in table.headings[: table.text_columns]:  # these wrap in a narrow terminal
            shown.add_column(heading, overflow="fold")
        for heading in table.headings[table.text_columns :]:
            shown.add_column(heading.replace(" (", "\n("), justify="right", no_wrap=True)
        for line in lines:
            shown.add_row(*map(self._printable, line))
        return shown

    def _printable(self, text: str) -> str:
        """Escapes control characters, and whatever the terminal's encoding lacks."""
        encoding = self.console.encoding
        return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def _label(record: Record) -> str:
    settings = record["settings"]
    return f"{record['data']['dataset']} {settings['backbone']} {settings['pool']}"
