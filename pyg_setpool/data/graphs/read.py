"""From the value of `--dataset`, or a dataset in memory, to graphs."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pyg_setpool.data.dataset import TASKS, Source
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.graphs import folder
from pyg_setpool.data.graphs import formats as graph_files
from pyg_setpool.data.graphs import ogb_files as molecules
from pyg_setpool.data.graphs.dataset import Graphs
from pyg_setpool.data.graphs.digits import read_digits
from pyg_setpool.data.graphs.objects import read_objects
from pyg_setpool.data.graphs.tu import holds_tu, read_tu
from pyg_setpool.data.io.download import download, tu_url
from pyg_setpool.data.io.files import Files

BUILT_IN: dict[str, Callable[[], Graphs]] = {"digits": read_digits}


def read_graphs(source: Source) -> Graphs:
    """Read a dataset, or raise a `DataError` that gives the place, the cause and the remedy."""
    task, notify, columns = source.task, source.notify, source.target
    if task not in (None, *TASKS):
        raise DataError(f"Unknown task {task!r}. Use {', '.join(TASKS)}.")
    if not isinstance(source.dataset, str | os.PathLike):
        return read_objects(source)

    def read(path: Path) -> Graphs:
        files = _list(path)
        if holds_tu(files):
            return read_tu(path, task)
        if molecules.holds_molecules(files):
            return molecules.read_molecules(path)
        if folder.holds_graph_files(files):
            return folder.read_folder(path, notify, task, columns)
        raise DataError(
            f"{path} holds no NAME_graph_indicator.txt (TU), no raw/edge.csv.gz (OGB) and no "
            "GraphML, GML or JSON files. Pass a folder or zip that holds one of these."
        )

    graphs = _find(os.fspath(source.dataset), source.root.expanduser(), read, notify)
    if task not in (None, graphs.task):
        raise DataError(f"The task of {graphs.name} is {graphs.task}. Leave out --task {task}.")
    return graphs


def holds_graphs(path: Path) -> bool:
    """Whether `path` is a whole dataset of graphs, going by file names."""
    try:
        # A download of images or meshes often has a JSON file or two, beside a table.
        return _holds_data(_list(path), graph_count=3)
    except DataError:
        return False


def _find(
    source: str, root: Path, read: Callable[[Path], Graphs], notify: Callable[[str], None]
) -> Graphs:
    if source.lower() in BUILT_IN:
        return BUILT_IN[source.lower()]()
    path = Path(os.path.expanduser(source))
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", source):  # no name, so a path
        if not source or not os.path.exists(path):
            raise DataError(
                f"{source or repr(source)} does not exist. Use {', '.join(BUILT_IN)}, a TU name "
                "such as ENZYMES, an OGB name such as ogbg-molbace, or the path of a folder or zip."
            )
        return read(path)

    url, stems = tu_url(source), [source]
    if source.lower().startswith(("ogbg-", "ogbg_")):
        record = molecules.describe(source)
        url, stems = record["url"], [record["name"].replace("-", "_"), record["name"]]
        read = partial(molecules.read_molecules, name=record["name"])
    # A folder of that name may be anything, such as the empty one that PyG leaves when offline.
    for place in (path, *(root / stem for stem in stems)):
        if os.path.isdir(place) and _holds_data(_list(place)):
            return read(place)
    archives = [root / f"{stem}.zip" for stem in stems]
    # Last, what is most likely the user's own data: reading says what it lacks.
    for place in (*archives, path):
        if os.path.exists(place):
            return read(place)
    notify(f"Downloading {source} to {root}")
    return download(url, archives[0], read)


def _list(path: Path) -> Files:
    if os.path.isfile(path) and path.suffix.lower() in (".txt", *folder.SUFFIXES):
        raise DataError(f"{path} is one file of a dataset. Pass its folder, {path.parent}.")
    return Files(path, (".txt", *molecules.SUFFIXES, *folder.SUFFIXES), depth=3)


def _holds_data(files: Files, graph_count: int = 1) -> bool:
    """Graph files count if there are at least `graph_count`, and labels."""
    enough = len(files.having(*graph_files.SUFFIXES)) >= graph_count
    labelled = enough and folder.holds_labels(files)
    return holds_tu(files) or molecules.holds_molecules(files) or labelled
