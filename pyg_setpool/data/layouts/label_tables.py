"""Files of examples, with a table that names them and has their labels."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import pandas as pd

from pyg_setpool.data.columns import GROUPS, LABELS, role, with_role
from pyg_setpool.data.errors import DataError, quote_all
from pyg_setpool.data.io.files import File
from pyg_setpool.data.layouts.data_tables import is_data_table
from pyg_setpool.data.layouts.folders import folder_split
from pyg_setpool.data.layouts.joins import join_other_tables
from pyg_setpool.data.layouts.listing import MEDIA, STRAYS, Listing, TableSet, is_output
from pyg_setpool.data.layouts.manifests import from_files
from pyg_setpool.data.layouts.matching import NAME_COLUMN, Matcher, name_files
from pyg_setpool.data.manifest import Manifest, find_name
from pyg_setpool.data.readers.table import Table, first_row


class _Candidate(NamedTuple):
    tables: TableSet
    key: str  # the column that names the files
    others: set[str]  # the other columns


def label_table(listing: Listing, kinds: Sequence[str]) -> Manifest | None:
    """A table that names files of one of these kinds."""
    for kind in kinds if listing.labelled or listing.chosen else ():
        files = list(filter(listing.includes, example_files(listing, kind)))
        if files and (tables := _choose_tables(listing, files)):
            files = [file for file in files if file not in tables.values()]
            files = _in_named_folders(files, list(map(listing.table, tables.values())), kind)
            return _read(listing, kind, files, tables)
    return None


def unmatched_table(listing: Listing) -> Manifest | None:
    """The only table beside graphs or bags, which names none of them. Reading it says why."""
    found = _candidates(listing) if listing.labelled else []
    if len(found) == 1 and not is_data_table(listing, next(iter(found[0].values()))):
        for kind in ("graphs", "bags"):
            if len(files := list(filter(listing.includes, listing.examples(kind)))) > 2:
                return _read(listing, kind, files, found[0])
    return None


def example_files(listing: Listing, kind: str) -> list[File]:
    """Returns `listing.examples`. Without other files of bags, each table may be one."""
    if kind != "bags" or listing.examples(kind) or not listing.allows(kind):
        return listing.examples(kind)
    tables = listing.tables
    are_annotations = any(len(listing.examples(other)) > STRAYS for other in (*MEDIA, "graphs"))
    are_few = len(tables) <= (STRAYS if listing.labelled else 1)
    if are_annotations or are_few or is_data_table(listing, tables[len(tables) // 2]):
        return []
    labels = _choose_tables(listing, tables).values()
    return [file for file in tables if file not in labels]


def _candidates(listing: Listing) -> list[TableSet]:
    return listing.chosen_tables() if listing.chosen else listing.top_tables()


def _choose_tables(listing: Listing, files: Sequence[File]) -> TableSet:
    """Returns the table that names the files, or {}. Among several, it is that of the labels."""
    matcher, found = Matcher(sorted({file.path.stem for file in files})), []
    for tables in _candidates(listing):
        with suppress(DataError):  # any table may lie in the folder
            if len(head := listing.table(next(iter(tables.values()))).head(NAME_COLUMN)):
                column, examples = matcher.locate(head)
                if examples.nunique().max() >= min(2, len(files), len(head) - 1 or 1):
                    key = head.iloc[0, column]
                    found.append(_Candidate(tables, key, set(first_row(head)) - {key}))

    def prefer(test: Callable[[_Candidate], object]) -> bool:
        matches = list(filter(test, found))
        found[:] = matches or found
        return bool(matches)

    # Patients and slides may both be numbered. A table with both says which are the files.
    if any(role(one.key) == "patient" for one in found):
        prefer(lambda one: with_role(one.others, "patient"))
    prefer(lambda one: not any(is_output(str(file.path)) for file in one.tables.values()))
    prefer(lambda one: any(file.stem.lower() == "labels" for file in one.tables.values()))
    prefer(lambda one: any(find_name(name, one.others) for name in listing.source.target))
    if not prefer(lambda one: with_role(one.others, *LABELS)):
        prefer(lambda one: any(role(name) not in GROUPS for name in one.others))
        prefer(lambda one: with_role([one.key, *one.others], "patient"))
    if len(found) > 1:
        names = quote_all(file.path for one in found for file in one.tables.values())
        raise DataError(
            f"{listing.path}: the labels could be in any of {names}. Call the right one "
            "labels.csv, or put it at the top of the folder and pass its path as --dataset."
        )
    return found[0].tables if found else {}


def _in_named_folders(files: list[File], tables: list[Table], kind: str) -> list[File]:
    """Leaves out the folders in which the table names no file, such as masks or a test set.

    One that is beside a named folder stays, since it may be a class whose rows are missing.
    """
    cells = {cell for table in tables for cell in table.cells(NAME_COLUMN).values.flat}
    stems = {cell.replace("\\", "/").rpartition("/")[2].casefold() for cell in cells}
    stems |= {name.rpartition(".")[0] for name in stems}
    named = {file.path.parent for file in files if file.path.stem.casefold() in stems}
    above = {folder.parent for folder in named if folder.parts and kind != "images"}

    def is_kept(file: File) -> bool:
        folder = file.path.parent
        is_beside = bool(folder.parts) and folder.parent in above
        return folder in named or (is_beside and not folder_split(file))

    return list(filter(is_kept, files))


def _read(listing: Listing, kind: str, files: list[File], tables: TableSet) -> Manifest:
    """Labelled examples must each have a row. New data keeps the order of its table."""
    named = name_files(files)
    matcher, parts = Matcher(list(named)), {}
    for split, file in tables.items():
        cells = (table := listing.table(file)).cells(NAME_COLUMN)
        if listing.labelled and cells.shape[1] == 1:
            raise DataError(f"{file} has one column. Give each row a file and its label.")
        parts[split] = matcher.match(table, cells, "label")
    rows = pd.concat(parts.values()).fillna("")
    rows = matcher.order(rows, file) if listing.labelled else rows[~rows.index.duplicated()]
    files = [named[matcher.names[n]] for n in rows.index]
    by_table = {n: split for split, part in parts.items() for n in part.index}
    splits = [by_table[n] or folder_split(one) for n, one in zip(rows.index, files, strict=True)]
    manifest = from_files(
        listing, kind, files, rows, table.decimal_comma, split=splits if all(splits) else None
    )
    main = list(tables.values())
    joined = join_other_tables(listing, manifest, files, main) if listing.labelled else []
    listing.report([*files, *main, *joined])
    return manifest
