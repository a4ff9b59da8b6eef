"""Parses list files: the name gives a split, and each line a file and perhaps its label."""

import re
from contextlib import suppress
from typing import NamedTuple

from pyg_setpool.data.columns import LABEL, split_in_name
from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.io.files import File
from pyg_setpool.data.readers.table import Table

_LABEL_AND_BOX = re.compile(r'"?([^\t,;"]+?)"?(?:(?:[\s,;]+[-\d.]+){4})?')  # as in Tiny ImageNet
_NAME_AND_LABEL = re.compile(r'"?([^\s,;"]+)"?[\s,;]+(\S+|\D+)')


class Entry(NamedTuple):
    location: str
    path: str
    label: int | str | None
    split: str | None


def read_list(file: File, names: set[str], suffixes: set[str]) -> list[Entry]:
    """Returns [] if the file is not a list of examples with these `names` and `suffixes`."""
    rows = _text_rows(file, names, suffixes) if file.suffix == ".txt" else _table_rows(file, names)
    labelled = any(label for _, _, label in rows)
    numbered = any(re.fullmatch(r"[-+.\d\s]+", label or "") for _, _, label in rows)
    entries = []
    for line, path, label in rows:
        location = f"{file}, line {line}"
        if labelled and not (label and (not numbered or re.fullmatch(r"-?\d{1,18}", label))):
            raise DataError(
                f"{location}: expected a path and a {'whole number' if numbered else 'class'}, "
                f"found {quote(f'{path} {label or str()}'.strip())}. Correct it, or delete the "
                "line if it is a header."
            )
        value = int(label) if label and numbered else label or None
        entries.append(Entry(location, path, value, split_in_name(file.path.stem)))
    return entries


def read_lines(file: File) -> dict[int, str]:
    """Returns the lines by number, without empty ones and comments."""
    lines = (
        line.rstrip(" \t,;\xa0\x1a").lstrip(" \t\xa0\ufeff") for line in file.text().split("\n")
    )
    return {
        n: line for n, line in enumerate(lines, 1) if line and not line.startswith(("# ", "sep="))
    }


def _text_rows(
    file: File, names: set[str], suffixes: set[str]
) -> list[tuple[int, str, str | None]]:
    """Paths and labels may both contain spaces, so these lines are not a table."""
    endings = "|".join(map(re.escape, sorted(suffixes)))
    path_and_label = re.compile(rf'"?([^,;\t]+?(?:{endings}))"?[\s,;]+(.+)', re.IGNORECASE)

    def split(line: str) -> tuple[str, str | None]:
        whole = _clean(line.strip('"'))
        match = path_and_label.fullmatch(line) or _NAME_AND_LABEL.fullmatch(line)
        if _name(whole) in names or not match:
            return whole, None
        if match.re is _NAME_AND_LABEL and _name(match[1]) not in names:
            return whole, None
        label = _LABEL_AND_BOX.fullmatch(match[2])
        return _clean(match[1]), label[1] if label else ""

    rows = [(n, *split(line)) for n, line in read_lines(file).items()]
    named = any(_name(path) in names and not re.match(r"\d+\s", path) for _, path, _ in rows)
    return rows if named or any(label for _, _, label in rows) else []


def _table_rows(file: File, names: set[str]) -> list[tuple[int, str, str | None]]:
    """One column must name files, each once. Among several others, the header marks the label."""
    with suppress(DataError):
        cells = Table(file).cells()
        counts = cells.apply(lambda column: len(set(map(_name, column)) & names))
        key = counts.idxmax()
        others = [column for column in cells if column != key]
        if _name(cells[key].iloc[0]) not in names:
            if len(others) > 1:
                others = [column for column in others if LABEL.fullmatch(cells[column].iloc[0])]
            cells = cells[1:]
        if counts[key] and cells[key].is_unique:
            labels = cells[others[0]] if len(others) == 1 else [None] * len(cells)
            if any(re.fullmatch(r"-?\d*\.\d+", label or "") for label in labels):
                return []  # quantities, which a table of labels takes
            return list(zip(cells.index, map(_clean, cells[key]), labels, strict=True))
    return []


def _clean(path: str) -> str:
    return "/".join(part for part in re.split(r"[/\\]", path) if part not in ("", "."))


def _name(path: str) -> str:
    return _clean(path).rpartition("/")[2]
