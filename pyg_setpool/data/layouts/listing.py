"""The files of a dataset, as the layouts see them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from pyg_setpool.data.columns import split_in_name, without_split
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import File, Folder
from pyg_setpool.data.layouts.summary import describe_files, unread_format
from pyg_setpool.data.manifest import snake_case
from pyg_setpool.data.readers import FORMATS
from pyg_setpool.data.readers.table import TABLE_ENDING, Table
from pyg_setpool.data.schema import Schema
from pyg_setpool.data.source import Source

_OUTPUT = re.compile(r"pred|result|submi|duplicate|error|score|misclass|exclu|(^|_)(log|bad)(_|$)")

TableSet = dict[str | None, File]  # one table under None, or one for each split


class Listing:
    """`folder` is the path that the user gave, or else the folder of the `chosen` file.

    `schema` is that of the training run, if this is new data, which needs no labels.
    """

    def __init__(self, path: Path, source: Source, schema: Schema | None) -> None:
        if path.is_file() and (known := unread_format(path.name)):
            raise DataError(f"{path} is in the {known} format, which is not read. Convert it.")
        self.path, self.source, self.schema = path, source, schema
        self.labelled = schema is None
        is_known = path.suffix.lower() in (*FORMATS, ".npz") or TABLE_ENDING.search(path.name)
        self.chosen = File.at(path) if path.is_file() and is_known else None
        self.folder = self.chosen.folder if self.chosen else Folder(path)
        self._examples: dict[str, list[File]] = {}
        self._data_tables: dict[File, Table] = {}

    def allows(self, kind: str) -> bool:
        return self.source.kind in (None, kind)

    def includes(self, file: File) -> bool:
        """Whether a pattern of `--include` matches the name of `file`, or some of its folders."""
        return not self.source.include or any(
            fnmatchcase(f"/{file.path}/", f"*/{pattern.strip('/')}/*")
            for pattern in self.source.include
        )

    def having(self, *suffixes: str) -> list[File]:
        return [file for file in self.folder.files if file.suffix in suffixes]

    def siblings(self) -> list[File]:
        """Returns the files beside the chosen one, without a walk through the subfolders."""
        names = sorted(os.listdir(self.folder.path))
        return [File(self.folder, name) for name in names if not name.startswith(".")]

    def examples(self, kind: str) -> list[File]:
        """Returns the files that hold one example of this kind each, whatever `--include` says."""
        if kind not in self._examples:
            suffixes = [suffix for suffix, format in FORMATS.items() if format.kind == kind]
            files = self.having(*suffixes) if self.allows(kind) else []
            if kind == "bags":
                files = self._prefer_clams_folder(files)
            if kind == "clouds":
                files = self._without_copies(files)
            self._examples[kind] = _accepted(files)
        return self._examples[kind]

    @cached_property
    def tables(self) -> list[File]:
        """All tables, except a workbook beside its export as CSV."""
        found = [file for file in self.folder.files if TABLE_ENDING.search(file.path.name)]
        exports = {file.path.with_suffix(".xlsx") for file in found if file.suffix == ".csv"}
        return [file for file in found if file.path not in exports or file == self.chosen]

    def data_table(self, file: File) -> Table:
        """Opens a table that may hold examples. It may be large, so all layouts share it."""
        if file not in self._data_tables:
            self._data_tables[file] = Table(file, comments=False)
        return self._data_tables[file]

    def ambiguous(self, readings: str, example: object = None) -> None:
        """Refuses to choose between two readings of a layout, unless `--include` has chosen."""
        if not self.source.include:
            choose = f" Name what to read, as in --include '{example}'." if example else ""
            raise DataError(f"{readings}{choose} Or take it all as it stands: --include '*'.")

    def report(self, used: Iterable[File], among: Iterable[File] | None = None) -> None:
        """Tells the user which files are read, and which are not."""
        read = set(used)
        others = [file for file in among or self.folder.files if file not in read]
        line = f"{self.folder.name}: read {describe_files(read)}."
        self.source.notify(f"{line} Left out {describe_files(others)}." if others else line)

    def _prefer_clams_folder(self, files: list[File]) -> list[File]:
        """CLAM writes every bag to `h5_files`, and a copy to `pt_files`."""
        for folder in ("h5_files", "pt_files"):
            inside = [file for file in files if file.path.parent.name == folder]
            if any(map(self.includes, inside)):
                return inside
        return files

    def _without_copies(self, files: list[File]) -> list[File]:
        """An OFF file wins over its copies. Text files beside shapes or images are no points."""
        if any(file.suffix != ".txt" for file in files) or self.having(".jpg", ".jpeg", ".png"):
            files = [file for file in files if file.suffix != ".txt"]

        def key(file: File) -> Any:
            return file.path.parent.name, file.path.stem

        offs = {key(file) for file in files if file.suffix == ".off"}
        return [file for file in files if file.suffix == ".off" or key(file) not in offs]


def is_output(name: str) -> bool:
    """Whether a file seems to hold results, and not labels or a split."""
    return bool(_OUTPUT.search(snake_case(name)))


def table_stem(file: File) -> str:
    return TABLE_ENDING.sub("", file.path.name)


def table_sets(tables: Sequence[File]) -> list[TableSet]:
    """Joins tables such as x_train.csv and x_test.csv, or train/x.csv and test/x.csv."""

    def split(file: File) -> str | None:
        return split_in_name(table_stem(file)) or split_in_name(file.path.parent.name)

    variants: dict[object, list[File]] = defaultdict(list)
    for file in tables:
        names = (*file.path.parent.parts, table_stem(file))
        variants[tuple(map(without_split, names)) if split(file) else file].append(file)
    sets: list[TableSet] = []
    for files in variants.values():
        by_split = {split(file): file for file in files}
        if len(by_split) == len(files) > 1:
            sets.append({s: by_split[s] for s in ("train", "val", "test") if s in by_split})
        else:
            sets += [{None: file} for file in files]
    return sets


def _accepted(files: list[File]) -> list[File]:
    """Looks into files with a suffix that others have too: into three, if none is an example."""

    def accepts(file: File) -> bool:
        with suppress(DataError):  # a damaged file is named when it is read
            return (test := FORMATS[file.suffix].accepts) is None or test(file)
        return True

    groups = defaultdict(list)
    for file in files:
        groups[file.path.parent, file.suffix].append(file)
    promising = {
        key
        for key, group in groups.items()
        if any(map(accepts, (group[0], group[len(group) // 2], group[-1])))
    }
    return [f for f in files if (f.path.parent, f.suffix) in promising and accepts(f)]
