"""A file of features for each bag, as CLAM writes them (Lu et al., 2021), and a table of labels."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch

from pyg_setpool.data.bags.dataset import Bags, survey
from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError, quote_all
from pyg_setpool.data.io.extras import require
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.io.splits import own_split, split_of
from pyg_setpool.data.io.text import normalize
from pyg_setpool.data.layout.names import name_files
from pyg_setpool.data.tabular.cells import find_name
from pyg_setpool.data.tabular.columns import Columns, finder
from pyg_setpool.data.tabular.find import is_table, list_tables, open_table
from pyg_setpool.data.tabular.labels import LABEL

HDF5 = (".h5", ".hdf5")
SUFFIXES = (*HDF5, ".pt", ".npy")
_KEYS = "features", "feats"
_HEADING = re.compile(r"(slide|bag|file)[ _-]?(id|name)?", re.IGNORECASE)


@dataclass(frozen=True)
class StoredBag:
    tree: Files
    file: PurePosixPath

    @property
    def place(self) -> str:
        return self.tree.locate(self.file)

    def blocks(self, size: int) -> Iterator[np.ndarray]:
        start, length = 0, 1
        while start < length:
            with self.arrays() as arrays:  # anew, or all that was mapped would stay in memory
                x = next((arrays[key] for key in _KEYS if key in arrays), None)
                if x is None or len(x.shape) != 2 or not x.shape[1]:
                    held = f"the shape {list(x.shape)}" if x is not None else quote_all(arrays)
                    raise DataError(
                        f"{self.place} has {held}. Save 'features' as [instances, features]."
                    )
                length, part = x.shape[0], x[start : start + size]
                block = np.array(
                    part.detach().float().numpy() if torch.is_tensor(part) else part, np.float32
                )
            start += size
            if length:
                yield block

    def coords(self) -> np.ndarray | None:
        with self.arrays() as arrays:
            return np.asarray(arrays["coords"][:]).copy() if "coords" in arrays else None

    @contextmanager
    def arrays(self) -> Iterator[Any]:
        """By their names. Only those in a zip are read whole, and no code is unpickled."""
        suffix, mapped = self.file.suffix.lower(), self.tree.path.is_dir()
        origin: Any = self.tree.path / self.tree.names[self.file]
        origin = origin if mapped else io.BytesIO(self.tree.read(self.file))
        try:
            if suffix in HDF5:
                with require("h5py", "vision", "Reading HDF5 files").File(origin, "r") as file:
                    yield file
            elif suffix == ".npy":
                yield {"features": np.load(origin, mmap_mode="r" if mapped else None)}
            else:
                mapped = mapped and zipfile.is_zipfile(origin)  # torch's older format is not
                saved = torch.load(origin, map_location="cpu", weights_only=True, mmap=mapped)
                yield saved if isinstance(saved, dict) else {"features": saved}
        except DataError:
            raise
        except Exception as error:  # the libraries report damage through many classes
            cause = " ".join(str(error).split())[:200]
            if re.search("pickle|weights.only", cause, re.IGNORECASE):
                cause = "it holds Python objects or is of another format, and is never unpickled"
            raise DataError(f"Cannot read {self.place} ({cause}). Replace it.") from error


def select(tree: Files, source: Source | None = None) -> list[PurePosixPath]:
    """CLAM's `h5_files` come before their copies in `pt_files`, and its `patches` hold none."""
    files = [f for f in tree.having(*SUFFIXES) if not source or source.includes(f)]
    for folder in ("h5_files", "pt_files"):
        if own := [file for file in files if file.parent.name == folder]:
            return own
    arrays = [file for file in files if file.suffix.lower() in HDF5]
    if source and len(arrays) * 2 >= len(files):  # then reading says what they lack
        return files
    for file in arrays[:3]:
        with suppress(DataError), StoredBag(tree, file).arrays() as found:
            if any(key in found for key in _KEYS):
                return files
    return [
        f for f in files if f.suffix.lower() not in HDF5 and f.parent.name != "processed"
    ]  # PyG's


def read_files(path: Path, source: Source) -> Bags | None:
    """None, if `path` is a table of instances instead."""
    if path.is_file() and path.suffix.lower() in SUFFIXES:
        if not source.like:
            raise DataError(f"{path} is one bag. Pass the folder that has all, and their labels.")
        tree, tables = Files(path.parent, SUFFIXES, depth=1), list[PurePosixPath]()
        files = [PurePosixPath(normalize(path.name))]
    else:
        tree, tables = list_tables(path, SUFFIXES)
        files = select(tree, source)
    if not files or (is_table(path) and not _names_files(tree, tables[0], files)):
        return None
    if source.attributes:
        raise DataError("The features in files have no names. Leave out --attributes.")
    named = name_files(tree, files)
    if source.like and is_table(path):
        named = _listed(Columns(open_table(tree, tables[0]), _HEADING), named)
    tables = [] if source.like else [_labels_file(tree, tables, source)]
    source.notify(tree.account(named.values(), tables))
    if source.like:
        labels = source.no_labels(len(named))
    else:
        labels = Columns(open_table(tree, tables[0]), _HEADING).labels(source, list(named), "bag")
        splits = [next(filter(None, map(split_of, f.parts[:-1])), None) for f in named.values()]
        labels["split"] = own_split(splits, validate=True) if all(splits) else None
    fields = survey([StoredBag(tree, file) for file in named.values()], source)
    reading = {"width": fields["sums"].shape[2]}
    return Bags(name=tree.title, names=tuple(named), reading=reading, **fields, **labels)


def _listed(table: Columns, named: dict[str, PurePosixPath]) -> dict[str, PurePosixPath]:
    """The bags that a table of new data names, in its order."""
    names = list(named)
    find = finder(names)
    column = max(
        zip(*table.rows, strict=True), key=lambda cells: len(set(map(find, cells)) - {None})
    )
    for row, cell in enumerate(column):
        if row and find(cell) is None:
            raise table.error(row, f"there is no bag called {cell!r}. Add it, or delete the line.")
    return {names[n]: named[names[n]] for n in map(find, column) if n is not None}


def _top(tree: Files, table: PurePosixPath) -> list[str]:
    return [cell for _, row in islice(open_table(tree, table).rows(), 20) for cell in row[:20]]


def _names_files(tree: Files, table: PurePosixPath, files: list[PurePosixPath]) -> bool:
    find = finder([file.stem for file in files])
    return len({find(cell) for cell in _top(tree, table)} - {None}) >= min(2, len(files))


def _labels_file(tree: Files, tables: list[PurePosixPath], source: Source) -> PurePosixPath:
    """CLAM leaves a table of its own, which has no labels."""

    def has_labels(table: PurePosixPath) -> bool:
        cells = _top(tree, table)
        wanted = source.target[:1]
        return any(find_name(c, wanted) if wanted else LABEL.fullmatch(c) for c in cells)

    found = (list(filter(has_labels, tables)) or tables) if len(tables) > 1 else tables
    if len(found) > 1:
        raise DataError(
            f"{tree.path}: the labels could be in any of {quote_all(found)}. Put the right one "
            "at the top of the folder, and pass its path as --dataset."
        )
    if not found:
        raise DataError(
            f"{tree.path} has no CSV file of labels. Add one, with the heading 'slide_id,label' "
            "and a row for each bag."
        )
    return found[0]
