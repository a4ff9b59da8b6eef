"""Layouts with one file per example. Labels come from a manifest, a table, lists or folders."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from pyg_setpool.data import columns
from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.io.files import File, Folder
from pyg_setpool.data.layouts import lists
from pyg_setpool.data.layouts.data_tables import is_data_table, read_bag_tables
from pyg_setpool.data.layouts.label_tables import (
    choose_label_tables,
    join_other_tables,
    label_table_candidates,
    named_stems,
    read_label_tables,
)
from pyg_setpool.data.layouts.listing import Listing, TableSet, table_stem
from pyg_setpool.data.layouts.matching import LOCATION, NAME_COLUMN, name_files
from pyg_setpool.data.manifest import Manifest, find_name, make_table
from pyg_setpool.data.readers import FORMATS
from pyg_setpool.data.readers.table import TABLE_ENDING, Table, first_row, name_columns

_MEDIA = ("clouds", "images")
_STRAYS = 3  # so few files of one kind are ignored beside more of another


def single_file(listing: Listing) -> Manifest | None:
    """One example, to predict for."""
    file = listing.chosen
    if file is None or file.suffix not in FORMATS or lists.is_list(file):
        return None
    if listing.labelled or not listing.allows(kind := FORMATS[file.suffix].kind):
        raise DataError(
            f"{file} is one file of a dataset, or of another kind. Pass the dataset's folder. Or, "
            "if it is a table of SMILES or of instances, call it .csv."
        )
    return _manifest(listing, kind, [file])


def manifest_file(listing: Listing) -> Manifest | None:
    """A table with a column `path`, which is the chosen file or is called manifest."""
    found = (
        [listing.chosen]
        if listing.chosen
        else [file for file in listing.tables if table_stem(file).lower() == "manifest"]
    )
    if len(found) != 1 or not TABLE_ENDING.search(found[0].path.name):
        return None
    if listing.labelled and columns.split_in_name(table_stem(found[0])):
        return None  # it has the other splits beside it
    head = listing.data_table(found[0]).head(NAME_COLUMN)
    if (key := find_name("path", first_row(head))) is None or is_data_table(listing, found[0]):
        return None
    cells = (table := Table(found[0])).cells(NAME_COLUMN)
    rows = name_columns(cells.iloc[1:], cells.iloc[0].tolist(), table.file)
    files = pd.Series(_resolve(table.file, rows[key]), rows.index, dtype=object)
    if not any(_kind_of(file) for file in files.dropna()):
        return None  # its paths are those of another machine, or of a format that is not read
    kind = next(filter(None, map(_kind_of, files.dropna())))
    names_bags = any(NAME_COLUMN.fullmatch(name) for name in rows if name != key)
    if kind == "images" and names_bags and listing.examples("bags"):
        return None  # its paths are those of the slides, or of their thumbnails
    for line, file in files.items():
        if file is None or _kind_of(file) != kind or not listing.allows(kind):
            cause = (
                "does not exist"
                if file is None
                else f"is not one of the {listing.source.kind or kind}"
            )
            raise table.error(
                line, f"{quote(rows[key][line])} {cause}. Correct or delete the line."
            )
    if (repeated := files.duplicated()).any():
        line = repeated.idxmax()
        raise table.error(line, f"{quote(rows[key][line])} is listed twice. Delete one line.")

    lines = {file: line for line, file in files.items() if listing.includes(file)}
    chosen = list(name_files(list(lines)).values() if listing.labelled else lines)
    rows = rows.loc[[lines[file] for file in chosen]].rename(columns={key: "path"})
    if listing.chosen is None:
        listing.report([table.file, *chosen])
    rows[LOCATION] = table.locations(rows.index)
    return _manifest(listing, kind, chosen, rows, table.decimal_comma)


def label_table(listing: Listing, kinds: Sequence[str] = ("graphs", "bags")) -> Manifest | None:
    """A table of labels that names the files."""
    if not (listing.labelled or listing.chosen):
        return None
    for kind in kinds:
        files = [file for file in _examples(listing, kind) if listing.includes(file)]
        if files and (tables := choose_label_tables(listing, files)):
            files = [file for file in files if file not in tables.values()]
            return _from_tables(listing, kind, _in_named_folders(files, tables, kind), tables)
    return None


def class_folders(listing: Listing) -> Manifest | None:
    """Folders that are named after classes and splits, or lists such as train.txt."""
    if listing.chosen and not lists.is_list(listing.chosen):
        return None
    may_be_apart = listing.chosen and (
        listing.chosen.suffix == ".txt" or listing.source.kind in _MEDIA
    )
    if may_be_apart and all(map(lists.could_be_list, listing.siblings())):
        listing = _from_parent(listing)  # the lists have a folder to themselves
    if (kind := _choose_kind(listing)) is None:
        return None
    for error in listing.folder.unreadable:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")
    files = _examples(listing, kind)
    if listing.chosen and not lists.names_any(listing.chosen, files):
        return None
    if not listing.labelled:
        files = lists.listed_files(listing, files) if listing.chosen else files
        files = [file for file in files if listing.includes(file)]
        listing.report(files)
        return _manifest(listing, kind, _ordered(kind, files)) if files else None

    entries, classes, used = lists.label_files(listing, files)
    if len(classes) < 2:
        return None
    files = _ordered(kind, list(entries))
    if kind == "clouds":
        _check_one_format(listing, files)
    splits = [entries[file].split for file in files]
    if any(splits):
        counts = ", ".join(f"{count} in {split}" for split, count in Counter(splits).items())
        joins = kind in _MEDIA and {"val", "test"} <= set(splits)
        splits = ["train" if joins and split == "val" else split for split in splits]
        how = f"split by its {'lists' if used else 'folders'}, {counts}"
        listing.source.notify(
            f"{listing.folder.name}: {how}.{' val joins train.' if joins else ''}"
        )
    label = pd.Categorical([entries[file].label for file in files], classes)
    manifest = _manifest(listing, kind, files, label=label, split=splits if any(splits) else None)
    listing.report([*files, *used, *join_other_tables(listing, manifest, files, (), used)])
    return manifest


def any_label_table(listing: Listing) -> Manifest | None:
    """The same for clouds and images. Else the only table, so that reading says what it lacks."""
    if manifest := label_table(listing, _MEDIA):
        return manifest
    candidates = label_table_candidates(listing)
    if (
        listing.labelled
        and len(candidates) == 1
        and not is_data_table(listing, next(iter(candidates[0].values())))
    ):
        for kind in ("graphs", "bags"):
            if len(files := list(filter(listing.includes, listing.examples(kind)))) > 2:
                return _from_tables(listing, kind, files, candidates[0])
    return None


def _in_named_folders(files: list[File], tables: TableSet, kind: str) -> list[File]:
    """Leaves out the folders in which the table names no file, such as masks or a test set.

    One that is beside a named folder stays, since it may be a class whose rows are missing.
    """
    stems = named_stems(tables)
    named = {file.path.parent for file in files if file.path.stem.casefold() in stems}
    above = {folder.parent for folder in named if folder.parts and kind != "images"}

    def is_kept(file: File) -> bool:
        folder = file.path.parent
        is_beside = bool(folder.parts) and folder.parent in above
        return folder in named or (is_beside and not lists.folder_split(file))

    return list(filter(is_kept, files))


def _from_tables(listing: Listing, kind: str, files: list[File], tables: TableSet) -> Manifest:
    named = name_files(files)
    rows, splits, decimal_comma = read_label_tables(tables, list(named), listing.labelled)
    files = list(named.values())
    files = [files[example] for example in rows.index]
    if splits is None and all(in_folders := list(map(lists.folder_split, files))):
        splits = in_folders
    manifest = _manifest(listing, kind, files, rows, decimal_comma, split=splits)
    joined = (
        join_other_tables(listing, manifest, files, tables.values()) if listing.labelled else []
    )
    listing.report([*files, *tables.values(), *joined])
    return manifest


def _manifest(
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
    if kind in ("graphs", "bags"):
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
    if any(TABLE_ENDING.search(file.path.name) for file in files):
        read_bag_tables(manifest, listing.source)
    return manifest


def _examples(listing: Listing, kind: str) -> list[File]:
    """Without other files of bags, each table may be one."""
    if kind != "bags" or listing.examples(kind) or not listing.allows(kind):
        return listing.examples(kind)
    tables = listing.tables
    if max(len(listing.examples(other)) for other in (*_MEDIA, "graphs")) > _STRAYS:
        return []  # the tables are annotations
    if len(tables) <= (_STRAYS if listing.labelled else 1) or is_data_table(
        listing, tables[len(tables) // 2]
    ):
        return []
    labels = choose_label_tables(listing, tables) or {}
    return [file for file in tables if file not in labels.values()]


def _choose_kind(listing: Listing) -> str | None:
    """Clouds or images come first, since arrays, tables and JSON files may be their annotations."""
    clouds, images = (len(listing.examples(kind)) for kind in _MEDIA)
    if min(clouds, images) > max(_STRAYS, max(clouds, images) / 100):
        if len(listing.having(".mtl", ".gltf", ".fbx", ".dae")) > 1:
            return "clouds"  # the images are textures
        raise DataError(
            f"{listing.path} could be {clouds} clouds or {images} images. "
            "Choose with --kind clouds or --kind images."
        )
    if max(clouds, images) > _STRAYS:
        return "clouds" if clouds >= images else "images"
    sizes = {kind: len(_examples(listing, kind)) for kind in ("clouds", "images", "graphs", "bags")}
    return max(sizes, key=sizes.__getitem__) if any(sizes.values()) else None


def _ordered(kind: str, files: list[File]) -> list[File]:
    return list(name_files(files).values()) if kind in ("graphs", "bags") else files


def _check_one_format(listing: Listing, files: list[File]) -> None:
    seen: dict[PurePosixPath, File] = {}
    for file in files:
        if (other := seen.setdefault(file.path.with_suffix(""), file)) != file:
            both = f"{other.path} and {file.path} could be one shape or two."
            listing.ambiguous(both, f"*{other.suffix}")


def _from_parent(listing: Listing) -> Listing:
    path = listing.path.absolute()
    parent = Listing(path.parent.parent, listing.source, listing.schema)
    parent.chosen = File(parent.folder, f"{path.parent.name}/{path.name}")
    return parent


def _kind_of(file: File) -> str | None:
    if TABLE_ENDING.search(file.path.name):
        return "bags"
    return FORMATS[file.suffix].kind if file.suffix in FORMATS else None


def _resolve(table: File, paths: pd.Series) -> list[File | None]:
    """Paths start from the table's folder. Outside a zip they may also be absolute."""
    folder: Folder = table.folder
    zipped = {str(file.path): file for file in folder.files} if folder.is_zip else {}

    def resolve(text: str) -> File | None:
        text = text.replace("\\", "/")
        if folder.is_zip:
            return zipped.get(posixpath.normpath(table.path.parent / text))
        name = posixpath.normpath(table.path.parent / Path(text).expanduser().as_posix())
        return File(folder, name) if (folder.path / name).is_file() else None

    return list(map(resolve, paths))
