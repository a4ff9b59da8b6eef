"""What one value means, be it the text of a cell or an attribute of a graph."""

import numbers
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


def is_text(cells: np.ndarray) -> np.ndarray:
    if cells.dtype != object:
        return np.zeros(cells.shape, dtype=bool)
    return np.vectorize(lambda cell: isinstance(cell, str), otypes=[bool])(cells)


def spell(cell: float | str) -> str:
    return cell if isinstance(cell, str) else f"{cell:.15g}"
