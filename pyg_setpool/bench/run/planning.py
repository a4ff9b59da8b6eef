"""From a comparison to jobs. Every mistake that can be found before training is found here."""

from collections.abc import Callable, Iterator
from itertools import cycle

import torch

from pyg_setpool.bench.errors import BenchError, describe
from pyg_setpool.bench.kinds import KINDS, choose_kind, complete, with_defaults
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.kinds.splits import split_digest
from pyg_setpool.bench.models import plugins
from pyg_setpool.bench.models.pools import class_name
from pyg_setpool.bench.results.store import FORMAT_VERSION, Store, fold_name
from pyg_setpool.bench.run.jobs import Candidates, Job
from pyg_setpool.bench.run.training import build_model
from pyg_setpool.bench.run.tuning import candidates, check_tuning, tuned
from pyg_setpool.bench.settings import Comparison
from pyg_setpool.bench.specs import parse
from pyg_setpool.data.dataset import Source, Split
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.extras import require


def plan(comparison: Comparison, device: str, show: Callable[[list[str]], None]) -> dict[str, Job]:
    """By the names of their folds. `show` is given the summary of each dataset."""
    if comparison.options.tensorboard:
        require("tensorboard", "bench", "--tensorboard")
    check_tuning(comparison.grid)
    jobs: dict[str, Job] = {}
    for source in comparison.sources:
        rows = list(_load(source, comparison, device))
        for problem, options in rows:
            own = list(_jobs(problem, options, comparison))
            for _, candidate in options:
                _build_once(candidate, own[0].split)
            jobs |= {fold_name(job.planned): job for job in own}
        backbones = dict.fromkeys(problem.resolved.backbone for problem, _ in rows)
        show([*rows[0][0].summary(), f"Backbone: {'; '.join(backbones)}"])
    return jobs


def _load(
    source: Source, comparison: Comparison, device: str
) -> Iterator[tuple[Problem, Candidates]]:
    """The problem of each row, and those that its folds choose among. The data is read once."""
    kind = choose_kind(source)
    given = comparison.given | tuned(comparison.grid[0]).keys()
    grid = with_defaults(kind, complete(kind, source, comparison.grid), given)
    options = [candidates(one) for one in grid]
    for _, settings in options[0]:
        complete(kind, source, [settings])
    flat = [
        one for row, own in zip(grid, options, strict=True) for one in (row, *(s for _, s in own))
    ]
    problems = iter(KINDS[kind].load(source, flat, device))
    for problem, own in zip(problems, cycle(options)):  # mixtures may be several datasets
        yield problem, [(choice, next(problems)) for choice, _ in own]


def _jobs(problem: Problem, options: Candidates, comparison: Comparison) -> Iterator[Job]:
    chosen = tuned(problem.settings)
    settings = {key: value for key, value in problem.settings.stored().items() if key not in chosen}
    for kind in ("backbone", "pool"):
        if (spec := parse(settings[kind])).is_users:
            settings[f"{kind}_code"] = plugins.code_hash(spec.name)
    backbone, pool = problem.resolved.backbone, problem.resolved.pool
    shared = {"format_version": FORMAT_VERSION, "data": problem.facts(), "settings": settings}
    shared["model"] = {"backbone": backbone, "pool": pool, "pool_class": class_name(pool)}
    if (out := comparison.options.out) and (name := Store(out).older_name(shared)):
        shared["name"] = name
    for seed in comparison.seeds:
        for fold, split in enumerate(problem.splits(seed)):
            sizes = {part: len(ids) for part, ids in split.parts().items()}
            own = {"seed": seed, "fold": fold, "split_hash": split_digest(split), "sizes": sizes}
            yield Job(options, split, shared | own, comparison.options)


def _build_once(problem: Problem, split: Split) -> None:
    try:
        with torch.random.fork_rng(devices=[]):
            build_model(problem.fold(split, "cpu"))
    except (BenchError, DataError):
        raise
    except Exception as error:  # a bad option, or a user's own class
        settings = problem.settings
        raise BenchError(
            f"Cannot build {settings.backbone} with {settings.pool}. {describe(error)}"
        ) from error
