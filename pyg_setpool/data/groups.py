"""Groups of graphs, such as patients or scaffolds, that must stay within one fold."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from pyg_setpool.data.graphs import Graphs


def read_groups(source: str | os.PathLike[str] | Iterable[Any], graphs: Graphs) -> np.ndarray:
    """Each graph's group: int64 [G], numbered from 0 in order of appearance.

    `source` is a column of the labels CSV or a graph attribute (see `Graphs.columns`), a file
    with one group a line, a CSV of graph names and groups, or one value for each graph.
    """
    raise NotImplementedError
