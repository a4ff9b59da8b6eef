"""Further tables about the same files or their patients, which add columns to a manifest."""

from collections.abc import Collection
from itertools import product

import pandas as pd

from pyg_setpool.data.columns import GROUPS, LABELS, SPLITS, role, with_role
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import File
from pyg_setpool.data.layouts.listing import Listing, is_output
from pyg_setpool.data.layouts.matching import LOCATION, NAME_COLUMN, Matcher, name_files
from pyg_setpool.data.manifest import Manifest, snake_case
from pyg_setpool.data.readers.table import Table, other_sheets


def join_other_tables(
    listing: Listing,
    manifest: Manifest,
    files: list[File],
    main: Collection[File] = (),
    lists: Collection[File] = (),
) -> list[File]:
    """Adds the patients and splits in other tables, and the labels if the manifest has none.

    A table is joined by the files' names, or else by a column of patients. `main` and `lists` are
    the tables and list files that made the manifest. Returns the tables that were joined.
    """
    taken = {*main, *files}
    others = [list(one.values()) for one in listing.top_tables() if taken.isdisjoint(one.values())]
    others += [[sheet] for file in main for sheet in other_sheets(file)]
    joined: list[File] = []
    for join, tables in product((_by_name, _by_patient), others):
        if (first := tables[0]) in joined:
            continue
        try:
            rows = join(manifest, files, list(map(listing.table, tables)))
        except DataError:  # any table may lie in the folder
            continue
        if rows is None or (covered := rows.notna().any(axis=1).sum()) < 2:
            continue
        # A list of some files, or a table of results, does not define the labels or the split.
        if join is _by_name and (2 * covered <= len(rows) or is_output(str(first.path))):
            rows = rows[with_role(rows, "patient")]
        elif "label" in manifest.table and first not in lists:
            _check_same_labels(listing, manifest, rows, first)
        if wanted := _wanted_columns(listing, manifest, rows):
            manifest.add_columns(rows[wanted].fillna(""))
            joined += tables
    return joined


def _by_name(manifest: Manifest, files: list[File], tables: list[Table]) -> pd.DataFrame | None:
    named = name_files(files)
    if (head := tables[0].head(NAME_COLUMN)).empty:
        return None
    key, found = (matcher := Matcher(list(named))).locate(head)
    is_of_patients = role(head.iloc[0, key]) == "patient" and with_role(manifest.columns, "patient")
    if found.isna().all(axis=None) or is_of_patients:
        return None
    rows = pd.concat(matcher.match(t, t.cells(NAME_COLUMN), "value", strict=False) for t in tables)
    position = {file: n for n, file in enumerate(named.values())}
    return _one_row_per_key(rows.drop(columns=LOCATION)).reindex([position[f] for f in files])


def _by_patient(manifest: Manifest, files: list[File], tables: list[Table]) -> pd.DataFrame | None:
    own = manifest.columns
    pairs = list(product(with_role(own, "patient"), with_role(tables[0].header(), "patient")))
    if not pairs:
        return None
    rows = pd.concat(table.named() for table in tables)
    ours, theirs = max(pairs, key=lambda pair: own[pair[0]].isin(rows[pair[1]]).sum())
    rows = rows.drop(columns=theirs).set_axis(rows[theirs].str.casefold())
    return _one_row_per_key(rows).reindex(own[ours].str.casefold())


def _one_row_per_key(rows: pd.DataFrame) -> pd.DataFrame:
    """Keeps the columns in which the rows of one key agree."""
    rows = rows[rows.index.notna()]
    agree = rows.groupby(level=0).nunique().max() <= 1
    return rows.loc[~rows.index.duplicated(), agree[agree].index]


def _wanted_columns(listing: Listing, manifest: Manifest, rows: pd.DataFrame) -> list[str]:
    present = set(map(snake_case, manifest.columns))
    new = [name for name in rows if snake_case(name) not in present]
    if "label" not in manifest.table and not with_role(manifest.columns, *LABELS):
        return new
    return [
        name
        for name in new
        if role(name, rows[name]) in ("patient", "person", "group", *SPLITS)
        or name == "path"  # which makes a `group` count, as in a manifest
        or listing.source.names_column(name)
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
    labels = with_role(complete, "label")
    if file.stem.lower() == "labels":
        labels = labels or [name for name in complete if role(name) not in GROUPS]
    differs = (labels and not set(labels) & set(same)) or with_role(same, "patient")
    if differs and not listing.source.target:
        listing.ambiguous(
            f"The folders of {listing.path} may not be its classes, judging by {file.path}. "
            "For that table's labels, pass its path as --dataset."
        )
