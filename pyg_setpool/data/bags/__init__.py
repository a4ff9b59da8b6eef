"""Bags of feature vectors with one label each: a table of instances, or a file for each bag."""

import math
from pathlib import Path

from pyg_setpool.data.bags import files
from pyg_setpool.data.bags.dataset import Bags
from pyg_setpool.data.bags.table import read_instances
from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.tabular.find import is_table, list_tables

__all__ = ["Bags", "count_bags", "read_bags"]


def count_bags(path: Path) -> float:
    """How many files of `path` are bags. Infinity, if they can be nothing else."""
    if is_table(path):
        return math.inf
    try:
        tree, tables = list_tables(path, files.SUFFIXES)
    except DataError:
        return 0
    found = files.select(tree)
    if found and (found[0].suffix.lower() in files.HDF5 or found[0].parent.name == "pt_files"):
        return math.inf
    if tables and len(found) > 2:
        return len(found)
    return 0.5 * bool(tables or len(found) > 2) * (not tree.unread_formats())


def read_bags(source: Source) -> Bags:
    if (path := source.locate()) is None:
        raise DataError(f"{source.dataset!s:.200} does not exist. Pass a table, folder or zip.")
    return files.read_files(path, source) or read_instances(path, source)
