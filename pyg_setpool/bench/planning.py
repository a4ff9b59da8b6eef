"""From options to jobs. Every mistake that can be found before training is found here."""

from typing import Any

import torch

from pyg_setpool.bench.display import Display
from pyg_setpool.bench.errors import BenchError, describe, require_extra
from pyg_setpool.bench.graphs.problem import GraphProblem
from pyg_setpool.bench.jobs import Job, Output, plan_jobs
from pyg_setpool.bench.options import Options
from pyg_setpool.bench.problem import Problem
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.store import fold_name
from pyg_setpool.data.datasets import load_dataset
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.groups import read_groups
from pyg_setpool.data.splits import read_splits


def plan(
    options: Options, grid: list[Settings], output: Output, display: Display
) -> dict[str, Job]:
    """By the names of their folds."""
    if options.tensorboard:
        require_extra("tensorboard", "--tensorboard")
    jobs: dict[str, Job] = {}
    seeds = options.seeds()
    for source in options.datasets():
        problems = _problems(source, options, grid, display)
        for problem in problems:
            own = plan_jobs(problem, seeds, output)
            _build_once(own[0])
            jobs |= {fold_name(job.planned): job for job in own}
        display.summary(problems[0].summary())
    return jobs


def _problems(
    source: Any, options: Options, grid: list[Settings], display: Display
) -> list[Problem]:
    """The one place that knows the kinds of data."""
    labels = {"task": options.task, "target": options.targets()}
    graphs = load_dataset(source, options.root, display.say, **labels)
    given = read_splits(options.splits, graphs) if options.splits else None
    groups = None if options.groups is None else read_groups(options.groups, graphs)
    return [GraphProblem(graphs, settings, given, groups) for settings in grid]


def _build_once(job: Job) -> None:
    try:
        with torch.random.fork_rng(devices=[]):
            job.problem.fold(job.split, "cpu").model()
    except (BenchError, DataError):
        raise
    except Exception as error:  # a bad option, or a user's own class
        settings = job.problem.settings
        raise BenchError(
            f"Cannot build {settings.backbone} with {settings.pool}. {describe(error)}"
        ) from error
