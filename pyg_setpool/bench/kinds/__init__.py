"""The kinds of data. The first that is sure of a dataset takes it."""

import math
from collections.abc import Collection
from dataclasses import replace

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.bags import BagProblem
from pyg_setpool.bench.kinds.clouds import CloudProblem
from pyg_setpool.bench.kinds.clustering import ClusteringProblem
from pyg_setpool.bench.kinds.graphs import GraphProblem
from pyg_setpool.bench.kinds.images import ImageProblem
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.settings import Settings, check_name
from pyg_setpool.bench.specs import parse
from pyg_setpool.data.dataset import Source

KINDS: dict[str, type[Problem]] = {
    "clustering": ClusteringProblem,
    "graphs": GraphProblem,
    "bags": BagProblem,
    "clouds": CloudProblem,
    "images": ImageProblem,
}


def choose_kind(source: Source) -> str:
    """The kind that has by far the most files, unless one is sure."""
    if source.kind is not None:
        check_name("kind", source.kind, KINDS)
        return source.kind
    counts = {}
    for name, problem in KINDS.items():
        counts[name] = problem.claims(source)
        if counts[name] == math.inf:
            return name
    first, second, *_ = sorted(counts, key=lambda name: (-counts[name], name != "graphs"))
    if counts[second] > max(3, counts[first] / 100):
        raise BenchError(
            f"{source.dataset} could be {counts[first]} {first} or {counts[second]} {second}. "
            f"Choose with --kind {first} or --kind {second}."
        )
    return first


def with_defaults(kind: str, grid: list[Settings], given: Collection[str]) -> list[Settings]:
    """`grid` with the kind's defaults for the settings that are not `given`."""
    defaults = {key: value for key, value in KINDS[kind].defaults.items() if key not in given}
    if "lr_step" in given:  # which is a schedule too
        defaults.pop("schedule", None)
    return [replace(one, **defaults) for one in grid]


def complete(kind: str, source: Source, grid: list[Settings]) -> list[Settings]:
    """`grid` with the kind's own backbone. Raises for an option that the kind does not use."""
    for name, value in (vars(source) | vars(grid[0])).items():
        if value is not None and not (isinstance(value, tuple) and not value):
            users = [other for other in KINDS if name in KINDS[other].uses]
            _check_use(f"--{name.replace('_', '-')}", users, kind)
    default = KINDS[kind].default_backbone(source)
    grid = [replace(one, backbone=one.backbone or default) for one in grid]
    if kind == "graphs":  # which takes any name that is not found, and would download it
        for name in (parse(one.backbone).name for one in grid):
            users = [other for other in KINDS if name in KINDS[other].backbones]
            _check_use(f"--backbone {name}", users, kind)
    return grid


def _check_use(flag: str, users: list[str], kind: str) -> None:
    if users and kind not in users:
        raise BenchError(
            f"{flag} is for {' and '.join(users)}, but this dataset is taken for {kind}. "
            "Leave the flag out, or check --dataset and --root, or pass --kind."
        )
