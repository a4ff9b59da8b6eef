"""Manifests of files that hold one example each: written by the user, or made by a layout."""

import os
import posixpath
from typing import Any

import pandas as pd

from pyg_setpool.data import columns
from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.io.files import File
from pyg_setpool.data.layouts.data_tables import is_data_table, read_bag_tables
from pyg_setpool.data.layouts.listing import MEDIA, Listing
from pyg_setpool.data.layouts.lists import is_list
from pyg_setpool.data.layouts.matching import LOCATION, NAME_COLUMN, name_files
from pyg_setpool.data.manifest import Manifest, find_name, make_table
from pyg_setpool.data.readers import FORMATS
from pyg_setpool.data.readers.table import Table


def manifest_file(listing: Listing) -> Manifest | None:
    """A table with a column `path`, which is the chosen file or is called manifest."""
    if (file := _find_manifest(listing)) is None:
        return None
    rows = (table := Table(file)).named(NAME_COLUMN)
    rows = rows.rename(columns={find_name("path", list(rows)): "path"})
    files = _resolve(file, rows["path"])
    # The paths may be those of another machine, or of the slides that the bags were made from.
    kind = next(filter(None, map(_kind_of, files.values())), None)
    names_bags = any(NAME_COLUMN.fullmatch(name) for name in rows if name != "path")
    if kind is None or (kind == "images" and names_bags and listing.examples("bags")):
        return None

    kind, lines = listing.source.kind or kind, dict[File, int]()
    for line, one in files.items():
        if one is None or one in lines or _kind_of(one) != kind:
            fault = "is listed twice" if one in lines else f"is not one of the {kind}"
            cause = f"{quote(rows['path'][line])} {fault if one else 'does not exist'}"
            raise table.error(line, f"{cause}. Correct or delete the line.")
        lines[one] = line
    chosen = list(filter(listing.includes, lines))
    chosen = list(name_files(chosen).values()) if listing.labelled else chosen
    rows = rows.assign(**{LOCATION: table.locations(rows.index)}).loc[[lines[f] for f in chosen]]
    if listing.chosen is None:
        listing.report([file, *chosen])
    return from_files(listing, kind, chosen, rows, table.decimal_comma)


def single_file(listing: Listing) -> Manifest | None:
    """One example, to predict for."""
    file = listing.chosen
    if file is None or file.suffix not in FORMATS or is_list(file):
        return None
    if listing.labelled or not listing.allows(kind := FORMATS[file.suffix].kind):
        raise DataError(
            f"{file} is one file of a dataset, or of another kind. Pass the dataset's folder. Or, "
            "if it is a table of SMILES or of instances, call it .csv."
        )
    return from_files(listing, kind, [file])


def from_files(
    listing: Listing,
    kind: str,
    files: list[File],
    rows: pd.DataFrame | None = None,
    decimal_comma: bool = False,
    **values: Any,
) -> Manifest:
    """`rows` are those of a table, with their `LOCATION`. `values` are the manifest's columns."""
    if not files:
        raise DataError(f"--include matches no example of {listing.path}.")
    if kind not in MEDIA:
        by_file = {file: name for name, file in name_files(files).items()}
        names = [by_file[file] for file in files]
    else:
        stems = kind == "clouds" and listing.labelled
        names = [file.path.stem if stems else str(file.path) for file in files]
    locations = list(map(str, files)) if rows is None else rows[LOCATION].tolist()
    table = make_table(names, files, location=locations, **values)
    manifest = Manifest(listing.folder.name, kind, table, decimal_comma=decimal_comma)
    if rows is not None:
        manifest.add_columns(rows.drop(columns=LOCATION))
    if any(file.is_table for file in files):
        read_bag_tables(manifest, listing.source)
    return manifest


def _find_manifest(listing: Listing) -> File | None:
    found = [listing.chosen] if listing.chosen else listing.tables
    found = [f for f in found if f.is_table and (listing.chosen or f.stem.lower() == "manifest")]
    if len(found) != 1 or (listing.labelled and columns.split_in_name(found[0].stem)):
        return None  # train.csv has the other splits beside it
    has_paths = find_name("path", listing.data_table(found[0]).header(NAME_COLUMN))
    return found[0] if has_paths and not is_data_table(listing, found[0]) else None


def _kind_of(file: File | None) -> str | None:
    if file and file.is_table:
        return "bags"
    return FORMATS[file.suffix].kind if file and file.suffix in FORMATS else None


def _resolve(table: File, paths: pd.Series) -> dict[int, File | None]:
    """Returns each line's file. Paths start from the table's folder, or are absolute."""
    folder = table.folder
    zipped = {str(file.path): file for file in folder.files} if folder.is_zip else {}

    def resolve(text: str) -> File | None:
        path = os.path.expanduser(text).replace("\\", "/")
        name = posixpath.normpath(table.path.parent / path)
        if folder.is_zip:
            return zipped.get(name)
        return File(folder, name) if (folder.path / name).is_file() else None

    return {line: resolve(text) for line, text in paths.items()}
