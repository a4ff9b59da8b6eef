"""Tables with one row per instance: of many bags, or of one."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.io.files import File
from pyg_setpool.data.readers.cells import to_categories, to_number, to_numbers
from pyg_setpool.data.readers.raw import Instances, sizes_to_ptr
from pyg_setpool.data.readers.table import Table, first_row, name_columns

_TOTAL = re.compile(r"(?i) *((grand |sub-? ?)?(total|sum)s?|(mean|average|avg)s?)[ .:]*")
_FOOTER_ROWS = 10


def read_instances(
    table: Table,
    header: list[str],
    first_line: int,
    bag: str | None,
    is_text: Callable[[str], bool],
    has_header: bool = True,
) -> tuple[Instances, pd.DataFrame, dict[str, int]]:
    """Reads the rows from `first_line` on. Bags come in the order of their first rows.

    Args:
        table: The file.
        header: The names of its columns.
        first_line: The line after the header.
        bag: The column that names each row's bag, or None if the table is one bag.
        is_text: Whether a column must be kept as it is written, so that 007 is not 7.
        has_header: Whether `header` is the file's own.

    Returns:
        The instances. The columns that are constant within every bag, with one row per bag and
        its first line as the index. For each other column, a line on which it changes in a bag.
    """
    text_columns = [n for n, name in enumerate(header) if name == bag or is_text(name)]
    frame = table.values(first_line, len(header), text_columns)
    totals = _find_totals(table, frame, header.index(bag) if bag else 0)
    frame = name_columns(frame.iloc[: len(frame) - len(totals)], header, table.file)
    if frame.empty:
        raise DataError(f"{table.file} has only a header. Give it one row per instance.")
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        codes, texts = pd.factorize(frame[name].fillna(""))
        frame[name] = np.array([" ".join(str(text).split()) for text in texts], object)[codes]
    if bag and (unnamed := frame[bag] == "").any():
        raise table.error(unnamed.idxmax(), f"{quote(bag)} is empty. Name the instance's bag.")

    bags = pd.factorize(frame[bag])[0] if bag else np.zeros(len(frame), np.int64)
    order, ptr = bags.argsort(kind="stable"), sizes_to_ptr(np.bincount(bags))
    first = order[ptr[:-1]]
    names = [name for name in frame if name != bag]
    values, changes = np.empty((len(frame), len(names)), order="F"), {}
    for n, name in enumerate(names):
        numbers = to_numbers(frame[name], table.decimal_comma)[0]
        values[:, n] = numbers[order]
        if frame[name].dtype.kind in "fiub":
            keys = np.nan_to_num(numbers, nan=np.inf)
        else:
            keys = to_categories(frame[name], table.decimal_comma).codes
        if (differs := keys != keys[first][bags]).any():
            changes[name] = frame.index[differs.argmax()]
    lines = frame.index[order].to_numpy()
    instances = Instances(table.file, names, values, lines, ptr, has_header, totals)
    return instances, frame.drop(columns=list(changes)).iloc[first], changes


def read_bag_table(file: File, is_text: Callable[[str], bool]) -> tuple[Instances, pd.DataFrame]:
    """Reads a table that is one bag, with or without a header."""
    table = Table(file, comments=False)
    if (head := table.head()).empty:
        raise DataError(f"{file} has no instances. Remove it, and its label.")
    row = first_row(head)
    has_header = any(to_number(cell, table.decimal_comma) is None for cell in row)
    # pandas writes a frame without names under the header 0, 1, 2, with "" above its index.
    named = [cell for cell in row if cell]
    numbered = len(named) > 1 and named == [str(n) for n in range(len(named))]
    numbered &= not all(re.fullmatch(r"-?\d*", cell) for cell in head.to_numpy().ravel())
    if numbered:
        row = [f"column {int(cell) + 1}" if cell else "" for cell in row]
    elif not has_header:
        row = [f"column {n + 1}" for n in range(len(row))]
    first_line = head.index[0] + (has_header or numbered)
    return read_instances(table, row, first_line, None, is_text, has_header)[:2]


def _find_totals(table: Table, rows: pd.DataFrame, bag_column: int) -> tuple[int, ...]:
    """Returns the last lines, if they are called totals or means and their numbers bear that out.

    A name that several rows share is that of a bag, or of a class.
    """
    names, footer = {}, rows.iloc[1:].tail(_FOOTER_ROWS)
    for line, cells in zip(footer.index, footer.to_numpy(object), strict=True):
        for n in pd.notna(cells).argmax(), bag_column:
            if _TOTAL.fullmatch(str(cells[n])) and (rows[n] == cells[n]).sum() == 1:
                names[line] = cells[n].strip()
    if not names:
        return ()
    values = np.stack([to_numbers(rows[n], table.decimal_comma)[0] for n in rows], axis=1)
    is_named, totals = rows.index.isin(names), []
    for line, name in names.items():
        above = pd.DataFrame(values[(rows.index < line) & ~is_named])
        row = values[rows.index.get_loc(line)]
        # Spreadsheets save rounded numbers, and may count in some columns.
        close = np.isclose(row, [above.sum(), above.mean()], rtol=0.01, atol=0.005)
        fits = close[:, np.abs(row) > 0].any(axis=0)
        adds_up, is_last = 2 * fits.sum() > fits.size, is_named[rows.index > line].all()
        if adds_up and is_last:
            totals.append(line)
        elif adds_up or is_last:
            raise table.error(
                line,
                f"{quote(name)} could be a summary of the rows above, or an instance. Delete all "
                "rows of summaries, or give this one another name.",
            )
    return tuple(totals)
