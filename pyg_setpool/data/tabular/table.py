"""Delimited text without a header, as programs, editors and spreadsheets save it."""

import csv
import io
import re
from contextlib import suppress
from functools import cached_property
from itertools import islice
from statistics import mode

import numpy as np

from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.io.text import decode
from pyg_setpool.data.tabular.cells import FLOAT32_MAX, MISSING, parse

_SPACE = " \xa0\ufeff\x1a\x00"


class Table:
    """The rows of one file. Blank lines and comments are skipped; errors give the line.

    Empty cells at the end of a line are dropped, unless `gaps` says that they are missing values.
    """

    def __init__(self, path: str, content: bytes, gaps: bool = False) -> None:
        self.path, self._content = path, content
        self._padding = _SPACE if gaps else _SPACE + "\t,;"
        # A file as a program wrote it is never split into lines, which take ten times its size.
        self._plain = _plain_numbers(content)

    def __len__(self) -> int:
        return len(self._rows if self._plain is None else self._plain)

    def error(self, row: int, message: str) -> DataError:
        numbered = enumerate(self._text.splitlines(), 1)
        lines = (n for n, line in numbered if _trim(line, self._padding))
        return DataError(f"{self.path}, line {next(islice(lines, row, None))}: {message}")

    def require(self, ok: np.ndarray, message: str) -> None:
        """Raise at the first false entry of `ok` [rows, columns], with its cell for `{}`."""
        if not ok.all():
            row, column = np.argwhere(~ok)[0]
            raise self.error(row, message.replace("{}", quote(self._cells(row)[column])))

    def numbers(self, columns: int | None = None) -> np.ndarray:
        """The cells as float64 [rows, columns], all within the range of float32."""
        if len(self) == 0:
            return np.empty((0, columns or 0))
        try:
            values = self._load() if self._plain is None else self._plain
        except ValueError:  # quoted cells, or a fault to locate: both are worth a slow pass
            cells = self._strings(columns)
            values = np.vectorize(self._number, otypes=[object])(cells)
            self.require(
                np.not_equal(values, np.array(None)),
                "{} is not a number. Correct it, or delete the line if it is a heading.",
            )
        self._check_width(0, values.shape[1], columns)
        values = values.astype(np.float64, copy=False)
        finite = np.abs(values) <= FLOAT32_MAX
        self.require(finite, "{} is not a finite 32-bit number. Replace it with one.")
        return values

    def integers(self, columns: int | None = None) -> np.ndarray:
        values = self.numbers(columns)
        whole = (values == np.floor(values)) & (np.abs(values) < 2**53)
        self.require(whole, "{} is not an integer of up to 15 digits. Replace it with one.")
        return values.astype(np.int64)

    def labels(self, columns: int | None = None) -> np.ndarray:
        """Integers if the first row holds numbers, else text. A mixture is taken for a slip."""
        if self._plain is not None or all(self._number(c) is not None for c in self._cells(0)):
            return self.integers(columns)
        cells = self._strings(columns, spaces=False)
        self.require(
            np.vectorize(lambda cell: cell not in MISSING)(cells),
            "the label {} marks a missing value. Fill it in.",
        )
        numeric = np.vectorize(lambda cell: self._number(cell) is not None)(cells)
        self.require(
            numeric | ~numeric.any(axis=0),
            "{} is text among numeric labels. Correct it, or delete the line if it is a heading.",
        )
        return cells

    def parsed(self, spelled: bool = False) -> np.ndarray:
        """The cells [rows, columns], as `parse` gives them. Only `spelled` ones can be classes
        such as 1.1 and 1.10: the quick ways give bare numbers."""
        if self._plain is not None and not spelled:
            return self._plain
        if self._delimiter == "," and not spelled:  # ogbg-molpcba has 56 million cells, many empty
            rows = [f",{row},".replace(",,", ",nan,").replace(",,", ",nan,") for row in self._rows]
            with suppress(ValueError):
                return np.loadtxt(
                    [row[1:-1] for row in rows], delimiter=",", comments=None, ndmin=2
                )
        spaces = not any(isinstance(parse(cell), str) for cell in self._cells(0))
        cells = self._strings(None, spaces)
        return np.vectorize(parse, otypes=[object])(cells, self._delimiter == ";")

    def with_gaps(self, rows: int) -> "Table":
        """This table if it is full and has `rows` rows. Else its empty cells are read as gaps."""
        widths = {row.count(self._delimiter or ",") for row in self._rows}
        if widths == {0} or (len(widths) == 1 and len(self) == rows):
            return self
        return Table(self.path, self._content, gaps=True)

    def check_rows(self, expected: int, unit: str, other: "Table") -> None:
        """Raise unless there is one row for each of the `expected` units that `other` counts."""
        if len(self) != expected:
            cause = (
                f"the file has {len(self)} rows, but {other.path} has {expected} {unit}s. "
                f"Give it one row a {unit}, and no heading."
            )
            if len(self) == 0:
                raise DataError(f"{self.path}: {cause}")
            raise self.error(min(expected, len(self) - 1), cause)

    @cached_property
    def _text(self) -> str:
        return decode(self._content).replace("\N{MINUS SIGN}", "-")

    @cached_property
    def _rows(self) -> list[str]:
        return [row for line in self._text.splitlines() if (row := _trim(line, self._padding))]

    @cached_property
    def _delimiter(self) -> str | None:
        if re.search(r"(?m)^-?\d+,\d+;+\s*$", self._text[:200]):  # one column, decimal comma
            return ";"
        sample = "".join(row.strip() for row in self._rows[:10])
        return next((mark for mark in ";,\t" if mark in sample), None)

    def _load(self) -> np.ndarray:
        rows = self._rows
        if self._delimiter == ";":  # spreadsheets use it where the decimal mark is a comma
            rows = [row.replace(",", ".") for row in rows]
        return np.loadtxt(rows, delimiter=self._delimiter, comments=None, ndmin=2)

    def _cells(self, row: int, spaces: bool = True) -> list[str]:
        """`spaces` lets spaces separate the cells of a file that has no other delimiter."""
        line = self._rows[row].strip()
        delimiter = self._delimiter or (" " if spaces else ",")
        if '"' in line and len(line) < csv.field_size_limit():
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        else:
            cells = line.split() if delimiter == " " else self._rows[row].split(delimiter)
        return [cell.strip() for cell in cells]

    def _strings(self, columns: int | None, spaces: bool = True) -> np.ndarray:
        rows = [self._cells(row, spaces) for row in range(len(self))]
        expected = columns or mode(map(len, rows))  # the first row may be the odd one out
        for row, cells in enumerate(rows):
            self._check_width(row, len(cells), expected)
        return np.array(rows, dtype=object)

    def _number(self, cell: str) -> float | None:
        try:
            return float(cell.replace(",", ".") if self._delimiter == ";" else cell)
        except ValueError:
            return None

    def _check_width(self, row: int, found: int, expected: int | None) -> None:
        if expected not in (None, found):
            raise self.error(
                row,
                f"expected {expected} value(s), found {found} in {quote(self._rows[row])}. "
                "Give each line the same number of values, separated by commas, and no heading.",
            )


def _plain_numbers(content: bytes) -> np.ndarray | None:
    if re.search(rb"\d", content) and not content.translate(None, b"0123456789,.+-eE \r\n"):
        with suppress(ValueError):
            return np.loadtxt(io.BytesIO(content), delimiter=",", comments=None, ndmin=2)
    return None


def _trim(line: str, padding: str) -> str:
    # NumPy writes its headers after "# ", and Excel may open a file with "sep=".
    return "" if (line + " ").startswith(("# ", "sep=")) else line.rstrip(padding)
