"""Groups of graphs, such as patients or scaffolds, that must stay within one fold."""

import os
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np

from pyg_setpool.data.dataset import Labelled
from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.io.files import read_file
from pyg_setpool.data.tabular.cells import MISSING, find_name, parse
from pyg_setpool.data.tabular.columns import Columns
from pyg_setpool.data.tabular.labels import GROUP
from pyg_setpool.data.tabular.table import Table


def read_groups(source: str | os.PathLike[str] | Iterable[Any], data: Labelled) -> np.ndarray:
    """Each graph's group: int64 [G], numbered from 0 in order of appearance.

    `source` is a column of the labels CSV or a graph attribute (see `Labelled.columns`), a file
    with one group per line, a CSV of graph names and groups, or one value for each graph.
    """
    sheet = None
    if isinstance(source, str) and (column := find_name(source, data.columns)):
        place, values = f"{data.name}, column {quote(column)}", list(data.columns[column])
    elif isinstance(source, str | os.PathLike):
        if not os.path.exists(path := os.path.expanduser(source)):
            columns = f", or one of the columns {quote_all(data.columns)}"
            raise DataError(
                f"{source} is neither a file nor a column of {data.name}. "
                f"Pass a file with one group per line{columns if data.columns else ''}."
            )
        sheet = Columns(Table(path, read_file(Path(path))))
        place, values = path, _from_sheet(sheet, data)
    elif isinstance(source, Mapping | Set) or not isinstance(source, Iterable):
        raise DataError(  # a dict's keys would put each graph in a group of its own
            f"The groups are of type {type(source).__name__}. "
            "Pass a list with one group for each graph, in the order of the graphs."
        )
    else:
        listed = source.tolist() if hasattr(source, "tolist") else source
        place, values = "groups", ["" if value is None else str(value) for value in listed]
        if len(values) != len(data):
            raise DataError(
                f"There are {len(values)} groups for the {len(data)} graphs of {data.name}. "
                "Give one for each graph."
            )

    # Groups stay text: 007 and 7 are two patients, and c1ccccc1 and C1CCCCC1 two scaffolds.
    values = [" ".join(value.split()) for value in values]  # as the cells of a file are
    codes: dict[str, int] = {}
    for row, value in enumerate(values):
        if value in MISSING:
            cause = f"{quote(data.names[row])} has no group. Give it one."
            raise sheet.error(row, cause) if sheet else DataError(f"{place}: {cause}")
        codes.setdefault(value, len(codes))
    return np.array([codes[value] for value in values], dtype=np.int64)


def _from_sheet(sheet: Columns, data: Labelled) -> list[str]:
    if len(sheet.rows[0]) > 1:
        columns = sheet.by_name(data.names, "group", "graph")
        named = [name for name in columns if name.lower() == "group"] or list(columns)
        if len(named) != 1:
            raise DataError(
                f"{sheet.path}: the group could be any of {quote_all(named)}. Call it 'group'."
            )
        return columns[named[0]]

    text = [isinstance(parse(cell), str) for (cell,) in sheet.rows]
    if GROUP.fullmatch(sheet.rows[0][0]) or (text[0] and len(text) > 2 and not any(text[1:])):
        sheet.pop_heading()
    if (count := len(sheet.rows)) != len(data):
        cause = (
            f"the file has {count} groups, but {data.name} has {len(data)} graphs. "
            "Give it one line per graph, and no heading but 'group'."
        )
        if count == 0:
            raise DataError(f"{sheet.path}: {cause}")
        raise sheet.error(min(len(data), count - 1), cause)
    return [cell for (cell,) in sheet.rows]
