"""A folder or zip of graph files, with their labels in a CSV file."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path, PurePosixPath

from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.graphs.dataset import Graphs
from pyg_setpool.data.graphs.networks import formats as graph_files
from pyg_setpool.data.graphs.networks.flatten import Located, flatten
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.io.splits import split_of
from pyg_setpool.data.io.text import normalize
from pyg_setpool.data.layout.names import name_files
from pyg_setpool.data.tabular.columns import Columns
from pyg_setpool.data.tabular.find import open_table

_SHEETS = (".csv", ".tsv")
SUFFIXES = (*graph_files.SUFFIXES, *_SHEETS)


def holds_graph_files(files: Files) -> bool:
    return bool(files.having(*graph_files.SUFFIXES))


def holds_labels(files: Files) -> bool:
    return bool(files.having(*_SHEETS))


def read_folder(path: Path, source: Source) -> Graphs:
    """The graphs come in the order of their names, with numbers in order of size."""
    alone = path.is_file() and path.suffix.lower() in graph_files.SUFFIXES
    files = Files(path.parent if alone else path, SUFFIXES, depth=1 if alone else 3)
    listed = [PurePosixPath(normalize(path.name))] if alone else files.having(*graph_files.SUFFIXES)
    sheets = [] if source.like else [_labels_file(files)]
    graphs = _read_graphs(files, filter(source.includes, listed), source)
    named = name_files(files, graphs)
    source.notify(files.account([*graphs, *sheets]))
    if source.like:
        labels = source.no_labels(len(named))
    else:
        labels = Columns(open_table(files, sheets[0])).labels(source, list(named), "graph")
    if len({split_of(file.parent.name) for file in graphs} - {None}) > 1 and not source.like:
        source.notify(f"{files.title}: its folders do not split it. For that, there is --splits.")
    fields = flatten(files.title, [graphs[file] for file in named.values()], source)
    return Graphs(name=files.title, names=tuple(named), **fields, **labels)


def _labels_file(files: Files) -> PurePosixPath:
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
    return found[0]


def _read_graphs(
    files: Files, listed: Iterable[PurePosixPath], source: Source
) -> dict[PurePosixPath, Located]:
    found: dict[PurePosixPath, Located] = {}
    for file in listed:
        if one := graph_files.read_graph(
            files.locate(file), file.suffix, partial(files.text, file)
        ):
            found[file] = one
    if not found:
        raise DataError(f"{files.path} holds no graph. Add GraphML, GML or node-link JSON files.")
    if not source.like and not source.attributes:
        _drop_gml_names([one for file, one in found.items() if file.suffix.lower() == ".gml"])
    return found


def _drop_gml_names(sources: list[Located]) -> None:
    """GML keeps a node's name in `label`. It is a category only if some graph repeats a value."""
    for source in sources:
        labels = [str(label) for _, label in source.graph.nodes(data="label") if label is not None]
        if len(set(labels)) < len(labels):
            return
    for source in sources:
        for attributes in source.graph.nodes.values():
            attributes.pop("label", None)
