"""Formats users' names and results as text that is safe in a file, a terminal or a spreadsheet."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Iterable
from typing import Any


def to_json(content: Any) -> str:
    """Returns indented JSON, with each list of numbers on one line."""
    text = json.dumps(content, indent=2, allow_nan=False)
    return re.sub(r"\[\n([-+.,\d\senul]+)\]", lambda m: f"[{' '.join(m[1].split())}]", text)


def to_csv(lines: Iterable[Iterable[Any]]) -> str:
    """Returns CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str) or re.fullmatch(r"[-+]?[\d.]+", value):
            return value
        is_formula = value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{printable(value)}" if is_formula else printable(value)

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, line) for line in lines)
    return text.getvalue()


def printable(text: str) -> str:
    """Escapes line breaks and other control characters."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def file_name(*names: str) -> str:
    """Returns a short, portable name. Different `names` may collide, so add a hash."""
    return "-".join(re.sub(r"[^A-Za-z0-9-]+", "_", name)[:40].strip("_-") or "_" for name in names)


def digest(content: Any) -> str:
    """Returns a short hash of a JSON value."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]
