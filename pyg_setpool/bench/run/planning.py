"""Turns a comparison into jobs, and raises for every mistake that can be found before training."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle
from typing import Any

import torch

from pyg_setpool.bench.errors import BenchError, describe
from pyg_setpool.bench.kinds import KINDS, choose_kind
from pyg_setpool.bench.kinds.labelled import LabelledProblem, split_digest
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.models import plugins
from pyg_setpool.bench.models.pools import class_name
from pyg_setpool.bench.results.store import Record, Store, fold_name, new_row_name, row_hash
from pyg_setpool.bench.run import tuning
from pyg_setpool.bench.run.jobs import Candidates, Job
from pyg_setpool.bench.run.ranks import Ranks
from pyg_setpool.bench.run.training import build_model
from pyg_setpool.bench.settings import Comparison, Settings, flag_name
from pyg_setpool.bench.specs import parse, register_names
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.extras import require
from pyg_setpool.data.manifest import Split
from pyg_setpool.data.source import Source
from pyg_setpool.migrations import runs as migrations

register_names(name for kind in KINDS.values() for name in kind.backbones)


def plan(
    comparison: Comparison, device: str, show: Callable[[list[str]], None], ranks: Ranks
) -> dict[str, Job]:
    """Returns the jobs by the names of their folds. `show` receives each dataset's summary."""
    options = comparison.options
    if options.tensorboard:
        require("tensorboard", "bench", "--tensorboard")
    tuning.check_tuning(comparison.grid)
    rows, jobs = [], []
    for source in comparison.sources:
        problems = list(_load(source, comparison, device))
        for problem, candidates in problems:
            rows.append(_describe_row(problem))
            folds = list(_folds(problem, comparison.seeds))
            for _, candidate in candidates:
                _check_model(candidate, folds[0][0])
            jobs += [Job(candidates, split, rows[-1] | fold, options) for split, fold in folds]
        backbones = dict.fromkeys(problem.resolved.backbone for problem, _ in problems)
        show([*problems[0][0].summary(), f"Backbone: {'; '.join(backbones)}"])

    plans = ranks.all_gather([job.planned for job in jobs])
    if any(other != plans[0] for other in plans):
        raise BenchError("The ranks differ in settings or data. Give each machine the same.")
    names = ranks.all_gather(Store(options.out).find_rows(rows) if options.out else {})[0]
    for job in jobs:
        job.planned["name"] = names.get(row_hash(job.planned)) or new_row_name(job.planned)
    return {fold_name(job.planned): job for job in jobs}


def _load(
    source: Source, comparison: Comparison, device: str
) -> Iterator[tuple[Problem, Candidates]]:
    """Reads the data once. Yields each row's problem, and those that its folds choose among."""
    kind, source = choose_kind(source)
    defaults = {k: v for k, v in KINDS[kind].defaults.items() if k not in comparison.given}
    backbone = KINDS[kind].default_backbone(source)
    grid = [replace(one, backbone=one.backbone or backbone, **defaults) for one in comparison.grid]
    candidates = [tuning.candidates(settings) for settings in grid]
    every: list[Settings] = []  # each row, followed by its candidates
    for settings, of_row in zip(grid, candidates, strict=True):
        every += [settings, *(candidate for _, candidate in of_row)]
    _check_kind_uses(kind, source, every)
    if comparison.options.refit and not issubclass(KINDS[kind], LabelledProblem):
        raise BenchError(f"--refit is for labelled data, not for {kind}. Leave it out.")

    problems = iter(KINDS[kind].load(source, every, device))
    for problem, of_row in zip(problems, cycle(candidates)):  # mixtures may be several datasets
        yield problem, [(choice, next(problems)) for choice, _ in of_row]


def _check_kind_uses(kind: str, source: Source, grid: list[Settings]) -> None:
    """Raises for an option or a backbone that belongs to other kinds of data."""

    def check(flag: str, kinds: list[str]) -> None:
        if kinds and kind not in kinds:
            raise BenchError(
                f"{flag} is for {' and '.join(kinds)}, but this dataset was detected as {kind}. "
                "Leave the flag out, or check --dataset and --root, or pass --kind."
            )

    defaults = vars(Source(None)) | vars(Settings(**KINDS[kind].defaults))
    for settings in grid:
        for name, value in (vars(source) | vars(settings)).items():
            # --groups may be an array, which `!=` cannot compare with its default.
            if type(value) is not type(defaults[name]) or value != defaults[name]:
                check(
                    flag_name(name),
                    [other for other in KINDS if name in KINDS[other].supported_options],
                )
        if kind == "graphs":  # the default for unknown names, so check before a download
            name = parse(settings.backbone).name
            check(f"--backbone {name}", [k for k in KINDS if name in KINDS[k].backbones])


def _describe_row(problem: Problem) -> Record:
    """Returns the entries of a record that all folds of a row share."""
    tuned = tuning.tuned_values(problem.settings)
    settings = {key: value for key, value in problem.settings.stored().items() if key not in tuned}
    for component in ("backbone", "pool"):
        if (spec := parse(settings[component])).is_custom:
            settings[f"{component}_code"] = plugins.code_hash(spec.name)
    backbone, pool = problem.resolved.backbone, problem.resolved.pool
    return {
        "format_version": migrations.FORMAT_VERSION,
        "data": problem.facts(),
        "settings": settings,
        "model": {"backbone": backbone, "pool": pool, "pool_class": class_name(pool)},
    }


def _folds(problem: Problem, seeds: list[int]) -> Iterator[tuple[Split, dict[str, Any]]]:
    """Yields each split, and the entries of a record that identify it."""
    for seed in seeds:
        for fold, split in enumerate(problem.splits(seed)):
            sizes = {name: len(ids) for name, ids in split._asdict().items()}
            split_hash = split_digest(split)
            yield split, {"seed": seed, "fold": fold, "split_hash": split_hash, "sizes": sizes}


def _check_model(problem: Problem, split: Split) -> None:
    try:
        with torch.random.fork_rng(devices=[]):
            build_model(problem.fold(split, "cpu"))
    except (BenchError, DataError):
        raise
    except Exception as error:  # a bad option, or a user's class
        settings = problem.settings
        raise BenchError(
            f"Cannot build {settings.backbone} with {settings.pool}. {describe(error)}"
        ) from error
