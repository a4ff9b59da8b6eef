"""The meaning of one value, such as a table's cell or a node's attribute."""

import numbers
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

FLOAT32_MAX = float(np.finfo(np.float32).max)
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "nan", "NaN", "NULL", "null", "?"}  # Na is sodium

_BOOLEANS = {"true": 1.0, "false": 0.0}
_COMMA_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?\d+,\d+([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def to_number(value: Any, decimal_comma: bool = False) -> float | None:
    """Returns the value as a number, NaN if it is missing, or None if it is text."""
    if isinstance(value, numbers.Real | np.bool_):
        return float(max(min(value, 1e300), -1e300) if isinstance(value, int) else value)
    text = str(value).strip().replace("\N{MINUS SIGN}", "-")
    if value is None or text in MISSING:
        return np.nan
    if "_" in text:  # Python would read the name 1_2 as twelve
        return None
    try:
        return float(text.replace(",", ".") if decimal_comma else text)
    except ValueError:
        return _BOOLEANS.get(text.lower())


def to_numbers(column: pd.Series, decimal_comma: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Returns a column as float64, with NaN for missing values and text, and a mask of the text."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64), np.zeros(len(column), bool)
    codes, values = pd.factorize(column, use_na_sentinel=False)
    decimal_comma = decimal_comma or has_decimal_commas(values)
    parsed = [to_number(value, decimal_comma) for value in values]
    is_text = np.array([number is None for number in parsed], bool)
    return np.array(parsed, np.float64)[codes], is_text[codes]


def has_decimal_commas(values: Iterable[Any]) -> bool:
    """Whether a value such as 0,5 shows it. 1,096 alone could be a thousand."""
    texts = (value.strip() for value in values if isinstance(value, str))
    return any(_COMMA_NUMBER.fullmatch(text) and not THOUSANDS.fullmatch(text) for text in texts)


def to_categories(column: pd.Series, decimal_comma: bool = False) -> pd.Categorical:
    """Returns the values as sorted categories of text.

    Whole numbers are compared as numbers, so 1 is 1.0. Everything else is compared as it was
    written, so 1.1 is not 1.10. The order is numeric if all values are finite numbers.
    """
    codes, values = pd.factorize(column, use_na_sentinel=False)
    parsed = to_numbers(pd.Series(values), decimal_comma)[0]
    names = [_category_name(value, number) for value, number in zip(values, parsed, strict=True)]
    keys = parsed if np.isfinite(parsed).all() else np.zeros(len(names))
    ordered = [name for _, name in sorted(set(zip(keys, names, strict=True)))]
    return pd.Categorical(names, categories=list(dict.fromkeys(ordered)))[codes]


def class_key(name: str) -> str:
    """Returns what is left of a class without its case and any stray punctuation at the end.

    Signs that carry meaning, as in B+, C# or A', stay.
    """
    return (name.rstrip(" .,;:!?\N{IDEOGRAPHIC FULL STOP}") or name).casefold()


def _category_name(value: Any, number: float) -> str:
    if isinstance(value, str) and not (number.is_integer() and abs(number) < 1e15):
        return " ".join(value.split())
    return f"{number + 0:.15g}"  # adding 0 turns -0 into 0
