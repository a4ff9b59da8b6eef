"""Files that are whole or absent, and users' names made safe to put in them."""

import csv
import io
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyg_setpool.bench.errors import StoreError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write to {path}: {error.strerror or error}. Mend that and repeat the command, "
            "which goes on where it stopped, or pass another folder as --out."
        ) from error


def write_file(path: Path, content: bytes | str) -> None:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def to_json(content: Any) -> str:
    """Indented, with each list of numbers on one line."""
    text = json.dumps(content, indent=2, allow_nan=False)
    return re.sub(r"\[\n([-+.,\d\senul]+)\]", lambda m: f"[{' '.join(m[1].split())}]", text)


def to_csv(lines: Iterable[Iterable[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str) or re.fullmatch(r"[-+]?[\d.]+", value):
            return value
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, line) for line in lines)
    return text.getvalue()


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def file_name(*names: str) -> str:
    """Short and plain. Different names may give the same, so add a hash."""
    return "-".join(re.sub(r"[^A-Za-z0-9-]+", "_", name)[:40].strip("_-") or "_" for name in names)
