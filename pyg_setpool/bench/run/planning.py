"""From options to jobs. Every mistake that can be found before training is found here."""

import torch

from pyg_setpool.bench.cli.display import Display
from pyg_setpool.bench.cli.options import Options
from pyg_setpool.bench.errors import BenchError, describe, require_extra
from pyg_setpool.bench.kinds import make_problems
from pyg_setpool.bench.results.store import fold_name
from pyg_setpool.bench.run.jobs import Job, Output, plan_jobs
from pyg_setpool.bench.run.training import build_model
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.errors import DataError


def plan(
    options: Options, grid: list[Settings], output: Output, display: Display
) -> dict[str, Job]:
    """By the names of their folds."""
    if options.tensorboard:
        require_extra("tensorboard", "--tensorboard")
    jobs: dict[str, Job] = {}
    seeds = options.seeds()
    for source in options.datasets():
        problems = make_problems(source, options, grid, display.say)
        for problem in problems:
            own = plan_jobs(problem, seeds, output)
            _build_once(own[0])
            jobs |= {fold_name(job.planned): job for job in own}
        display.summary(problems[0].summary())
    return jobs


def _build_once(job: Job) -> None:
    try:
        with torch.random.fork_rng(devices=[]):
            build_model(job.problem.fold(job.split, "cpu"))
    except (BenchError, DataError):
        raise
    except Exception as error:  # a bad option, or a user's own class
        settings = job.problem.settings
        raise BenchError(
            f"Cannot build {settings.backbone} with {settings.pool}. {describe(error)}"
        ) from error
