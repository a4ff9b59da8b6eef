"""Tables with one row per file, and further tables about the same files or their patients."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import pandas as pd

from pyg_setpool.data import columns
from pyg_setpool.data.errors import DataError, quote_all
from pyg_setpool.data.io.files import File
from pyg_setpool.data.layouts.listing import Listing, TableSet, is_output, table_sets, table_stem
from pyg_setpool.data.layouts.matching import (
    NAME_COLUMN,
    find_examples,
    make_finder,
    match_rows,
    name_files,
    order_rows,
)
from pyg_setpool.data.manifest import Manifest, find_name, snake_case
from pyg_setpool.data.readers.table import (
    TABLE_ENDING,
    Table,
    first_row,
    name_columns,
    other_sheets,
)

_MOST_CANDIDATES = 30  # where every bag is a table


def label_table_candidates(listing: Listing) -> list[TableSet]:
    """Returns the chosen table with its other splits, or else the topmost tables."""
    if listing.chosen is None:
        return _topmost(listing)
    if not TABLE_ENDING.search(listing.chosen.path.name):
        return []
    sets = table_sets(listing.tables if listing.labelled else [listing.chosen])
    return [tables for tables in sets if listing.chosen in tables.values()]


class _Candidate(NamedTuple):
    tables: TableSet
    header: list[str]
    key: str  # the header of the column that names the files


def choose_label_tables(listing: Listing, files: Sequence[File]) -> TableSet | None:
    """Returns the table that names the files. Among several, it is the one with the labels."""
    find, found = make_finder(sorted({file.path.stem for file in files})), []
    for tables in label_table_candidates(listing):
        with suppress(DataError):  # any table may lie in the folder
            head = Table(next(iter(tables.values()))).head(NAME_COLUMN)
            counts = head.map(find).nunique()
            if len(head) and counts.max() >= min(2, len(files), len(head) - 1 or 1):
                found.append(_Candidate(tables, first_row(head), head.iloc[0][counts.idxmax()]))

    def prefer(test: Callable[[_Candidate], object]) -> bool:
        matches = list(filter(test, found))
        found[:] = matches or found
        return bool(matches)

    # Patients and slides may both be numbered. A table with both says which are the files.
    if any(columns.is_patient(one.key) for one in found):
        prefer(lambda one: any(columns.is_patient(name) for name in set(one.header) - {one.key}))
    prefer(lambda one: not any(is_output(str(file.path)) for file in one.tables.values()))
    prefer(lambda one: any(table_stem(file).lower() == "labels" for file in one.tables.values()))
    prefer(lambda one: any(find_name(name, one.header) for name in listing.source.target))
    if not prefer(lambda one: any(map(columns.LABEL.fullmatch, one.header))):
        prefer(lambda one: not all(map(columns.is_any_group, set(one.header) - {one.key})))
        prefer(lambda one: any(map(columns.is_patient, one.header)))
    if len(found) > 1:
        names = quote_all(file.path for one in found for file in one.tables.values())
        raise DataError(
            f"{listing.path}: the labels could be in any of {names}. Call the right one "
            "labels.csv, or put it at the top of the folder and pass its path as --dataset."
        )
    return found[0].tables if found else None


def named_stems(tables: TableSet) -> set[str]:
    """Returns every cell as the stem of a file, in lower case."""
    cells = {
        cell for file in tables.values() for cell in Table(file).cells(NAME_COLUMN).values.flat
    }
    names = {cell.replace("\\", "/").rpartition("/")[2].casefold() for cell in cells}
    return names | {name.rpartition(".")[0] for name in names}


def read_label_tables(
    tables: TableSet, names: list[str], labelled: bool
) -> tuple[pd.DataFrame, list[str | None] | None, bool]:
    """Returns the result of `match_rows`, each row's split, and whether commas mark decimals.

    Labelled examples must each have a row. New data keeps the order of its table.
    """
    parts = []
    splits: dict[int, str | None] = {}
    for split, file in tables.items():
        cells = (table := Table(file)).cells(NAME_COLUMN)
        if labelled and cells.shape[1] == 1:
            raise DataError(f"{file} has one column. Give each row a file and its label.")
        parts.append(match_rows(table, cells, names, "label"))
        splits |= dict.fromkeys(parts[-1].index, split)
    rows = pd.concat(parts).fillna("")
    rows = order_rows(rows, names, str(file)) if labelled else rows[~rows.index.duplicated()]
    return rows, None if None in tables else [splits[n] for n in rows.index], table.decimal_comma


def join_other_tables(
    listing: Listing,
    manifest: Manifest,
    files: list[File],
    main: Collection[File],
    lists: Collection[File] = (),
) -> list[File]:
    """Adds the patients and splits in other tables, and the labels if the manifest has none.

    A table is joined by the files' names, or else by a column of patients. Returns those joined.
    """
    others = [
        tables
        for tables in _topmost(listing)
        if not any(file in main or file in files for file in tables.values())
    ]
    others += [{None: sheet} for file in main for sheet in other_sheets(file)]
    joined: list[File] = []
    for join, tables in product((_rows_by_name, _rows_by_patient), others):
        if (first := next(iter(tables.values()))) in joined:
            continue
        try:
            rows = join(manifest, files, [Table(file) for file in tables.values()])
        except DataError:  # any table may lie in the folder
            continue
        if rows is None or (covered := rows.notna().any(axis=1).sum()) < 2:
            continue
        # A list of some files, or a table of results, does not define the labels or the split.
        if join is _rows_by_name and (2 * covered <= len(rows) or is_output(str(first.path))):
            rows = rows[[name for name in rows if columns.is_patient(name)]]
        elif "label" in manifest.table and first not in lists:
            _check_same_labels(listing, manifest, rows, first)
        if wanted := _wanted_columns(listing, manifest, rows):
            manifest.add_columns(rows[wanted].fillna(""))
            joined += tables.values()
    return joined


def _topmost(listing: Listing) -> list[TableSet]:
    """CLAM's own list of slides has no labels, and names with digits are more likely bags."""
    tables = [file for file in listing.tables if table_stem(file) != "process_list_autogen"]
    tables.sort(key=lambda f: (len(f.path.parts), any(map(str.isdigit, f.path.stem))))
    return table_sets(tables[:_MOST_CANDIDATES])


