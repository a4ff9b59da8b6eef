"""A table with a heading, whose rows each name an example."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.tabular.labels import GROUP, LABEL, choose_target, read_labels
from pyg_setpool.data.tabular.table import Rows, Table

_KEY = re.compile(r"(graph|file|slide|bag)?[ _-]?(id|name|path)?")
_OWN = re.compile("file|slide|bag")
_SUFFIX = re.compile(r"(?i)\.(graphml|gml|json|h5|hdf5|pt|npy|svs|ndpi|mrxs|tiff?|0)$")


def body(table: Table, heading: re.Pattern[str] | None = None) -> Rows:
    """Rows as wide as the first, without empty rows and titles. A cell may mark the `heading`."""
    rows = ((line, row) for line, row in table.rows() if any(row))
    top = list(islice(rows, 20))
    if not top:
        raise DataError(f"{table.path} is empty. Give it one row for each example.")
    wide = [n for n, (_, row) in enumerate(top) if sum(map(bool, row)) > 1]
    marked = [n for n, (_, row) in enumerate(top) if heading and any(map(heading.fullmatch, row))]
    marked.sort(key=lambda n: -sum(map(bool, top[n][1])))  # a title may have the word too
    top = top[marked[0] if marked else wide[0] if len(wide) > 1 else 0 :]
    width = max(column + 1 for column, cell in enumerate(top[0][1]) if cell)
    for line, row in chain(top, rows):
        if len(row) < width or any(row[width:]):
            raise table.at(
                line,
                f"expected {width} values, as on line {top[0][0]}, found {len(row)}. "
                "Give each line the same number, and quote those that hold the separator.",
            )
        yield line, row[:width]


class Columns:
    """The `body` of a table, held whole."""

    def __init__(self, table: Table, heading: re.Pattern[str] | None = None) -> None:
        self.table, self.path = table, table.path
        self.lines, self.rows = map(list, zip(*body(table, heading), strict=True))

    def error(self, row: int, message: str) -> DataError:
        return self.table.at(self.lines[row], message)

    def pop_heading(self) -> list[str]:
        del self.lines[0]
        return self.rows.pop(0)

    def by_name(self, names: Sequence[str], default: str, noun: str) -> dict[str, list[str]]:
        """Put the rows in the order of `names`, and return the columns that do not hold names.

        Two columns need no heading: the second is then called `default`.
        """
        find = finder(names)
        found = [[find(cell) for cell in column] for column in zip(*self.rows, strict=True)]
        first = self.rows[0]
        if len(first) == 1:
            raise DataError(
                f"{self.path} has one column. Give each row a {noun} and its {default}."
            )

        def rank(column: int) -> tuple[bool | int, ...]:
            """Row numbers, labels or groups may spell the names of numbered graphs by chance."""
            count, title = len(set(found[column]) - {None}), first[column].lower()
            titled = bool(count and title and _KEY.fullmatch(title))
            leads = column == 0 and bool(title) and 2 * count > len(names)
            return titled and bool(_OWN.match(title)), titled, leads, bool(count and title), count

        key = max(range(len(first)), key=rank)
        graphs = found[key]
        if graphs[0] is None:
            self._check_key(key, found, len(names))
            heading, graphs = self.pop_heading(), graphs[1:]
        elif len(first) == 2:
            heading = [default, default]
        else:
            raise self.error(0, f"the heading is missing. Add one, such as 'file,{default}'.")
        kept = [c for c, name in enumerate(heading) if c != key and name]
        check_distinct(self.path, [heading[c] for c in kept])

        order = np.full(len(names), -1)
        for row, graph in enumerate(graphs):
            if graph is None:
                raise self.error(
                    row,
                    f"there is no {noun} called {quote(self.rows[row][key])}. Use a name such as "
                    f"{quote(names[0])}, add the {noun}, or delete the line.",
                )
            if order[graph] >= 0:
                raise self.error(
                    row,
                    f"{quote(names[graph])} is on line {self.lines[order[graph]]} too. Delete one.",
                )
            order[graph] = row
        if (order < 0).any():
            raise DataError(
                f"{self.path} has {len(graphs)} rows for {len(names)} {noun}s: none names "
                f"{quote(names[int(order.argmin())])}. Add its row, or remove the {noun}."
            )
        self.lines, self.rows = [self.lines[r] for r in order], [self.rows[r] for r in order]
        return {heading[c]: [row[c] for row in self.rows] for c in kept}

    def labels(self, source: Source, names: Sequence[str], noun: str) -> dict[str, Any]:
        """The fields of `Labelled` that a file of labels gives, for the examples `names`."""
        columns = self.by_name(names, "label", noun)
        chosen = choose_target(list(columns), source.target, self.path)
        cells = np.array([list(map(self.table.parse, columns[key])) for key in chosen], object).T
        source.notify(f"Labels from {quote_all(chosen)} in {self.path}")
        return read_labels(cells, source.task, self.error) | {
            "columns": {key: tuple(column) for key, column in columns.items()},
            "targets": tuple(chosen),
        }

    def _check_key(self, key: int, found: list[list[int | None]], count: int) -> None:
        """Refuse to guess between row numbers and the names of numbered graphs."""
        heading = self.rows[0]
        if len(heading) == 2 or re.match(r"(?i)file|graph|slide|bag", heading[key]):
            return
        for title, graphs in zip(heading, found, strict=True):
            other_use = not title or LABEL.fullmatch(title) or GROUP.fullmatch(title)
            if not other_use and graphs != found[key] and len(set(graphs) - {None}) == count:
                raise self.error(
                    0,
                    f"either {quote(heading[key])} or {quote(title)} could name the graphs. "
                    "Call the one that does 'file'.",
                )


def check_distinct(place: str, heading: Sequence[str]) -> None:
    for name, count in Counter(filter(None, heading)).items():
        if count > 1:
            raise DataError(f"{place} has {count} columns called {quote(name)}. Rename one.")


def finder(names: Sequence[str]) -> Callable[[str], int | None]:
    """Look up an example by its name or its file's path. Case matters only if it must."""
    names = [" ".join(name.split()) for name in names]  # as the cells are
    exact = {name: graph for graph, name in enumerate(names)}
    folded = Counter(name.casefold() for name in names)
    loose = {name.casefold(): g for g, name in enumerate(names) if folded[name.casefold()] == 1}

    def find(cell: str) -> int | None:
        path = cell.replace("\\", "/")
        for spelling in (path, _SUFFIX.sub("", path)):
            parts = spelling.split("/")
            for name in ("/".join(parts[start:]) for start in range(len(parts))):
                if (graph := exact.get(name, loose.get(name.casefold()))) is not None:
                    return graph
        return None

    return find
