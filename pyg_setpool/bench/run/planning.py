"""From a comparison to jobs. Every mistake that can be found before training is found here."""

from collections.abc import Callable, Iterator
from dataclasses import asdict

import torch

from pyg_setpool.bench.errors import BenchError, describe
from pyg_setpool.bench.kinds import make_problems
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.kinds.splits import split_digest
from pyg_setpool.bench.models import plugins
from pyg_setpool.bench.results.store import FORMAT_VERSION, fold_name
from pyg_setpool.bench.run.jobs import Job
from pyg_setpool.bench.run.training import build_model
from pyg_setpool.bench.settings import Comparison
from pyg_setpool.bench.specs import parse
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.extras import require


def plan(comparison: Comparison, device: str, show: Callable[[list[str]], None]) -> dict[str, Job]:
    """By the names of their folds. `show` is given the summary of each dataset."""
    if comparison.options.tensorboard:
        require("tensorboard", "bench", "--tensorboard")
    jobs: dict[str, Job] = {}
    for source in comparison.sources:
        problems = make_problems(source, comparison.grid, device)
        for problem in problems:
            own = list(_jobs(problem, comparison))
            _build_once(own[0])
            jobs |= {fold_name(job.planned): job for job in own}
        show(problems[0].summary())
    return jobs


def _jobs(problem: Problem, comparison: Comparison) -> Iterator[Job]:
    settings = {key: value for key, value in asdict(problem.settings).items() if value is not None}
    for kind in ("backbone", "pool"):
        if (spec := parse(settings[kind])).is_users:
            settings[f"{kind}_code"] = plugins.code_hash(spec.name)
    shared = {"format_version": FORMAT_VERSION, "data": problem.facts(), "settings": settings}
    for seed in comparison.seeds:
        for fold, split in enumerate(problem.splits(seed)):
            sizes = {part: len(ids) for part, ids in split.parts().items()}
            own = {"seed": seed, "fold": fold, "split_hash": split_digest(split), "sizes": sizes}
            yield Job(problem, split, shared | own, comparison.options)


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
