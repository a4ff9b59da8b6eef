"""Matches the rows of a table to examples, by their names."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from pyg_setpool.data import columns
from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.io.files import File
from pyg_setpool.data.readers import FORMATS
from pyg_setpool.data.readers.table import Table, name_columns

LOCATION = ""  # the column with each row's file and line. No column of the user's is called so
NAME_COLUMN = re.compile(r"(slide|bag|file)[ _-]?(id|name|path)?|path", re.IGNORECASE)

_WEAK_NAME_COLUMN = re.compile(r"(graph|image)?[ _-]?(id|name|path)?", re.IGNORECASE)
_OTHER_SUFFIXES = (".csv", ".tsv", ".svs", ".ndpi", ".mrxs", ".0")  # a spreadsheet turns 7 into 7.0


def name_files(files: Sequence[File]) -> dict[str, File]:
    """Names files by their stems, with as many folders as it takes. scan2 comes before scan10."""

    def candidates(file: File) -> tuple[str, ...]:
        path = file.path
        return path.stem, f"{path.parent.name}/{path.stem}", str(path.with_suffix(""))

    counts = Counter(name for file in files for name in set(candidates(file)))
    named: dict[str, File] = {}
    for file in files:
        name = next((name for name in candidates(file) if counts[name] == 1), candidates(file)[-1])
        if named.setdefault(name, file) != file:
            raise DataError(
                f"{file.folder.path} has both {named[name].path} and {file.path}. Remove one, or "
                "choose with --include."
            )

    def natural(name: str) -> tuple[list[int | str], str]:
        return [
            int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))
        ], name

    return {name: named[name] for name in sorted(named, key=natural)}


def make_finder(names: Sequence[str]) -> Callable[[str], int | None]:
    """Returns a function that finds an example by name or path, in any case if that is unique."""
    names = [" ".join(name.split()) for name in names]  # as the cells are
    exact = {name: n for n, name in enumerate(names)}
    counts = Counter(name.casefold() for name in names)
    loose = {name.casefold(): n for n, name in enumerate(names) if counts[name.casefold()] == 1}
    suffixes = (*FORMATS, *_OTHER_SUFFIXES)

    def find(cell: str) -> int | None:
        path = cell.replace("\\", "/")
        bare = path.rpartition(".")[0] if path.lower().endswith(suffixes) else path
        for parts in (path.split("/"), bare.split("/")):
            for name in ("/".join(parts[start:]) for start in range(len(parts))):
                if (found := exact.get(name, loose.get(name.casefold()))) is not None:
                    return found
        return None

    return find


def find_examples(cells: pd.DataFrame, names: Sequence[str]) -> tuple[int, pd.DataFrame]:
    """Returns the column that names the examples, and the example that each cell would name."""
    found = cells.map(make_finder(names)).astype(float)

    def preference(column: int) -> tuple[bool | int, ...]:
        """Row numbers, labels or groups may equal the names of numbered examples by chance."""
        count, title = found[column].nunique(), cells[column].iloc[0]
        titled = bool(count and title)
        is_first = titled and column == 0 and 2 * count > len(names)
        strong, weak = (
            titled and bool(p.fullmatch(title)) for p in (NAME_COLUMN, _WEAK_NAME_COLUMN)
        )
        return strong, weak, is_first, titled, count

    return max(cells.columns, key=preference), found


def match_rows(
    table: Table, cells: pd.DataFrame, names: Sequence[str], default: str
) -> pd.DataFrame:
    """Returns the other columns and `LOCATION`, with each row's example as the index.

    Two columns need no header: the second is then called `default`.
    """
    key, found = find_examples(cells, names)
    header = cells.iloc[0].tolist()
    if np.isnan(found[key].iloc[0]):
        _check_unambiguous(table, cells, key, found, len(names))
        cells, found = cells.iloc[1:], found.iloc[1:]
    elif len(header) <= 2:
        header = [default] * len(header)
    else:
        raise table.error(
            cells.index[0], f"the header is missing. Add one, such as 'file,{default}'."
        )
    if (unknown := found[key].isna()).any():
        raise table.error(
            unknown.idxmax(),
            f"there is no example called {quote(cells[key][unknown].iloc[0])}. Use a name such as "
            f"{quote(names[0])}, add the example, or delete the line. To choose among several "
            "folders of examples, pass --include.",
        )
    header[key] = "path" if header[key].lower() == "path" else ""
    rows = name_columns(cells, header, table.file).assign(
        **{LOCATION: table.locations(cells.index)}
    )
    return rows.set_axis(found[key].astype(int))


def order_rows(rows: pd.DataFrame, names: Sequence[str], location: str) -> pd.DataFrame:
    """Sorts the result of `match_rows`. Each example must have exactly one row."""
    if (repeated := rows.index.duplicated()).any():
        example = rows.index[repeated][0]
        first, second, *_ = rows.loc[example, LOCATION]
        raise DataError(f"{second}: {quote(names[example])} is also at {first}. Delete one.")
    if len(lacking := np.setdiff1d(np.arange(len(names)), rows.index)):
        raise DataError(
            f"{location} has {len(rows)} rows for {len(names)} examples: none names "
            f"{quote(names[lacking[0]])}. Add its row, or remove the example."
        )
    return rows.sort_index()


def _check_unambiguous(
    table: Table, cells: pd.DataFrame, key: int, found: pd.DataFrame, count: int
) -> None:
    """Refuses to guess between row numbers and the names of numbered examples."""
    header = cells.iloc[0]
    if len(header) == 2 or re.match(r"(?i)file|graph|slide|bag|path", header[key]):
        return
    for column, title in header.items():
        other_use = not title or columns.LABEL.fullmatch(title) or columns.is_any_group(title)
        if (
            not other_use
            and found[column].nunique() == count
            and not found[column].equals(found[key])
        ):
            raise table.error(
                cells.index[0],
                f"either {quote(header[key])} or {quote(title)} could name the examples. "
                "Call the one that does 'file'.",
            )
