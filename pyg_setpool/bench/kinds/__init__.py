"""The kinds of data, in the order in which they are asked whether a dataset is theirs."""

from collections.abc import Sequence
from dataclasses import replace

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.clouds import CloudProblem
from pyg_setpool.bench.kinds.clustering import ClusteringProblem
from pyg_setpool.bench.kinds.graphs import GraphProblem
from pyg_setpool.bench.kinds.images import ImageProblem
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.specs import parse
from pyg_setpool.data.dataset import Source

KINDS: dict[str, type[Problem]] = {
    "clustering": ClusteringProblem,
    "clouds": CloudProblem,
    "images": ImageProblem,
    "graphs": GraphProblem,
}


def make_problems(source: Source, grid: list[Settings], device: str) -> Sequence[Problem]:
    kind = next(name for name, problem in KINDS.items() if problem.claims(source))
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
    return KINDS[kind].load(source, grid, device)


def _check_use(flag: str, users: list[str], kind: str) -> None:
    if users and kind not in users:
        raise BenchError(
            f"{flag} is for {' and '.join(users)}, but this dataset is taken for {kind}. "
            "Leave the flag out, or check --dataset and --root."
        )
