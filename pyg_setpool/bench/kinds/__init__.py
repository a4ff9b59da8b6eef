"""The kinds of data, in the order in which they are asked whether a dataset is theirs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pyg_setpool.bench.cli.options import Options
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.clouds import CloudKind
from pyg_setpool.bench.kinds.clustering import ClusteringKind
from pyg_setpool.bench.kinds.graphs import GraphKind
from pyg_setpool.bench.kinds.images import ImageKind
from pyg_setpool.bench.kinds.kind import Folds, Kind
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.results.rows import group_records
from pyg_setpool.bench.results.store import Record, Row
from pyg_setpool.bench.results.tables import Table, comparable, explain_spread, make_tables
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.specs import parse

KINDS = {kind.name: kind for kind in (ClusteringKind(), CloudKind(), ImageKind(), GraphKind())}


def make_problems(
    source: Any, options: Options, grid: list[Settings], say: Callable[[str], None]
) -> list[Problem]:
    kind = next(kind for kind in KINDS.values() if kind.claims(source, options))
    for name, value in (vars(options) | vars(grid[0])).items():
        if value is not None:
            users = [other for other in KINDS.values() if name in other.uses]
            _check_use(f"--{name.replace('_', '-')}", users, kind)
    grid = [replace(one, backbone=one.backbone or kind.backbones[0]) for one in grid]
    if isinstance(kind, GraphKind):  # which takes any name that is not found, and would download it
        for name in (parse(one.backbone).name for one in grid):
            users = [other for other in KINDS.values() if name in other.backbones]
            _check_use(f"--backbone {name}", users, kind)
    return kind.problems(source, options, grid, say)


def _check_use(flag: str, users: Sequence[Kind], kind: Kind) -> None:
    if users and kind not in users:
        raise BenchError(
            f"{flag} is for {' and '.join(user.name for user in users)}, but this dataset is "
            f"taken for {kind.name}. Leave the flag out, or check --dataset and --root."
        )


def all_tables(rows: list[Row], records: list[Record]) -> list[Table]:
    tables = make_tables(rows)
    for kind, title, group, folds in by_kind(rows, records):
        tables += [explain_spread(table, group) for table in kind.tables(title, group, folds)]
    return tables


def by_kind(rows: list[Row], records: list[Record]) -> Iterator[tuple[Kind, str, list[Row], Folds]]:
    """The complete rows, in groups that can be compared."""
    folds = {name: list(own.values()) for name, own in group_records(records).items()}
    for title, group in comparable([row for row in rows if row["mean"] is not None]):
        yield KINDS[group[0].get("kind", "graphs")], title, group, folds
