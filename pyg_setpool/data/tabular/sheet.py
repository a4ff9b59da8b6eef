"""A CSV file whose rows each name a graph, as programs and spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.io.text import decode
from pyg_setpool.data.tabular.cells import parse
from pyg_setpool.data.tabular.labels import GROUP, LABEL

Rows = list[tuple[int, list[str]]]  # each with its line

_KEY = re.compile(r"(graph|file)?[ _-]?(id|name|path)?")


class Sheet:
    """Rows of equal width. Blank lines, comments and titles above the table are skipped."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path = path
        text = re.sub(r"(?m)^(# |sep=).*|[\ufeff\x1a\x00]", "", decode(content))
        parsed = {mark: self._split(text, mark) for mark in ";\t,"}
        mark = max(parsed, key=lambda mark: _regularity(parsed[mark]))
        self._decimal_comma = mark != ","
        rows = parsed[mark]
        if not rows:
            raise DataError(f"{path} is empty. Give it one row a graph.")
        wide = [n for n, (_, row) in enumerate(rows) if _filled(row) > 1]
        if len(wide) > 1:
            rows = rows[wide[0] :]
        elif not wide:  # one column, with or without trailing delimiters
            rows = [(line, ["".join(row).strip(" ,;")]) for line, row in rows]
            rows = [(line, row) for line, row in rows if any(row)] or rows
        self.lines, self.rows = [line for line, _ in rows], [row for _, row in rows]
        self._even_out()

    def error(self, row: int, message: str) -> DataError:
        return DataError(f"{self.path}, line {self.lines[row]}: {message}")

    def parse(self, cell: str) -> float | str:
        return parse(cell, self._decimal_comma)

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

    def _split(self, text: str, mark: str) -> Rows:
        reader = csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True)
        rows, line = [], 1
        try:
            for raw in reader:
                if raw and "\n" in raw[-1] and text.count('"') % 2:
                    raise csv.Error("a quote is never closed")
                if any(row := [" ".join(cell.split()) for cell in raw]):
                    rows.append((line, row))
                line = reader.line_num + 1
        except csv.Error as error:
            raise DataError(f"{self.path}, line {line}: {error}. Correct the line.") from error
        return rows

    def _even_out(self) -> None:
        """Drop empty cells beyond the first row's last name, and refuse any other misfit."""
        width = max((c + 1 for c, cell in enumerate(self.rows[0]) if cell), default=1)
        for n, row in enumerate(self.rows):
            if len(row) < width or any(row[width:]):
                raise self.error(
                    n,
                    f"expected {width} values, as on line {self.lines[0]}, found {len(row)}. "
                    "Give each line the same number, and quote those that hold the separator.",
                )
            del row[width:]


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


def _regularity(rows: Rows) -> tuple[int, int, int]:
    """The right delimiter splits the most rows, and the most of them alike."""
    widths = Counter(len(row) for _, row in rows if _filled(row) > 1)
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    return widths.total(), count, width


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))
