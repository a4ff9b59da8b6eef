"""A table without a heading, as arrays. Memory stays within a few times the size of its text."""

import io
import re
import sys
from collections import Counter
from contextlib import suppress
from itertools import islice

import numpy as np

from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.tabular.cells import FLOAT32_MAX, MISSING
from pyg_setpool.data.tabular.table import Rows, Table


class Matrix(Table):
    """Empty cells at the end of a row are dropped, unless `gaps` makes them missing values."""

    def __init__(self, path: str, content: bytes, gaps: bool = False) -> None:
        super().__init__(path, content, spaces=True)
        self.gaps = gaps
        self.first = next(self.rows(), (0, []))[1]  # empty in a file without rows

    def rows(self, *blocks: tuple[int, str]) -> Rows:
        for line, row in super().rows(*blocks):
            while row and not row[-1] and not self.gaps:
                row.pop()
            if row:
                yield line, row

    def error(self, row: int, message: str) -> DataError:
        return self.at(self._row(row)[0], message)

    def require(self, ok: np.ndarray, message: str, start: int = 0) -> None:
        """Raise at the first false entry of `ok` [rows, columns], with its cell for `{}`."""
        if not ok.all():
            row, column = np.unravel_index(ok.argmin(), ok.shape)
            line, cells = self._row(start + int(row))
            raise self.at(line, message.replace("{}", quote(cells[column])))

    def numbers(
        self, columns: int | None = None, whole: bool = False, dtype: type = np.float32
    ) -> np.ndarray:
        """[rows, columns]: `dtype`, or if `whole` the narrower of int32 and int64 that fits."""
        parts: list[np.ndarray] = []
        start, columns = 0, columns or self._usual_width()
        for block in self.blocks():
            values = self._load(block, columns)
            size = np.abs(values)
            message = "{} is not a finite 32-bit number. Replace it with one."
            self.require(size <= FLOAT32_MAX, message, start)
            if whole:
                message = "{} is not an integer of up to 15 digits. Replace it with one."
                self.require((values == np.floor(values)) & (size < 2**53), message, start)
            integer = np.int32 if size.max(initial=0) < 2**31 - 1 else np.int64
            parts.append(values.astype(integer if whole else dtype))
            start += len(values)
        return np.concatenate(parts or [np.empty((0, columns), np.int32)])

    def labels(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each column its values in order, and each row's place among them.

        They are integers if the first row holds numbers, else text. A mixture is taken for a slip.
        """
        coded = any(re.search(r"\d_\d", text) for _, text in self.blocks())  # such as 1_11
        if not coded and all(map(self._is_countable, self.first)):
            return [np.unique(column, return_inverse=True) for column in self.numbers(whole=True).T]
        seen: dict[str, int] = {}
        width = self._usual_width()
        cells = (cell for _, row in self._even(self.rows(), width) for cell in row)
        codes = np.fromiter((seen.setdefault(c, len(seen)) for c in cells), np.int32)
        values, ranks = np.unique(np.array(list(seen), object), return_inverse=True)
        codes = ranks.astype(np.int32)[codes].reshape(-1, width)
        missing = np.isin(values, list(MISSING))[codes]
        self.require(~missing, "the label {} marks a missing value. Fill it in.")
        numeric = np.vectorize(self._is_countable)(values)[codes]
        self.require(
            numeric | ~numeric.any(axis=0) | np.array(["_" in value for value in values])[codes],
            "{} is text among numeric labels. Correct it, or delete the line if it is a heading.",
        )
        used = [np.bincount(column, minlength=len(values)) > 0 for column in codes.T]
        return [(values[u], (u.cumsum() - 1)[c]) for u, c in zip(used, codes.T, strict=True)]

    def parsed(self, spelled: bool = False) -> np.ndarray:
        """The cells [rows, columns], as `parse` gives them. Only `spelled` ones can be classes
        such as 1.1 and 1.10: the quick way gives bare numbers."""
        if self.mark == "," and not spelled:  # ogbg-molpcba has 56 million cells, many empty
            with suppress(ValueError):
                texts = (self._filled(text) for _, text in self.blocks() if text.strip())
                values = np.concatenate([_loadtxt(text, ",") for text in texts])
                if values.shape[1] > 1 or np.isfinite(values).all():
                    return values
        return np.vectorize(self.parse, otypes=[object])(self._cells())

    def allow_gaps(self, count: int) -> None:
        """Read empty cells as missing values, unless there are `count` full rows without them."""
        widths = Counter(len(row) for _, row in self.rows())
        self.gaps = widths.keys() != {1} and list(widths.values()) != [count]

    def check_rows(self, found: int, expected: int, unit: str, other: Table) -> None:
        """Raise unless there is one row for each of the `expected` units that `other` counts."""
        if found != expected:
            cause = (
                f"the file has {found} rows, but {other.path} has {expected} {unit}s. "
                f"Give it one row for each {unit}, and no heading."
            )
            if found == 0:
                raise DataError(f"{self.path}: {cause}")
            raise self.error(min(expected, found - 1), cause)

    def _row(self, row: int) -> tuple[int, list[str]]:
        return next(islice(self.rows(), row, None))

    def _usual_width(self) -> int:
        """The first row may be the odd one out."""
        widths = Counter(len(row) for _, row in islice(self.rows(), 100))
        return max(widths, key=widths.__getitem__, default=0)

    def _even(self, rows: Rows, columns: int) -> Rows:
        for line, row in rows:
            if len(row) != columns:
                raise self.at(
                    line,
                    f"expected {columns} value(s), found {len(row)} in "
                    f"{quote(self.mark.join(row))}. Give each line the same number of values, "
                    "separated by commas, and no heading.",
                )
            yield line, row

    def _cells(self) -> np.ndarray:
        rows = self._even(self.rows(), self._usual_width())
        return np.array([list(map(sys.intern, row)) for _, row in rows], dtype=object)

    def _filled(self, text: str) -> str:
        if not self.gaps:
            return text
        text = f"\n{text}\n".replace(",,", ",nan,").replace(",,", ",nan,")
        return text.replace("\n,", "\nnan,").replace(",\n", ",nan\n")

    def _load(self, block: tuple[int, str], columns: int) -> np.ndarray:
        """NumPy reads a block as a program wrote it. Any other is tidied first."""
        with suppress(ValueError):
            if block[1].strip() and (values := _loadtxt(block[1], self.mark)).shape[1] == columns:
                return values
        rows = list(self._even(self.rows(block), columns))
        text = self._plain("\n".join("\t".join(row) for _, row in rows))
        try:
            return _loadtxt(text, "\t") if rows else np.empty((0, columns))
        except ValueError:
            line, cell = next((n, c) for n, row in rows for c in row if not self._is_number(c))
            cause = "is not a number. Correct it, or delete the line if it is a heading."
            raise self.at(line, f"{quote(cell)} {cause}") from None

    def _plain(self, text: str) -> str:
        text = text.replace("\N{MINUS SIGN}", "-")
        return text.replace(",", ".") if self.decimal_comma else text

    def _is_countable(self, cell: str) -> bool:
        """Among labels, Nan and Inf are words."""
        return self._is_number(cell) and not cell.isalpha()

    def _is_number(self, cell: str) -> bool:
        """As NumPy has it. Python would read the label 1_11 as 111."""
        pattern = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)"
        return bool(re.fullmatch(pattern, self._plain(cell), re.IGNORECASE | re.ASCII))


def _loadtxt(text: str, mark: str) -> np.ndarray:
    return np.loadtxt(io.StringIO(text), delimiter=mark.strip(" ") or None, comments=None, ndmin=2)
