"""The `ogbg-mol*` sets of the Open Graph Benchmark (Hu et al., 2020).

ogb supplies each set's description and address. Its dataset classes are not used to read the
files: they prompt, unpickle any cache they find, and write beside the data.
"""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.ogb import import_ogb
from pyg_setpool.data.readers.raw import RawGraphs, sizes_to_ptr
from pyg_setpool.data.readers.table import Table

OGB_NAME = re.compile(r"ogbg[-_]mol[a-z0-9]+", re.IGNORECASE)


def catalogue() -> dict[str, dict[str, str]]:
    """Returns ogb's record of each set of molecules, by name."""
    master = Path(import_ogb("graphproppred").__path__[0], "master.csv")
    records = pd.read_csv(master, index_col=0, dtype=str, keep_default_na=False).to_dict()
    return {name: one | {"name": name} for name, one in records.items() if OGB_NAME.fullmatch(name)}


def describe(name: str) -> dict[str, str]:
    """Returns the record of a set, with its `task` in our terms."""
    records = catalogue()
    if (record := records.get(name.lower().replace("_", "-"))) is None:
        raise DataError(f"Unknown OGB dataset {name!r}. Use one of {', '.join(records)}.")
    return record | {"task": "regression" if record["task type"] == "regression" else "binary"}


def read_ogb(open_table: Callable[[str], Table], name: str) -> RawGraphs:
    """`open_table` takes a path without its suffixes, such as "raw/edge"."""

    def read(stem: str, limits: list[int], rows: int | None, unit: str) -> np.ndarray:
        codes = read_codes(table := open_table(f"raw/{stem}"), limits)
        table.check_rows(len(codes), max(1, len(codes)) if rows is None else rows, unit)
        return codes

    features = import_ogb("utils.features")
    sizes = read("num-node-list", [2**31], None, "graph")[:, 0]
    counts = read("num-edge-list", [2**31], len(sizes), "graph")[:, 0]
    atoms = read("node-feat", features.get_atom_feature_dims(), sizes.sum(), "node")
    bonds = read("edge-feat", features.get_bond_feature_dims(), counts.sum(), "edge")
    edges = read("edge", [2**31] * 2, counts.sum(), "edge")
    if not (inside := edges.max(axis=1, initial=0) < sizes.repeat(counts)).all():
        message = "the edge leaves its graph. Number each graph's nodes from 0."
        open_table("raw/edge").require(inside, message)
    ptr = sizes_to_ptr(sizes)
    edges = edges + ptr[:-1].repeat(counts)[:, None]
    return RawGraphs(
        ptr, edges, atoms=atoms.astype(np.uint8), bonds=bonds.astype(np.uint8), ogb_name=name
    )


def read_codes(table: Table, limits: list[int]) -> np.ndarray:
    """Returns integers `[rows, columns]`, each from 0 to below its column's limit."""
    codes = table.numbers(len(limits), np.int32)
    table.require(((codes >= 0) & (codes < limits)).all(axis=1), "a value is out of range.")
    return codes
