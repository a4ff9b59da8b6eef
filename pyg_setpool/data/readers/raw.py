"""What readers return where plain arrays are not enough."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyg_setpool.data.io.files import File

DIRECTION = "the edges' direction: the backbones pass messages both ways"  # for `left_out`


class Attribute(NamedTuple):
    """Values on all nodes or all edges. They are parsed on demand, so that a fault in one that
    the run does not use cannot stop it."""

    kind: str  # what the values look like: real "attributes", or categorical "labels"
    numbers: Callable[[], np.ndarray]  # returns [rows, columns]
    categories: Callable[[], list[pd.Categorical]]  # returns one per column
    is_feature: bool = True  # False for names, ids and the like

    @classmethod
    def of_array(cls, values: np.ndarray, kind: str) -> "Attribute":
        return cls(kind, lambda: values, lambda: integer_categories(values))


@dataclass(frozen=True, eq=False)
class RawGraphs:
    """Graphs as one disconnected graph, in which each graph's nodes are consecutive."""

    ptr: np.ndarray  # [graphs + 1]
    edges: np.ndarray  # [E, 2], perhaps with repeats and self-loops
    nodes: dict[str, Attribute] = field(default_factory=dict)
    edge_attributes: dict[str, Attribute] = field(default_factory=dict)
    named: bool = False  # whether the user named the attributes. If not, all are meant as features
    edge_weights: np.ndarray | None = None  # [E]
    atoms: np.ndarray | None = None  # [N, 9], OGB's codes
    bonds: np.ndarray | None = None  # [E, 3]
    ogb_name: str | None = None
    keys: Sequence[Hashable] | None = None  # equal for duplicates. None compares the arrays instead
    left_out: Sequence[str] = ()  # what the source has beside these, in words


class RawClouds(NamedTuple):
    points: np.ndarray  # [clouds, points, 3]. Shapes with fewer points are filled up with NaN
    up: int = 2  # the vertical axis
    keys: Sequence[Hashable] | None = None  # of shapes that were sampled: equal for duplicates


@dataclass(frozen=True, eq=False)
class Instances:
    """A table with one row per instance, sorted by bag."""

    file: File | str  # or what messages call a table in memory
    columns: list[str]
    values: np.ndarray  # [rows, columns], float64, with NaN for text and empty cells
    lines: np.ndarray  # [rows]
    ptr: np.ndarray  # [bags + 1]
    has_header: bool = True
    totals: tuple[int, ...] = ()  # the lines of totals and means, which were left out

    def locate(self, row: int) -> str:
        return f"{self.file}, {'line' if isinstance(self.file, File) else 'row'} {self.lines[row]}"


@dataclass(frozen=True, eq=False)
class NamedArray:
    """A bag in memory."""

    location: str
    features: Any  # an array, a tensor or a DataFrame
    coords: np.ndarray | None = None

    def __str__(self) -> str:
        return self.location


class InstanceRows(NamedTuple):
    """One bag of such a table."""

    table: Instances
    bag: int


def integer_categories(values: np.ndarray) -> list[pd.Categorical]:
    """Returns each column of numbers as categories of text, in numeric order."""
    return [pd.Categorical(column).rename_categories(str) for column in values.T]


def sizes_to_ptr(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def has_measurements(attribute: Attribute | None) -> bool:
    """Whether graphs with equal values must be copies. Small graphs with only categories or counts
    are often equal by chance, like the isomorphic graphs of the TU collection."""
    try:
        return attribute is not None and bool((attribute.numbers() % 1).any())
    except ValueError:  # which is reported if the attribute is used
        return False
