"""A folder or zip of graph files, with their labels in a CSV file."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.graphs import formats as graph_files
from pyg_setpool.data.graphs.dataset import Graphs
from pyg_setpool.data.graphs.nodes import Located, flatten
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.tabular.columns import Columns
from pyg_setpool.data.tabular.labels import choose_target, read_labels
from pyg_setpool.data.tabular.table import Table

_SHEETS = (".csv", ".tsv")
SUFFIXES = (*graph_files.SUFFIXES, *_SHEETS)


def holds_graph_files(files: Files) -> bool:
    return bool(files.having(*graph_files.SUFFIXES))


def holds_labels(files: Files) -> bool:
    return bool(files.having(*_SHEETS))


def read_folder(
    path: Path, notify: Callable[[str], None], task: str | None, target: Sequence[str]
) -> Graphs:
    """The graphs come in the order of their names, with numbers in order of size."""
    files = Files(path, SUFFIXES, depth=3)
    name, sheet = files.title, _labels_file(files)
    sources = _sources(files)
    names = tuple(sources)
    columns = sheet.by_graph(names, "label")
    chosen = choose_target(list(columns), target, sheet.path)
    cells = np.array(
        [[sheet.table.parse(cell) for cell in columns[key]] for key in chosen], object
    ).T
    labels = read_labels(cells, task, sheet.error)
    notify(f"{name}: labels from {', '.join(map(repr, chosen))} in {sheet.path}")
    return Graphs(
        name=name,
        names=names,
        columns={key: tuple(column) for key, column in columns.items()},
        targets=tuple(chosen),
        **flatten(name, list(sources.values()), notify),
        **labels,
    )


def _labels_file(files: Files) -> Columns:
    sheets = sorted(files.having(*_SHEETS))
    found = [name for name in sheets if name.stem.lower() == "labels"] or sheets
    if not found:
        raise DataError(
            f"{files.path} has no labels.csv. Add it, with the heading 'file,label' and one row "
            "a graph."
        )
    if len(found) > 1:
        raise DataError(
            f"{files.path} has several CSV files: {', '.join(map(str, found[:10]))}. "
            "Call the one with the labels labels.csv, and no other."
        )
    return Columns(Table(files.locate(found[0]), files.read(found[0])))


def _sources(files: Files) -> dict[str, Located]:
    found: dict[PurePosixPath, Located] = {}
    for file in sorted(files.having(*graph_files.SUFFIXES)):
        place, read = files.locate(file), partial(files.read, file)
        if source := graph_files.read_graph(place, file.suffix, read):
            found[file] = source
    if not found:
        raise DataError(f"{files.path} holds no graph. Add GraphML, GML or node-link JSON files.")
    _drop_gml_names([source for file, source in found.items() if file.suffix.lower() == ".gml"])

    # Where stems repeat, as in active/1.gml and inactive/1.gml, the folder is part of the name.
    stems = Counter(file.stem for file in found)
    named: dict[str, PurePosixPath] = {}
    for file in found:
        name = file.stem if stems[file.stem] == 1 else f"{file.parent.name}/{file.stem}"
        if named.setdefault(name, file) != file:
            raise DataError(
                f"{files.path} has both {named[name]} and {file}. Rename or remove one."
            )
    return {name: found[named[name]] for name in sorted(named, key=_natural)}


def _drop_gml_names(sources: list[Located]) -> None:
    """GML keeps a node's name in `label`. It is a category only if some graph repeats a value."""
    for source in sources:
        labels = [str(label) for _, label in source.graph.nodes(data="label") if label is not None]
        if len(set(labels)) < len(labels):
            return
    for source in sources:
        for attributes in source.graph.nodes.values():
            attributes.pop("label", None)


def _natural(name: str) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", name)
    return [int(part) if n % 2 else part for n, part in enumerate(parts)], name
