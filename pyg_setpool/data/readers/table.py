"""Delimited text and Excel sheets, as programs and spreadsheets save them. pandas parses both."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyg_setpool.data.errors import DataError, quote, reading
from pyg_setpool.data.io.files import File, normalize
from pyg_setpool.data.readers.cells import FLOAT32_MAX, has_decimal_commas, to_numbers

# NumPy writes its headers after "# ", and Excel may start a file with "sep=".
_COMMENT = re.compile(r"(?m)^(?:# |sep=).*|^#$")
_LEADING_COMMENTS = re.compile(r"\A(?:\s*(?:# |sep=).*\n)+")
_SPACED_NUMBERS = re.compile(r" *[-+\N{MINUS SIGN}.\deE]+( +[-+\N{MINUS SIGN}.\deE]+)+ *")
_DECIMAL = re.compile(r"(?<![^;\t]) *[-+\N{MINUS SIGN}]?\d+,\d+([eE][-+]?\d+)? *(?![^;\t])")
_SAMPLE_LINES = 100  # that decide the separator and the header
_CHUNK_CELLS = 2**20
# By default, pandas before 3.1 may be off in the last bit of a float64.
_EXACT = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}


class Table:
    """A table file. Its frames have line numbers as their index.

    `cells` reads it as text, `values` reads its numeric columns as numbers, and `numbers` returns
    an array. `head` and `header` look at the first rows alone.

    Args:
        file: The file.
        text: What to parse instead of the file's text.
        spaces: Whether spaces may separate numbers.
        comments: Whether comments may stand anywhere, and not only at the top. Names such as
            "# 1" look like them.
    """

    def __init__(
        self, file: File, text: str | None = None, *, spaces: bool = False, comments: bool = True
    ) -> None:
        self.file = file
        if text is None:
            text = _read_sheet(file) if file.suffix == ".xlsx" else file.text()
        for control in "\ufeff\x1a\x00":
            text = text.replace(control, "")
        if not comments or file.suffix == ".xlsx":
            text = _LEADING_COMMENTS.sub(lambda found: "\n" * found[0].count("\n"), text)
        elif "#" in text or "sep=" in text:
            text = _COMMENT.sub("", text)
        self._content = text.encode()
        sample = [line for line in text[: 2**20].split("\n") if line.strip()][:_SAMPLE_LINES]
        self.separator = "," if file.suffix == ".xlsx" else _choose_separator(sample, spaces)
        rows = [line.split(self.separator.strip(" ") or None) for line in sample]
        self.max_width = max(map(len, rows), default=0) + 1
        cells = (cell.strip('" ') for row in rows for cell in row)
        self.decimal_comma = self.separator == ";" or has_decimal_commas(cells)
        decimal = "," if self.decimal_comma else "."
        self._numeric: dict[str, Any] = {"na_values": [""], "decimal": decimal} | _EXACT

    def error(self, line: int, message: str) -> DataError:
        return DataError(f"{self.file}, line {line}: {message}")

    def locations(self, lines: Iterable[int]) -> list[str]:
        file = str(self.file)
        return [f"{file}, line {line}" for line in lines]

    def head(self, header: re.Pattern[str] | None = None) -> pd.DataFrame:
        """Returns the first rows, as `cells` does, but unchecked."""
        return _drop_titles(self._sample, header)

    def header(self, header: re.Pattern[str] | None = None) -> list[str]:
        return first_row(self.head(header))

    def named(self, header: re.Pattern[str] | None = None) -> pd.DataFrame:
        """Returns `cells` with the first row as the names of the columns."""
        cells = self.cells(header)
        return name_columns(cells[1:], first_row(cells), self.file)

    def cells(self, header: re.Pattern[str] | None = None) -> pd.DataFrame:
        """Returns the cells as text, without titles, empty rows and empty last columns.

        The first row is the one with a cell that matches `header`, or else the first with two
        cells. A row of another width is an error.
        """
        cells = _drop_titles(_tidy(self._parse(dtype=object)), header)
        if cells.empty:
            raise DataError(f"{self.file} is empty. Give it one row per example.")
        width = len(first_row(cells))
        self._check_width(cells != "", width)
        return cells.iloc[:, :width]

    def values(
        self, first_line: int = 1, width: int | None = None, text_columns: Collection[int] = ()
    ) -> pd.DataFrame:
        """Returns the rows from `first_line` on, with NaN for empty cells. Columns of plain
        numbers are numeric, which is much faster than `cells`.

        Without a `width`, the table has no header, and a row of empty cells counts as a row.
        """
        values = self._parse(first_line, dtype=dict.fromkeys(text_columns, str), **self._numeric)
        keep = filled = values.notna().any(axis=1)
        if width is None:
            widths = self._count_cells(values.index)
            keep, width = widths > 0, int(widths[filled].mode().min()) if filled.any() else 1
        self._check_width(values.notna()[filled], width)
        return values.loc[keep].iloc[:, :width]

    def numbers(self, width: int | None = None, dtype: Any = np.float64) -> np.ndarray:
        """Returns a table without a header as an array `[rows, width]` of finite numbers."""
        if width is None:  # the first row may be the odd one out
            widths = self._sample.ne("").sum(axis=1)
            width = int(widths.mode().max()) if len(widths) else 0
        size = _CHUNK_CELLS // self.max_width + 1  # bounds the memory
        with reading(self.file):
            chunks = self._parse(chunksize=size, low_memory=False, **self._numeric)
            filled = (chunk.dropna(how="all") for chunk in chunks)
            parts = [self._to_array(chunk, width, dtype) for chunk in filled if len(chunk)]
        return np.concatenate(parts) if parts else np.empty((0, width), dtype)

    def require(self, valid: Any, message: str) -> None:
        """Raises for the first row of `numbers` that is not `valid`."""
        if not valid.all():
            lines = self._parse(**self._numeric).dropna(how="all").index
            raise self.error(lines[valid.argmin()], message)

    def check_rows(self, found: int, expected: int, unit: str) -> None:
        if found != expected:
            raise DataError(
                f"{self.file} has {found} rows, but the other files have {expected} {unit}s. "
                f"Give it one row per {unit}, and no header."
            )

    @cached_property
    def _sample(self) -> pd.DataFrame:
        return _tidy(self._parse(dtype=object, nrows=_SAMPLE_LINES))

    def _parse(self, first_line: int = 1, **options: Any) -> Any:
        content = io.BytesIO(self._content)
        for _ in range(first_line - 1):
            content.readline()
        with reading(self.file), warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # of text among numbers
            frame = pd.read_csv(
                content,
                sep=r"\s+" if self.separator == " " else self.separator,
                names=range(self.max_width),
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                **options,
            )
        if isinstance(frame, pd.DataFrame):
            frame.index += first_line + self._line_breaks_before(frame)
        return frame

    def _line_breaks_before(self, frame: pd.DataFrame) -> Any:
        """Counts, for each row, the line breaks inside the quoted cells above it."""
        if b'"' not in self._content:
            return 0
        texts = frame.select_dtypes(exclude=["number", "bool"]).to_numpy(object)
        breaks = np.array(["".join(map(str, row)).count("\n") for row in texts], np.int64)
        return breaks.cumsum() - breaks

    def _to_array(self, chunk: pd.DataFrame, width: int, dtype: Any) -> np.ndarray:
        chunk.index += 1
        counts = chunk.count(axis=1)
        if len(ragged := counts[counts != width]):
            raise self._width_error(ragged.index[0], width, ragged.iloc[0])
        values = np.stack([to_numbers(chunk[n], self.decimal_comma)[0] for n in range(width)], 1)
        expected, valid = "a finite 32-bit number", np.abs(values) <= FLOAT32_MAX
        if np.issubdtype(dtype, np.integer):
            limit = min(np.iinfo(dtype).max, 2**53)
            expected = f"a whole number up to {limit}"
            valid = (np.abs(values) <= limit) & (values == np.floor(values))
        if not valid.all():
            row, column = np.argwhere(~valid)[0]
            raise self.error(
                chunk.index[row],
                f"{quote(chunk.iloc[row, column])} is not {expected}. Correct it, or delete the "
                "line if it is a header.",
            )
        return values.astype(dtype)

    def _count_cells(self, lines: pd.Index) -> pd.Series:
        """Returns 0 for a blank line. A line with an open quote may have any number."""
        texts, separator = self._content.split(b"\n"), self.separator.strip(" ").encode() or None

        def count(text: bytes) -> int:
            if not text.strip(b" " if separator == b"\t" else None):
                return 0
            return self.max_width if text.count(b'"') % 2 else len(text.split(separator))

        return pd.Series([count(texts[line - 1]) for line in lines], lines, np.int64)

    def _check_width(self, filled: pd.DataFrame, width: int) -> None:
        """pandas fills up a short row with empty cells, which would pass for missing labels."""
        if (too_long := filled.iloc[:, width:].any(axis=1)).any():
            raise self._width_error(too_long.idxmax(), width, "more")
        unfinished = filled.index[~filled.iloc[:, width - 1]]
        if len(unfinished) and (too_short := self._count_cells(unfinished) < width).any():
            raise self._width_error(too_short.idxmax(), width, "fewer")

    def _width_error(self, line: int, width: int, found: object) -> DataError:
        return self.error(
            line,
            f"expected {width} value(s), found {found}. Give each line that number, and quote "
            "values that contain the separator.",
        )


def name_columns(rows: pd.DataFrame, header: list[str], file: File) -> pd.DataFrame:
    """Names the columns. Drops those without a name, and those that repeat another exactly."""
    kept: dict[str, int] = {}
    for column, name in enumerate(header):
        if name and not rows[kept.setdefault(name, column)].equals(rows[column]):
            raise DataError(f"{file} has two different columns called {quote(name)}. Rename one.")
    return rows[list(kept.values())].set_axis(list(kept), axis=1)


def first_row(cells: pd.DataFrame) -> list[str]:
    """Returns the first row up to its last cell that is not empty."""
    row = cells.iloc[0].tolist() if len(cells) else []
    return row[: max((n + 1 for n, cell in enumerate(row) if cell), default=0)]


def other_sheets(file: File) -> list[File]:
    """Returns the sheets after the first, if `file` is a workbook."""
    if file.suffix != ".xlsx":
        return []
    with suppress(DataError), reading(file), pd.ExcelFile(file.open()) as workbook:
        return [replace(file, sheet=n) for n in range(1, len(workbook.sheet_names))]
    return []  # a damaged one is named when it is read


def _read_sheet(file: File) -> str:
    """Returns a sheet of a workbook as CSV text."""
    with reading(file):
        sheet = pd.read_excel(
            file.open(), file.sheet, header=None, dtype=str, keep_default_na=False
        )
    return normalize(sheet.to_csv(header=False, index=False, lineterminator="\n"))


def _choose_separator(lines: list[str], spaces: bool) -> str:
    """Returns the separator that splits the most lines, and into equally many cells.

    pandas and `csv.Sniffer` are misled by a title above the header, and by decimal commas.
    """
    if spaces and 2 * sum(bool(_SPACED_NUMBERS.fullmatch(line)) for line in lines) >= len(lines):
        return " "
    text = re.sub(r'"[^"]*"', "x", "\n".join(line.rstrip() for line in lines))
    text = re.sub(r"\t+(?=[,;])|(?<=[,;])\t+", "", text)  # tabs that only pad
    lines = [
        _DECIMAL.sub("x", line) if re.search("[;\t]", line) else line for line in text.split("\n")
    ]

    def fit(separator: str) -> tuple[int, int]:
        widths = Counter(line.count(separator) for line in lines if separator in line)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    best = max(";\t,", key=fit)
    return best if fit(best)[0] else ","


def _tidy(cells: pd.DataFrame) -> pd.DataFrame:
    """Collapses white space, and drops the empty rows."""
    collapse = np.frompyfunc(
        lambda cell: " ".join(cell.split()) if isinstance(cell, str) else "", 1, 1
    )
    values = collapse(cells.to_numpy(object))
    return pd.DataFrame(values, cells.index, dtype=object)[(values != "").any(axis=1)]


def _drop_titles(cells: pd.DataFrame, header: re.Pattern[str] | None) -> pd.DataFrame:
    top = cells.head(20)
    filled = (top != "").sum(axis=1)
    if header and len(marked := filled[[any(map(header.fullmatch, row)) for row in top.values]]):
        return cells.loc[marked.idxmax() :]  # a title may contain the word too, but is shorter
    wide = filled.index[filled > 1]
    return cells.loc[wide[0] :] if len(wide) > 1 else cells