def _rows_by_name(
    manifest: Manifest, files: list[File], tables: list[Table]
) -> pd.DataFrame | None:
    named = name_files(files)
    find = make_finder(list(named))
    if tables[0].head(NAME_COLUMN).map(find).isna().all(axis=None):
        return None
    parts = []
    for table in tables:
        cells = table.cells(NAME_COLUMN)
        key, found = find_examples(cells, list(named))
        header = first_row(cells)
        if columns.is_patient(header[key]) and any(map(columns.is_patient, manifest.columns)):
            return None
        header[key] = "path" if header[key].lower() == "path" else ""
        parts.append(name_columns(cells[1:], header, table.file).set_axis(found[key].iloc[1:]))
    position = {file: n for n, file in enumerate(named.values())}
    return _one_row_per_key(pd.concat(parts)).reindex([position[file] for file in files])


def _rows_by_patient(
    manifest: Manifest, files: list[File], tables: list[Table]
) -> pd.DataFrame | None:
    own = manifest.columns
    patients = [name for name in own if columns.is_patient(name)]
    if not patients or not any(map(columns.is_patient, first_row(tables[0].head()))):
        return None
    parts = [(table.cells(), table.file) for table in tables]
    rows = pd.concat(name_columns(cells[1:], first_row(cells), file) for cells, file in parts)
    pairs = [(ours, theirs) for ours in patients for theirs in rows if columns.is_patient(theirs)]
    ours, theirs = max(pairs, key=lambda pair: own[pair[0]].isin(rows[pair[1]]).sum())
    rows = rows.drop(columns=theirs).set_axis(rows[theirs].str.casefold())
    return _one_row_per_key(rows).reindex(own[ours].str.casefold())


def _one_row_per_key(rows: pd.DataFrame) -> pd.DataFrame:
    """Keeps the columns in which the rows of one key agree."""
    rows = rows[rows.index.notna()]
    agree = rows.groupby(level=0).nunique().max() <= 1
    return rows.loc[~rows.index.duplicated(), agree[agree].index]


def _wanted_columns(listing: Listing, manifest: Manifest, rows: pd.DataFrame) -> list[str]:
    source, own = listing.source, manifest.columns
    flags = [*source.target, str(source.groups)[:200], getattr(source.splits, "name", "")]

    def divides(name: str, column: pd.Series) -> bool:
        is_group = columns.may_be_patient(name) or columns.is_group(name) or name == "path"
        return is_group or columns.is_fold(name) or columns.is_split(name, column)

    has_labels = "label" in manifest.table or any(map(columns.LABEL.fullmatch, own))
    present = set(map(snake_case, own))
    return [
        name
        for name, column in rows.items()
        if snake_case(name) not in present
        and (not has_labels or find_name(name, flags) or divides(name, column))
    ]


def _check_same_labels(
    listing: Listing, manifest: Manifest, rows: pd.DataFrame, file: File
) -> None:
    """Folders may stand for patients or batches, and not for classes."""
    classes, complete = manifest.table["label"], rows.dropna(axis=1)
    same = [
        name
        for name, column in complete.items()
        if len(set(zip(column, classes, strict=True))) == column.nunique() == classes.nunique()
    ]
    labels = [
        name for name in complete if (match := columns.LABEL.fullmatch(name)) and not match[1]
    ]
    if table_stem(file).lower() == "labels":
        labels = labels or [name for name in complete if not columns.is_any_group(name)]
    differs = (labels and not set(labels) & set(same)) or any(map(columns.is_patient, same))
    if differs and not listing.source.target:
        listing.ambiguous(
            f"The folders of {listing.path} may not be its classes, judging by {file.path}. "
            "For that table's labels, pass its path as --dataset."
        )
