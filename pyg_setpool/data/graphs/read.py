"""From the value of `--dataset`, or a dataset in memory, to graphs."""

import math
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pyg_setpool.data.dataset import TASKS, Source
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.graphs.dataset import Graphs
from pyg_setpool.data.graphs.digits import read_digits
from pyg_setpool.data.graphs.molecules import ogb_files as molecules
from pyg_setpool.data.graphs.molecules.smiles import holds_smiles, read_smiles
from pyg_setpool.data.graphs.networks import folder
from pyg_setpool.data.graphs.networks import formats as graph_files
from pyg_setpool.data.graphs.objects import read_objects
from pyg_setpool.data.graphs.tu import holds_tu, read_tu
from pyg_setpool.data.io.download import download, tu_url
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.tabular.find import is_table

BUILT_IN: dict[str, Callable[[], Graphs]] = {"digits": read_digits}


def read_graphs(source: Source) -> Graphs:
    """Read a dataset, or raise a `DataError` that gives the place, the cause and the remedy."""
    if source.task not in (None, *TASKS):
        raise DataError(f"Unknown task {source.task!r}. Use {', '.join(TASKS)}.")
    if not isinstance(source.dataset, str | os.PathLike):
        return read_objects(source)

    def read(path: Path) -> Graphs:
        if source.like and path.suffix.lower() in graph_files.SUFFIXES:
            return folder.read_folder(path, source)
        if _is_smiles(path) or (is_table(path) and source.features == "atoms"):
            return read_smiles(path, source)
        files = _list(path)
        if holds_tu(files):
            return read_tu(path, source)
        if molecules.holds_molecules(files):
            return molecules.read_molecules(path, source)
        if folder.holds_graph_files(files):
            return folder.read_folder(path, source)
        raise DataError(
            f"{path} holds no NAME_graph_indicator.txt (TU), no raw/edge.csv.gz (OGB), no GraphML, "
            "GML or JSON files and no table of SMILES"
            + ("" if source.kind else ", nor any clouds, images or bags")
            + f". Pass a folder or zip that holds one of these.{files.unread_formats()}"
        )

    return _find(source, read)


def count_graphs(path: Path) -> float:
    """Infinity for a whole dataset of graphs, and a little for what might be one."""
    if is_table(path):
        beside = Files(path.parent, graph_files.SUFFIXES, depth=1).names
        return math.inf if holds_smiles(path) or (beside and path.stem == "labels") else 0
    try:
        files = _list(path)
    except DataError:
        return 0
    # A download of images or meshes often has a JSON file or two, beside a table.
    if _holds_data(files, graph_count=3):
        return math.inf
    return 0.9 if files.having(".graphml", ".gml") or holds_smiles(path) else 0.1


def _is_smiles(path: Path) -> bool:
    return (is_table(path) or not _holds_data(_list(path), 3)) and holds_smiles(path)


def _find(options: Source, read: Callable[[Path], Graphs]) -> Graphs:
    source, root = os.fspath(options.dataset), options.root.expanduser()
    if source.lower() in BUILT_IN:
        return BUILT_IN[source.lower()]()
    path = Path(os.path.expanduser(source))
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", source):  # no name, so a path
        if not (found := options.locate()):
            raise DataError(
                f"{source or repr(source)} does not exist. Use {', '.join(BUILT_IN)}, a TU name "
                "such as ENZYMES, an OGB name such as ogbg-molbace, or the path of a folder or zip."
            )
        return read(found)

    url, stems = tu_url(source), [source]
    if source.lower().startswith(("ogbg-", "ogbg_")):
        record = molecules.describe(source)
        url, stems = record["url"], [record["name"].replace("-", "_"), record["name"]]
        read = partial(molecules.read_molecules, source=options, name=record["name"])
    # A folder of that name may be anything, such as the empty one that PyG leaves when offline.
    for place in (path, *(root / stem for stem in stems)):
        if os.path.isdir(place) and _holds_data(_list(place)):
            return read(place)
    archives = [root / f"{stem}.zip" for stem in stems]
    # Last, what is most likely the user's own data: reading says what it lacks.
    for place in (*archives, path):
        if os.path.exists(place):
            return read(place)
    options.notify(f"Downloading {source} to {root}")
    return download(url, archives[0], read)


def _list(path: Path) -> Files:
    if os.path.isfile(path) and path.suffix.lower() in (".txt", *folder.SUFFIXES):
        raise DataError(
            f"{path} is one file of a dataset. Pass its folder, {path.parent}. Or, if it is a "
            "table of SMILES or of bags, call it .csv."
        )
    return Files(path, (".txt", *molecules.SUFFIXES, *folder.SUFFIXES), depth=3)


def _holds_data(files: Files, graph_count: int = 1) -> bool:
    """Graph files count if there are at least `graph_count`, and labels."""
    enough = len(files.having(*graph_files.SUFFIXES)) >= graph_count
    labelled = enough and folder.holds_labels(files)
    return holds_tu(files) or molecules.holds_molecules(files) or labelled
