"""The one reader of delimited text, as programs, editors and spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.text import decode
from pyg_setpool.data.tabular.cells import parse

Rows = Iterator[tuple[int, list[str]]]  # each with its line

# NumPy writes its headers after "# ", and Excel may open a file with "sep=".
_NOISE = re.compile(r"(?m)^(# |sep=).*|^#$|[\ufeff\x1a\x00]")
_CONTROL = re.compile(r"[\ufeff\x1a\x00]")
_TOP = re.compile(r"\A(?:\s*(?:# |sep=).*\n)+")
_NUMBERS = re.compile(r"(?m)^ *[-+\N{MINUS SIGN}.\deE]+( +[-+\N{MINUS SIGN}.\deE]+)+ *$")
_COMMA_NUMBER = re.compile(
    r'(?m)(?:^|(?<=\t))[ "]*[-+\N{MINUS SIGN}]?(\d+,\d*)([eE][-+]?\d+)?[ "]*(?=\t|$)'
)
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_END = "\ue000"  # a last line of our own, which only an open quote takes into a cell
_BLOCK = 2**18  # characters that are parsed at a time, since cells take 50 times their text
_SAMPLE = 100  # rows that decide the delimiter


class Table:
    """Rows of cells, without blank lines and comments. With `spaces`, these may part numbers.

    Where rows may start with `names` such as "# 1", only the lines above the first are comments.
    """

    def __init__(
        self, path: str, content: bytes, spaces: bool = False, names: bool = False
    ) -> None:
        self.path, self._text = path, decode(content)
        self._noise = _CONTROL if names else _NOISE
        if names:
            self._text = _TOP.sub(lambda top: "\n" * top[0].count("\n"), self._text)
        start = _NOISE.sub("", next(self.blocks(), (1, ""))[1])
        marks = [mark for mark in ";\t," if mark in start]
        if spaces and 2 * len(_NUMBERS.findall(start)) > start.strip().count("\n"):
            marks.append(" ")
        self.mark = max(marks, key=lambda mark: self._fit(start, mark), default=",")
        # Among tabs, 1,096 could be a thousand, unless some other number shows that it is not.
        found = _COMMA_NUMBER.finditer(self._text if self.mark == "\t" else "")
        tabs = any(match[2] or not _THOUSANDS.fullmatch(match[1]) for match in found)
        self.decimal_comma = self.mark == ";" or tabs

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Whole lines, with the number of the first."""
        line, start, text = 1, 0, self._text
        while start < len(text):
            end = text.find("\n", start + _BLOCK) + 1 or len(text)
            yield line, text[start:end]
            line, start = line + text.count("\n", start, end), end

    def rows(self, *blocks: tuple[int, str]) -> Rows:
        """Of some blocks, or else of all. A row may have only empty cells, but then several."""
        lines = (io.StringIO(self._noise.sub("", text)) for _, text in blocks or self.blocks())
        ended = chain(chain.from_iterable(lines), [_END])
        reader = csv.reader(ended, delimiter=self.mark, skipinitialspace=True)
        line = first = blocks[0][0] if blocks else 1
        try:
            for raw in reader:
                if raw == [_END]:
                    return
                if raw and raw[-1].endswith(_END):
                    raise csv.Error("a quote is never closed")
                if len(row := [" ".join(cell.split()) for cell in raw]) > 1 or any(row):
                    yield line, row
                line = first + reader.line_num
        except csv.Error as error:
            raise self.at(line, f"{error}. Correct the line.") from error

    def parse(self, cell: str) -> float | str:
        return parse(cell, self.decimal_comma)

    def at(self, line: int, message: str) -> DataError:
        return DataError(f"{self.path}, line {line}: {message}")

    @staticmethod
    def _fit(text: str, mark: str) -> tuple[int, ...]:
        """The right delimiter leaves only numbers, or else splits the most rows, and alike."""
        lines = islice(filter(str.strip, text.split("\n")), _SAMPLE)
        try:
            rows = list(csv.reader(lines, delimiter=mark, skipinitialspace=True))
        except csv.Error:
            return ()
        numeric = not any(isinstance(parse(c, mark in ";\t"), str) for row in rows for c in row)
        widths = Counter(len(row) for row in rows if sum(bool(c.strip()) for c in row) > 1)
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return numeric, widths.total(), count, width
