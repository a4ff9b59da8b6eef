"""A table with a heading, whose rows each name an example."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, islice

import numpy as np

from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.tabular.labels import GROUP, LABEL
from pyg_setpool.data.tabular.table import Rows, Table

_KEY = re.compile(r"(graph|file)?[ _-]?(id|name|path)?")


def body(table: Table) -> Rows:
    """Rows as wide as the first. Empty rows, and titles above the table, are skipped."""
    rows = ((line, row) for line, row in table.rows() if any(row))
    top = list(islice(rows, 20))
    if not top:
        raise DataError(f"{table.path} is empty. Give it one row for each example.")
    wide = [n for n, (_, row) in enumerate(top) if sum(map(bool, row)) > 1]
    top = top[wide[0] :] if len(wide) > 1 else top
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

    def __init__(self, table: Table) -> None:
        self.table, self.path = table, table.path
        self.lines, self.rows = map(list, zip(*body(table), strict=True))

    def error(self, row: int, message: str) -> DataError:
        return self.table.at(self.lines[row], message)

    def pop_heading(self) -> list[str]:
        del self.lines[0]
        return self.rows.pop(0)

    def by_graph(self, names: Sequence[str], default: str) -> dict[str, list[str]]:
        """Put the rows in the order of `names`, and return the columns that do not name graphs.

        Two columns need no heading: the second is then called `default`.
        """
        find = _finder(names)
        found = [[find(cell) for cell in column] for column in zip(*self.rows, strict=True)]
        first = self.rows[0]
        if len(first) == 1:
            raise DataError(f"{self.path} has one column. Give each row a graph and its {default}.")

        def rank(column: int) -> tuple[bool | int, ...]:
            """Row numbers, labels or groups may spell the names of numbered graphs by chance."""
            count, title = len(set(found[column]) - {None}), first[column].lower()
            titled = bool(count and title and _KEY.fullmatch(title))
            leads = column == 0 and bool(title) and 2 * count > len(names)
            return titled and "file" in title, titled, leads, bool(count and title), count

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
        for name, count in Counter(heading[c] for c in kept).items():
            if count > 1:
                raise DataError(
                    f"{self.path} has {count} columns called {quote(name)}. Rename one."
                )

        order = np.full(len(names), -1)
        for row, graph in enumerate(graphs):
            if graph is None:
                raise self.error(
                    row,
                    f"there is no graph called {quote(self.rows[row][key])}. Use a name such as "
                    f"{quote(names[0])}, add the graph, or delete the line.",
                )
            if order[graph] >= 0:
                raise self.error(
                    row,
                    f"{quote(names[graph])} is on line {self.lines[order[graph]]} too. Delete one.",
                )
            order[graph] = row
        if (order < 0).any():
            raise DataError(
                f"{self.path} has {len(graphs)} rows for {len(names)} graphs: none names "
                f"{quote(names[int(order.argmin())])}. Add its row, or remove the graph."
            )
        self.lines, self.rows = [self.lines[r] for r in order], [self.rows[r] for r in order]
        return {heading[c]: [row[c] for row in self.rows] for c in kept}

    def _check_key(self, key: int, found: list[list[int | None]], count: int) -> None:
        """Refuse to guess between row numbers and the names of numbered graphs."""
        heading = self.rows[0]
        if len(heading) == 2 or re.match(r"(?i)file|graph", heading[key]):
            return
        for title, graphs in zip(heading, found, strict=True):
            other_use = not title or LABEL.fullmatch(title) or GROUP.fullmatch(title)
            if not other_use and graphs != found[key] and len(set(graphs) - {None}) == count:
                raise self.error(
                    0,
                    f"either {quote(heading[key])} or {quote(title)} could name the graphs. "
                    "Call the one that does 'file'.",
                )


def _finder(names: Sequence[str]) -> Callable[[str], int | None]:
    """Look up a graph by its name, or by its file's name or path. Case matters only if it must."""
    names = [" ".join(name.split()) for name in names]  # as the cells are
    exact = {name: graph for graph, name in enumerate(names)}
    folded = Counter(name.casefold() for name in names)
    loose = {name.casefold(): g for g, name in enumerate(names) if folded[name.casefold()] == 1}

    def find(cell: str) -> int | None:
        path = cell.replace("\\", "/")
        for spelling in (path, re.sub(r"(?i)\.(graphml|gml|json|0)$", "", path)):
            parts = spelling.split("/")
            for name in ("/".join(parts[start:]) for start in range(len(parts))):
                if (graph := exact.get(name, loose.get(name.casefold()))) is not None:
                    return graph
        return None

    return find
