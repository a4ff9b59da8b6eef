"""Matches the rows of a table to examples, by their names."""

import re
from collections import Counter
from collections.abc import Sequence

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
        parts = re.split(r"(\d+)", name)
        return [int(part) if n % 2 else part for n, part in enumerate(parts)], name

    return {name: named[name] for name in sorted(named, key=natural)}


class Matcher:
    """Finds the examples with these `names` in a table."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        tidy = [" ".join(name.split()) for name in names]  # as the cells are
        counts = Counter(name.casefold() for name in tidy)
        self._exact = {name: n for n, name in enumerate(tidy)}
        self._any_case = {k.casefold(): n for n, k in enumerate(tidy) if counts[k.casefold()] == 1}
        self._suffixes = (*FORMATS, *_OTHER_SUFFIXES)

    def find(self, cell: str) -> int | None:
        """Returns the example with this name or path, in any case if that is unique."""
        path = cell.replace("\\", "/")
        bare = path.rpartition(".")[0] if path.lower().endswith(self._suffixes) else path
        for parts in (path.split("/"), bare.split("/")):
            for name in ("/".join(parts[start:]) for start in range(len(parts))):
                if (
                    found := self._exact.get(name, self._any_case.get(name.casefold()))
                ) is not None:
                    return found
        return None

    def locate(self, cells: pd.DataFrame) -> tuple[int, pd.DataFrame]:
        """Returns the column that names the examples, and the example that each cell would name."""
        found = cells.map(self.find).astype(float)

        def preference(column: int) -> tuple[bool | int, ...]:
            """Row numbers, labels or groups may equal the names of numbered examples by chance."""
            count, title = found[column].nunique(), cells[column].iloc[0]
            if not (count and title):
                return False, False, False, False, count
            is_strong, is_weak = NAME_COLUMN.fullmatch(title), _WEAK_NAME_COLUMN.fullmatch(title)
            is_first = column == 0 and 2 * count > len(self.names)
            return bool(is_strong), bool(is_weak), is_first, True, count

        return max(cells.columns, key=preference), found

    def match(
        self, table: Table, cells: pd.DataFrame, default: str, strict: bool = True
    ) -> pd.DataFrame:
        """Returns the other columns and `LOCATION`, with each row's example as the index.

        Two columns need no header: the second is then called `default`. A row that names no
        example is an error if `strict`, and is otherwise left out.
        """
        key, found = self.locate(cells)
        header = cells.iloc[0].tolist()
        if np.isnan(found[key].iloc[0]):
            if strict and (rival := self._rival(header, key, found)):
                cause = f"either {quote(header[key])} or {quote(rival)} could name the examples"
                raise table.error(cells.index[0], f"{cause}. Call the one that does 'file'.")
            cells, found = cells.iloc[1:], found.iloc[1:]
        elif len(header) <= 2:
            header = [default] * len(header)
        else:
            remedy = f"Add one, such as 'file,{default}'."
            raise table.error(cells.index[0], f"the header is missing. {remedy}")
        if (unknown := found[key].isna()).any() and strict:
            raise table.error(
                unknown.idxmax(),
                f"there is no example called {quote(cells[key][unknown].iloc[0])}. Use a name such "
                f"as {quote(self.names[0])}, add the example, or delete the line. To choose among "
                "several folders of examples, pass --include.",
            )
        header[key] = "path" if header[key].lower() == "path" else ""
        rows = name_columns(cells, header, table.file)
        rows = rows.assign(**{LOCATION: table.locations(cells.index)})
        return rows[~unknown].set_axis(found[key][~unknown].astype(int))

    def order(self, rows: pd.DataFrame, location: object) -> pd.DataFrame:
        """Sorts the result of `match`. Each example must have exactly one row."""
        names = self.names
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

    def _rival(self, header: list[str], key: int, found: pd.DataFrame) -> str | None:
        """Returns another column that names all examples, as row numbers name numbered ones."""
        if len(header) == 2 or re.match(r"(?i)file|graph|slide|bag|path", header[key]):
            return None
        for column, title in enumerate(header):
            is_free = title and columns.role(title) not in (*columns.LABELS, *columns.GROUPS)
            names_all = found[column].nunique() == len(self.names)
            if is_free and names_all and not found[column].equals(found[key]):
                return title
        return None
