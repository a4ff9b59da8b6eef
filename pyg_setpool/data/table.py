"""Delimited text without a header, as programs, editors and spreadsheets save it."""

import codecs
import csv
import re
from itertools import islice
from statistics import mode

import numpy as np

from pyg_setpool.data.errors import DataError

_PADDING = " \t,;\xa0\ufeff\x1a"
_MISSING = {"", "NA", "N/A", "n/a", "#N/A", "nan", "NaN"}  # not Na, which is sodium


class Table:
    """The rows of one file. Blank lines and comments are skipped; errors give the line."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path = path
        self._text = text = _decode(content).replace("\N{MINUS SIGN}", "-")
        self._rows = [row for line in text.splitlines() if (row := _trim(line))]
        sample = "".join(row.strip() for row in self._rows[:10])
        self._delimiter = next((mark for mark in ";,\t" if mark in sample), None)
        if re.search(r"(?m)^-?\d+,\d+;+\s*$", text[:200]):  # one column with a decimal comma
            self._delimiter = ";"

    def __len__(self) -> int:
        return len(self._rows)

    def error(self, row: int, message: str) -> DataError:
        lines = (n for n, line in enumerate(self._text.splitlines(), 1) if _trim(line))
        return DataError(f"{self.path}, line {next(islice(lines, row, None))}: {message}")

    def require(self, ok: np.ndarray, message: str) -> None:
        """Raise at the first false entry of `ok` [rows, columns], with its cell for `{}`."""
        if not ok.all():
            row, column = np.argwhere(~ok)[0]
            raise self.error(row, message.replace("{}", _quote(self._cells(row)[column])))

    def numbers(self, columns: int | None = None) -> np.ndarray:
        """The cells as float64 [rows, columns], all within the range of float32."""
        if not self._rows:
            return np.empty((0, columns or 0))
        rows = self._rows
        if self._delimiter == ";":  # spreadsheets use it where the decimal mark is a comma
            rows = [row.replace(",", ".") for row in rows]
        try:
            values = np.loadtxt(rows, delimiter=self._delimiter, comments=None, ndmin=2)
        except ValueError:  # quoted cells, or a fault to locate: both are worth a slow pass
            cells = self._strings(columns)
            values = np.vectorize(self._number, otypes=[object])(cells)
            self.require(
                np.not_equal(values, np.array(None)),
                "{} is not a number. Correct it, or delete the line if it is a heading.",
            )
        self._check_width(0, values.shape[1], columns)
        values = values.astype(np.float64, copy=False)
        finite = np.abs(values) <= np.finfo(np.float32).max
        self.require(finite, "{} is not a finite 32-bit number. Replace it with one.")
        return values

    def integers(self, columns: int | None = None) -> np.ndarray:
        values = self.numbers(columns)
        whole = (values == np.floor(values)) & (np.abs(values) < 2**53)
        self.require(whole, "{} is not an integer of up to 15 digits. Replace it with one.")
        return values.astype(np.int64)

    def labels(self, columns: int | None = None) -> np.ndarray:
        """Integers if the first row holds numbers, else text. A mixture is taken for a slip."""
        if all(self._number(cell) is not None for cell in self._cells(0, spaces=True)):
            return self.integers(columns)
        cells = self._strings(columns, spaces=False)
        self.require(
            np.vectorize(lambda cell: cell not in _MISSING)(cells),
            "the label {} marks a missing value. Fill it in.",
        )
        numeric = np.vectorize(lambda cell: self._number(cell) is not None)(cells)
        self.require(
            numeric | ~numeric.any(axis=0),
            "{} is text among numeric labels. Correct it, or delete the line if it is a heading.",
        )
        return cells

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
                f"expected {expected} value(s), found {found} in {_quote(self._rows[row])}. "
                "Give each line the same number of values, separated by commas, and no heading.",
            )


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("latin-1")  # takes any bytes, and keeps distinct labels distinct


def _trim(line: str) -> str:
    # NumPy writes its headers after "# ", and Excel may open a file with "sep=".
    return "" if (line + " ").startswith(("# ", "sep=")) else line.rstrip(_PADDING)


def _quote(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")
