"""The kinds of data, in the order in which they are asked whether a dataset is theirs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from pyg_setpool.bench.clouds import CloudKind
from pyg_setpool.bench.clustering import ClusteringKind
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.graphs import GraphKind
from pyg_setpool.bench.images import ImageKind
from pyg_setpool.bench.kind import Folds, Kind
from pyg_setpool.bench.options import Options
from pyg_setpool.bench.problem import Problem
from pyg_setpool.bench.rows import group_records
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.store import Record, Row
from pyg_setpool.bench.tables import Table, comparable, explain_spread, make_tables

KINDS = {kind.name: kind for kind in (ClusteringKind(), CloudKind(), ImageKind(), GraphKind())}


def make_problems(
    source: Any, options: Options, grid: list[Settings], say: Callable[[str], None]
) -> list[Problem]:
    kind = next(kind for kind in KINDS.values() if kind.claims(source, options))
    given = vars(options) | vars(grid[0])
    for name, value in given.items():
        users = [other.name for other in KINDS.values() if name in other.uses]
        if users and value is not None and kind.name not in users:
            raise BenchError(
                f"--{name.replace('_', '-')} is for {' and '.join(users)}, but this dataset is "
                f"taken for {kind.name}. Leave the flag out, or check --dataset and --root."
            )
    grid = [replace(one, backbone=one.backbone or kind.backbones[0]) for one in grid]
    return kind.problems(source, options, grid, say)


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
