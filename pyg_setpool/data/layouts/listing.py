"""The files of a dataset, as the layouts see them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial
from pathlib import Path

from pyg_setpool.data.columns import split_in_name, without_split
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import File, Folder
from pyg_setpool.data.manifest import snake_case
from pyg_setpool.data.readers import FORMATS
from pyg_setpool.data.readers.table import Table
from pyg_setpool.data.schema import Schema
from pyg_setpool.data.source import Source

MEDIA = ("clouds", "images")
STRAYS = 3  # so few files of one kind are ignored beside more of another
_MOST_TABLES = 30  # that are searched for labels, where every bag is a table

# Well-known formats that messages name, unless `FORMATS` has a reader. Most are called as they end.
_KNOWN = (
    "3mf 7z arff avif dae dot e57 exr fbx gexf gpickle gv heif jp2 las laz mol mol2 ndpi parquet "
    "pcd pdb pickle rar sdf smi step svs tar tgz vtk vtp xls"
)
_FORMAT_NAMES = {ending: ending.upper() for ending in _KNOWN.split()} | {
    "dcm": "DICOM",
    "heic": "HEIF",
    "mat": "MATLAB",
    "net": "Pajek",
    "nii": "NIfTI",
    "pkl": "pickle",
    "stp": "STEP",
}
_OUTPUT = re.compile(r"pred|result|submi|duplicate|error|score|misclass|exclu|(^|_)(log|bad)(_|$)")

TableSet = dict[str | None, File]  # one table under None, or one for each split


class Listing:
    """`folder` is the path that the user gave, or else the folder of the `chosen` file.

    `schema` is that of the training run, if this is new data, which needs no labels.
    """

    def __init__(self, path: Path, source: Source, schema: Schema | None) -> None:
        if path.is_file() and (known := _unread_format(path.name)):
            raise DataError(f"{path} is in the {known} format, which is not read. Convert it.")
        self.path, self.source, self.schema = path, source, schema
        self.labelled = schema is None
        file = File.at(path)
        is_known = file.suffix in (*FORMATS, ".npz") or file.is_table
        self.chosen = file if path.is_file() and is_known else None
        self.folder = file.folder if self.chosen else Folder(path)
        # Each opens a table once for all layouts. One that holds the examples may be large.
        self.table = cache(partial(Table, comments=True))
        self.data_table = cache(partial(Table, comments=False))
        self._examples: dict[str, list[File]] = {}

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
            self._examples[kind] = _accepted(self._with_suffix_of(kind))
        return self._examples[kind]

    @cached_property
    def tables(self) -> list[File]:
        return self._tables_among(self.folder.files)

    def top_tables(self) -> list[TableSet]:
        """Returns the tables that may describe the examples, from the top of the folder down."""
        # CLAM's own list of slides has no labels, and names with digits are more likely bags.
        tables = [file for file in self.tables if file.stem != "process_list_autogen"]
        tables.sort(key=lambda f: (len(f.path.parts), any(map(str.isdigit, f.path.stem))))
        return table_sets(tables[:_MOST_TABLES])

    def chosen_tables(self) -> list[TableSet]:
        """Returns the chosen table with those of its other splits, or [] if no table is chosen."""
        files = self.siblings() if self.labelled else filter(None, [self.chosen])
        sets = table_sets(self._tables_among(files))
        return [tables for tables in sets if self.chosen in tables.values()]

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

    def _tables_among(self, files: Iterable[File]) -> list[File]:
        """Leaves out a workbook beside its export as CSV."""
        found = [file for file in files if file.is_table]
        exports = {file.path.with_suffix(".xlsx") for file in found if file.suffix == ".csv"}
        return [file for file in found if file.path not in exports or file == self.chosen]

    def _with_suffix_of(self, kind: str) -> list[File]:
        suffixes = [suffix for suffix, format in FORMATS.items() if format.kind == kind]
        files = self.having(*suffixes) if self.allows(kind) else []
        if kind == "bags":  # CLAM writes every bag to h5_files, and a copy to pt_files
            for folder in ("h5_files", "pt_files"):
                inside = [file for file in files if file.path.parent.name == folder]
                if any(map(self.includes, inside)):
                    return inside
        if kind == "clouds":  # text beside shapes or images is no cloud, and OFF wins over copies
            if any(file.suffix != ".txt" for file in files) or self.having(".jpg", ".jpeg", ".png"):
                files = [file for file in files if file.suffix != ".txt"]
            offs = {(f.path.parent.name, f.stem) for f in files if f.suffix == ".off"}
            files = [
                f for f in files if f.suffix == ".off" or (f.path.parent.name, f.stem) not in offs
            ]
        return files


def is_output(name: str) -> bool:
    """Whether a file seems to hold results, and not labels or a split."""
    return bool(_OUTPUT.search(snake_case(name)))


def table_sets(tables: Sequence[File]) -> list[TableSet]:
    """Joins tables such as x_train.csv and x_test.csv, or train/x.csv and test/x.csv."""

    def split(file: File) -> str | None:
        return split_in_name(file.stem) or split_in_name(file.path.parent.name)

    variants: dict[object, list[File]] = defaultdict(list)
    for file in tables:
        names = (*file.path.parent.parts, file.stem)
        variants[tuple(map(without_split, names)) if split(file) else file].append(file)
    sets: list[TableSet] = []
    for files in variants.values():
        by_split = {split(file): file for file in files}
        if len(by_split) == len(files) > 1:
            sets.append({s: by_split[s] for s in ("train", "val", "test") if s in by_split})
        else:
            sets += [{None: file} for file in files]
    return sets


def describe_files(files: Iterable[File]) -> str:
    """Lists a few files of one suffix by name, and many by their number and the first."""
    groups = defaultdict(list)
    for file in sorted(files, key=lambda file: file.path.parts):
        groups[file.suffix].append(file.path)
    parts = []
    for suffix, paths in groups.items():
        many = f"{len(paths)} {suffix or 'other'} files (first: {paths[0]})"
        known = _unread_format(paths[0].name)
        remark = f" (in the {known} format, which is not read)" if known else ""
        parts.append((many if len(paths) > 6 else ", ".join(map(str, paths))) + remark)
    return "; ".join(parts)


def _unread_format(file_name: str) -> str | None:
    ending = re.sub(r"\.(gz|xz|bz2)$", "", file_name.lower()).rpartition(".")[2]
    return None if f".{ending}" in FORMATS or "." not in file_name else _FORMAT_NAMES.get(ending)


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
