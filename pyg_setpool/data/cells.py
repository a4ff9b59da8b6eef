"""What one value means, be it the text of a cell or an attribute of a graph."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

FLOAT32_MAX = float(np.finfo(np.float32).max)
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "nan", "NaN", "NULL", "null", "?"}  # Na is sodium

_TRUTH = {"true": 1.0, "false": 0.0}


def parse(value: Any, decimal_comma: bool = False) -> float | str:
    """A number, NaN for a missing value, or else text."""
    if isinstance(value, numbers.Real | np.bool_):
        return float(max(min(value, 1e300), -1e300) if isinstance(value, int) else value)
    text = " ".join(str(value).split())
    if value is None or text in MISSING:
        return np.nan
    number = text.replace("\N{MINUS SIGN}", "-")
    try:
        # Python alone would read the name 1_2 as twelve.
        return text if "_" in text else float(number.replace(",", ".") if decimal_comma else number)
    except ValueError:
        return _TRUTH.get(text.lower(), text)


def find_name(wanted: str, names: Collection[str]) -> str | None:
    """The column called `wanted`, or else the one that differs from it only in case."""
    alike = [name for name in names if name.casefold() == wanted.casefold()]
    return wanted if wanted in names else alike[0] if len(alike) == 1 else None


def is_text(cells: np.ndarray) -> np.ndarray:
    if cells.dtype != object:
        return np.zeros(cells.shape, dtype=bool)
    return np.vectorize(lambda cell: isinstance(cell, str), otypes=[bool])(cells)


def spell(cell: float | str) -> str:
    return cell if isinstance(cell, str) else f"{cell:.15g}"
