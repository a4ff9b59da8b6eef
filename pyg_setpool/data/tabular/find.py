"""The tables that are a whole dataset: one file, or one for each split."""

import re
from pathlib import Path, PurePosixPath

from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError, quote_all
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.io.splits import split_of, variant_of
from pyg_setpool.data.io.text import normalize
from pyg_setpool.data.tabular.table import Table

_ENDING = re.compile(r"(?i)\.(csv|tsv)(\.gz|\.zip)?$")


def list_tables(path: Path, suffixes: tuple[str, ...] = ()) -> tuple[Files, list[PurePosixPath]]:
    """The tables of a folder or zip, or the one that `path` is, and the files around them."""
    wanted = (".csv", ".tsv", ".gz", ".zip", *suffixes)
    if is_table(path):
        tree = Files(path.parent, wanted, depth=3 if suffixes else 1)
        return tree, [PurePosixPath(normalize(path.name))]
    tree = Files(path, wanted, depth=3)
    return tree, _tables(tree)


def _tables(tree: Files) -> list[PurePosixPath]:
    return [name for name in tree.having(".csv", ".tsv", ".gz") if _ENDING.search(name.name)]


def is_table(path: Path) -> bool:
    return bool(path.is_file() and _ENDING.search(path.name)) and path.suffix.lower() != ".zip"


def open_table(tree: Files, name: PurePosixPath, names: bool = False) -> Table:
    return Table(tree.locate(name), tree.text(name), names=names)


def read_tables(source: Source, path: Path) -> tuple[str, dict[str | None, Table]]:
    """The dataset's name, and its tables by their split. A file brings its other splits along."""
    tree, names = list_tables(path)
    name, split = _stem(names[0]) if names else "", names and split_of(_stem(names[0]))
    if not is_table(path):
        names = list(filter(source.includes, names))
    elif split and not source.like:
        names += [
            other
            for other in _tables(tree)
            if split_of(_stem(other)) not in (None, split)
            and variant_of(_stem(other)) == variant_of(name)
        ]
    splits = {split_of(_stem(file)) if len(names) > 1 else None: file for file in names}
    alike = len({variant_of(_stem(file)) for file in names}) == 1
    if not alike or len(splits) < len(names) or (None in splits and len(names) > 1):
        names += [other for other in tree.having(".zip") if _ENDING.search(other.name)]
        held = f"the tables {quote_all(sorted(names))}" if names else "no CSV or TSV file"
        raise DataError(f"{path} holds {held}. Pass the path of one.{tree.unread_formats()}")
    name = _stem(names[0]) if len(names) == 1 else variant_of(_stem(names[0])) or tree.title
    read = f"{name}: read {', '.join(map(str, names))}."
    source.notify(read if is_table(path) else tree.account(names))
    ordered = sorted(splits, key=[None, "train", "val", "test"].index)
    return name, {split: open_table(tree, splits[split], names=True) for split in ordered}


def _stem(file: PurePosixPath) -> str:
    return _ENDING.sub("", file.name)
