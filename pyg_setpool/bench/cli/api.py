"""The commands as Python functions."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pyg_setpool.bench.cli.display import Display
from pyg_setpool.bench.cli.options import parse_options
from pyg_setpool.bench.errors import BenchError, naming_keywords
from pyg_setpool.bench.kinds import KINDS
from pyg_setpool.bench.kinds.trained import TrainedModel
from pyg_setpool.bench.results.report import write_report
from pyg_setpool.bench.results.rows import summarize
from pyg_setpool.bench.results.selection import choose_row
from pyg_setpool.bench.results.store import Record, Row, Store, fold_name
from pyg_setpool.bench.results.tables import all_tables
from pyg_setpool.bench.run.jobs import Job
from pyg_setpool.bench.run.machine import check_backend, choose_devices
from pyg_setpool.bench.run.planning import plan
from pyg_setpool.bench.run.prediction import apply_run, load_model
from pyg_setpool.bench.run.ranks import Ranks, join_ranks
from pyg_setpool.bench.run.refit import plan_refits
from pyg_setpool.bench.run.tensorboard import TensorBoardLog, log_means
from pyg_setpool.bench.run.workers import run_jobs
from pyg_setpool.bench.settings import Comparison
from pyg_setpool.data.source import Source
from pyg_setpool.ops.backend import use_backend


@naming_keywords()
def compare(
    config: str | os.PathLike[str] | None = None, *, quiet: bool = False, **options: Any
) -> list[Row]:
    """Runs what ``pyg-setpool bench`` runs, and returns the rows that its ``--json`` prints.

    Args:
        config: A TOML file of options.
        quiet: Print nothing. Otherwise the progress and the table go to standard error.
        **options: The command's flags, with underscores for hyphens. They override ``config``.
            ``dataset``, ``backbone``, ``pool`` and ``seed`` also take lists. ``dataset`` may be a
            list of networkx graphs, a PyG dataset, or a list of ``[n_i, d]`` arrays, tensors or
            DataFrames. ``labels`` and ``groups`` then take one value per example. A pool or
            backbone may be a class.

    Raises:
        ValueError: For a mistake in the options or the data, if results cannot be stored, or if
            ``refit`` fails. A fold that fails or diverges raises nothing: it is in its row's
            ``"problems"``.
    """
    return run(config, options, Display(stderr=True, quiet=quiet))


@naming_keywords()
def report(
    *results: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    plots: bool = True,
    against: str | None = None,
) -> list[Row]:
    """Writes what ``pyg-setpool report`` writes, and returns the rows.

    Args:
        *results: What was given as ``out`` to one or more runs, finished or not.
        out: The folder for ``results.md``, ``results.csv``, ``results.tex`` and the plots.
            The default is ``report`` inside the first of ``results``.
        plots: Draw the paired differences, the scores and the learning curves.
        against: The pool that differences are taken from. The default is ``mean``, or else the
            first.
    """
    return write_report(results, out, plots, KINDS, against).rows


@naming_keywords()
def predict(
    run: str | os.PathLike[str],
    dataset: Any,
    *,
    row: str | int | None = None,
    elements: str | os.PathLike[str] | None = None,
    include: str | None = None,
    root: str | os.PathLike[str] = "data",
    device: str = "auto",
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """Returns the lines that ``pyg-setpool predict`` prints, each as a dictionary.

    Args:
        run: What was given as ``out`` to a run with ``refit``, whose model is used, or with
            ``save``, whose folds' models are averaged.
        dataset: New data of the same kind, with or without labels: a name, a path, a list of
            networkx graphs or of arrays, or a PyG dataset.
        row: Which row of ``run``, if it has several: the number that ``bench`` printed for it,
            its name or its pool.
        elements: A CSV file to write each element's share in the pool's output to.
        include: The folders or files of ``dataset`` to read, separated by commas.
        root: Where names are found, and caches are kept.
        device: ``auto``, or a torch device.
        quiet: Print nothing. Otherwise what was read goes to standard error.

    Raises:
        ValueError: If ``run`` has no such weights, or the data does not fit them.
    """
    patterns, say = tuple(include.split(",")) if include else (), Display(True, quiet).say
    source = Source(dataset, Path(root).expanduser(), include=patterns, notify=say)
    folds = choose_row(Store(Path(run).expanduser()), None if row is None else str(row), say)
    file = Path(elements).expanduser() if elements else None
    return apply_run(folds, source, choose_devices(device, 1)[0], file)


@naming_keywords()
def load(
    run: str | os.PathLike[str], row: str | int | None = None, *, quiet: bool = False
) -> TrainedModel:
    """Returns the model that ``predict`` applies, as an ``nn.Module`` on raw features.

    It is in eval mode and on the CPU, and returns logits, or the targets of a regression. Sets are
    passed as ``model(x, index)``, graphs as ``model(x, edge_index, batch)`` or ``model(data)``,
    and clouds and images as one tensor. Its attributes ``task``, ``classes``, ``targets`` and
    ``feature_names`` describe the outputs and the inputs.

    Args:
        run: What was given as ``out`` to a run with ``refit`` or ``save``.
        row: Which row of ``run``, as for ``predict``.
        quiet: Print nothing. Otherwise a line on standard error says which models are used.

    Raises:
        ValueError: If ``run`` has no such weights.
    """
    say = Display(True, quiet).say
    folds = choose_row(Store(Path(run).expanduser()), None if row is None else str(row), say)
    return load_model(folds, say)


def run(config: Any, given: dict[str, Any], display: Display) -> list[Row]:
    """Checks the options and the data, trains the folds that are not stored, and summarises."""
    comparison = parse_options(config, given, display.say)
    with join_ranks() as ranks, ExitStack() as locks:
        return _run(comparison, display, ranks, locks)


def _run(comparison: Comparison, display: Display, ranks: Ranks, locks: ExitStack) -> list[Row]:
    options = comparison.options
    devices = choose_devices(options.device, options.jobs)
    backend = check_backend(options.backend, devices[0])
    threads = options.threads or max(1, torch.get_num_threads() // options.jobs)
    display.console.quiet |= ranks.rank > 0
    # Every rank writes its own folds. The first also holds the lock, and writes everything else.
    store = Store(options.out) if options.out and ranks.rank == 0 else None
    existed = store is not None and store.folder.is_dir()
    if store and existed:
        locks.enter_context(store.locked())
    jobs = plan(comparison, devices[0], display.summary, ranks)
    if options.out:  # only now, so that a mistake in the options leaves no new folder
        Store(options.out).check_writable()
    if store and not existed:
        locks.enter_context(store.locked())
    numbers = store.add_row_numbers(job.planned["name"] for job in jobs.values()) if store else {}

    def complete(jobs: dict[str, Job], announce: Callable[[int], None]) -> list[Record]:
        """Returns the jobs' records, after training those that no rank has stored."""
        local = {name: record for name, job in jobs.items() if (record := job.stored_record())}
        for name, record in local.items():
            jobs[name].update_inputs(record)
        records = _merge(ranks.all_gather(local))
        if store and options.tensorboard:
            for name, record in records.items():  # they may have been trained without the flag
                TensorBoardLog(store.tensorboard_folder(name)).update(record)
        pending = [job for name, job in jobs.items() if name not in records]
        with use_backend(backend):
            announce(len(records))
            trained = _train(pending, devices[: len(pending)], threads, ranks, display)
        records |= _merge(ranks.all_gather(trained))
        for name in records.keys() - local.keys() - trained.keys():  # from another rank's machine
            if store and "refit" not in records[name]:  # a refit's record stays with its weights
                store.add(records[name])
        return [records[name] for name in jobs]

    start = partial(display.start, devices, threads, ranks.world_size, options.out, len(jobs))
    records = complete(jobs, start)
    rows = summarize(records, options.against)
    if store:
        store.add_rows(rows)
        if options.tensorboard:
            log_means(store, rows, records)
    display.results(all_tables(rows, records, KINDS), options.out, numbers)
    if options.refit:
        refits = plan_refits(rows, list(jobs.values()))
        for record in complete(refits, partial(display.start_refits, len(rows), len(refits))):
            if record["error"]:
                raise BenchError(
                    f"Refitting {record['name']} {record['status']}. {record['error']}"
                )
    return rows


def _train(
    pending: list[Job], devices: list[str], threads: int, ranks: Ranks, display: Display
) -> dict[str, Record]:
    records: dict[str, Record] = {}
    if pending:
        with (
            display.progress(pending, ranks.world_size) as on_epoch,
            closing(run_jobs(ranks.claim(pending), devices, threads, on_epoch)) as results,
        ):
            for job, record in results:
                records[fold_name(record)] = record
                on_epoch(job, job.epochs)
                if record["error"]:
                    display.problem(record)
    return records


def _merge(by_rank: list[dict[str, Record]]) -> dict[str, Record]:
    return {name: record for records in by_rank for name, record in records.items()}
