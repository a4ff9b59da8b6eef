"""What one value means, be it the text of a cell or an attribute of a graph."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

FLOAT32_MAX = float(np.finfo(np.float32).max)
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "nan", "NaN", "NULL", "null", "?"}  # Na is sodium

_TRUTH = {"true": 1.0, "false": 0.0}


class _Written(float):
    """A number that may be a code, which a float would lose: section 1.10 is not section 1.1."""

    __slots__ = ("text",)
    text: str


class Invalid(str):
    """Text where a file's format promises a number."""


def parse(value: Any, decimal_comma: bool = False) -> float | str:
    """A number, NaN for a missing value, or else text."""
    if isinstance(value, Invalid):
        return value
    if isinstance(value, numbers.Real | np.bool_):
        return float(max(min(value, 1e300), -1e300) if isinstance(value, int) else value)
    text = " ".join(str(value).split())
    if value is None or not text:
        return np.nan
    number = "nan" if text in MISSING else text.replace("\N{MINUS SIGN}", "-")
    if "_" in text:  # Python alone would read the name 1_2 as twelve
        return text
    try:
        cell = _Written(number.replace(",", ".") if decimal_comma else number)
    except ValueError:
        return _TRUTH.get(text.lower(), text)
    cell.text = text
    return float(cell) if cell.is_integer() and abs(cell) < 1e15 else cell


def find_name(wanted: str, names: Collection[str]) -> str | None:
    """The column called `wanted`, or else the one that differs from it only in case."""
    alike = [name for name in names if name.casefold() == wanted.casefold()]
    return wanted if wanted in names else alike[0] if len(alike) == 1 else None


def is_text(cells: np.ndarray) -> np.ndarray:
    if cells.dtype != object:
        return np.zeros(cells.shape, dtype=bool)
    return np.vectorize(lambda cell: isinstance(cell, str), otypes=[bool])(cells)


def as_words(cells: np.ndarray) -> np.ndarray:
    """Among text, NA and Inf are words too."""
    odd = np.vectorize(lambda c: isinstance(c, _Written) and not np.isfinite(c), otypes=[bool])
    return np.where(odd(cells), np.vectorize(spell, otypes=[object])(cells), cells)


def spell(cell: float | str) -> str:
    if isinstance(cell, _Written):
        return cell.text
    return cell if isinstance(cell, str) else f"{cell + 0:.15g}"  # -0 is 0


def categories(column: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct cells, spelled and sorted, and each cell's place among them.

    Whole numbers are compared as numbers, so 1 is 1.0. All else is compared as it was written.
    """
    numeric = not is_text(column).any()
    keys = [(cell if numeric else 0, spell(cell)) for cell in column.tolist()]
    places = {key: place for place, key in enumerate(sorted(set(keys)))}
    return tuple(name for _, name in places), np.array([places[key] for key in keys], np.int64)
