"""The `ogbg-mol*` sets of the Open Graph Benchmark (Hu et al., 2020).

ogb supplies each set's description and address. Its dataset classes are not used to read the
files: they prompt, unpickle any cache they find, and write beside the data.
"""

import csv
import re
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from pyg_setpool.data.dataset import Source, Split
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.graphs.attributes import refuse_attributes
from pyg_setpool.data.graphs.dataset import Graphs, labelled_adjacency, sizes_to_ptr
from pyg_setpool.data.graphs.molecules.ogb import import_ogb
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.tabular.folds import check_fold
from pyg_setpool.data.tabular.labels import read_labels
from pyg_setpool.data.tabular.matrix import Matrix

SUFFIXES = (".gz", ".csv")
NAME = re.compile(r"ogbg[-_]mol[a-z0-9]+", re.IGNORECASE)


def describe(name: str) -> dict[str, str]:
    """ogb's record of a set, with its proper name under "name"."""
    proper, catalogue = name.lower().replace("_", "-"), _catalogue()
    if proper not in catalogue:
        raise DataError(f"Unknown OGB dataset {name!r}. Use one of {', '.join(catalogue)}.")
    return catalogue[proper]


def task_of(record: dict[str, str]) -> str:
    return "regression" if record["task type"] == "regression" else "binary"


def holds_molecules(files: Files) -> bool:
    return bool(_folders(files))


def read_molecules(path: Path, source: Source, name: str | None = None) -> Graphs:
    """Read a folder or zip in OGB's raw layout. Without `name`, its folder says which set it is."""
    files = Files(path, SUFFIXES, depth=4)
    folders = _folders(files)
    if len(folders) != 1:
        held = f"several datasets: {', '.join(map(str, folders))}" if folders else "no OGB dataset"
        raise DataError(f"{path} holds {held}. Pass a folder or zip that has one raw/edge.csv.gz.")
    record = describe(name) if name else _identify(path, folders[0])
    refuse_attributes(source, "The features of atoms")
    used: list[PurePosixPath] = []

    def table(stem: str, gaps: bool = False) -> Matrix:
        packed, plain = folders[0] / f"{stem}.csv.gz", folders[0] / f"{stem}.csv"
        for file in (packed, plain):  # some browsers and archivers unpack all the way down
            if file in files.names:
                used.append(file)
                return Matrix(files.locate(file), files.text(file), gaps)
        raise DataError(f"{files.locate(packed)} is missing. Restore it from OGB's archive.")

    node_list, edge_list = table("raw/num-node-list"), table("raw/num-edge-list")
    if not node_list.first:
        raise DataError(f"{node_list.path} is empty. Restore it from OGB's archive.")
    sizes, edge_counts = _codes(node_list, [2**31])[:, 0], _codes(edge_list, [2**31])[:, 0]
    edge_list.check_rows(len(edge_counts), len(sizes), "graph", node_list)

    features = import_ogb("utils.features")
    atoms = _codes(rows := table("raw/node-feat"), features.get_atom_feature_dims())
    rows.check_rows(len(atoms), sizes.sum(), "node", node_list)
    bonds = _codes(rows := table("raw/edge-feat"), features.get_bond_feature_dims())
    rows.check_rows(len(bonds), edge_counts.sum(), "edge", edge_list)
    edges = (rows := table("raw/edge")).numbers(2, whole=True)
    rows.check_rows(len(edges), edge_counts.sum(), "edge", edge_list)
    rows.require(
        (edges >= 0) & (edges < sizes.repeat(edge_counts)[:, None]),
        "node {} is outside the edge's graph. Number each graph's nodes from 0.",
    )
    ptr = sizes_to_ptr(sizes)
    adjacency, origin = labelled_adjacency(edges + ptr[:-1].repeat(edge_counts)[:, None], ptr[-1])

    fields: dict[str, Any] = {"name": record["name"], "ptr": ptr, "adjacency": adjacency}
    fields |= {"atoms": atoms, "bonds": bonds[origin]}
    if source.like:
        return Graphs(**fields, **source.no_labels(len(sizes)))

    tasks = int(record["num tasks"])
    labels = table("raw/graph-label", gaps=tasks > 1)
    cells = labels.parsed() if labels.first else np.empty((0, tasks))
    labels.check_rows(len(cells), len(sizes), "graph", node_list)
    if cells.shape[1] != tasks:
        raise labels.error(
            0,
            f"found {cells.shape[1]} label(s), but {record['name']} has {tasks}. "
            "Name the folder after the set that it holds.",
        )
    parts = (table(f"split/{record['split']}/{part}") for part in ("train", "valid", "test"))
    fold = Split(*(_codes(part, [len(sizes)])[:, 0] for part in parts))
    source.notify(files.account(used))
    return Graphs(
        **fields,
        split=check_fold(files.locate(folders[0] / "split" / record["split"]), fold),
        ogb_name=record["name"],
        **read_labels(cells, task_of(record), labels.error),
    )


def _catalogue() -> dict[str, dict[str, str]]:
    master = Path(import_ogb("graphproppred").__path__[0], "master.csv")
    keys, *sets = zip(*csv.reader(master.read_text().splitlines()), strict=True)
    records = (dict(zip(("name", *keys[1:]), values, strict=True)) for values in sets)
    return {record["name"]: record for record in records if NAME.fullmatch(record["name"])}


def _folders(files: Files) -> list[PurePosixPath]:
    marks = (name for name in files.names if name.name.startswith("num-node-list.csv"))
    return sorted({name.parent.parent for name in marks if name.parent.name == "raw"})


def _identify(path: Path, folder: PurePosixPath) -> dict[str, str]:
    """OGB's loader calls the folder ogbg_molbace, and its archive calls it bace."""
    known = {record["download_name"]: name for name, record in _catalogue().items()}
    for word in (folder.name, path.absolute().stem):
        if match := NAME.search(word):
            return describe(match[0])
        if word.lower() in known:
            return describe(known[word.lower()])
    raise DataError(
        f"{path} has OGB's layout, but does not say which set it is. "
        "Name the folder after the set, as in ogbg_molbace."
    )


def _codes(table: Matrix, counts: list[int]) -> np.ndarray:
    """Integers [rows, columns], each from 0 to its column's count less one."""
    codes = table.numbers(len(counts), whole=True).astype(np.int64)
    table.require((codes >= 0) & (codes < counts), "{} is out of range. Correct it.")
    return codes
