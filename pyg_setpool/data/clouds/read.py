"""From a path to clouds."""

import math
from dataclasses import replace
from pathlib import Path

from pyg_setpool.data.clouds import hdf5, shapes
from pyg_setpool.data.clouds.arrays import read_npz, turned
from pyg_setpool.data.clouds.dataset import Clouds
from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.io.splits import split_of
from pyg_setpool.data.layout import open_tree

_SUFFIXES = (*shapes.SUFFIXES, *hdf5.SUFFIXES)


def count_clouds(path: Path) -> float:
    """How many files of `path` are for `read_clouds`. Infinity, if they can be nothing else."""
    if path.suffix.lower() in (".npz", *hdf5.SUFFIXES):
        return math.inf
    if not path.exists() or (path.is_file() and path.suffix.lower() in shapes.NO_LISTS):
        return int(path.exists())
    tree = open_tree(path, _SUFFIXES)
    arrays = tree.having(*hdf5.SUFFIXES)
    sure = any(split_of(file.stem) for file in arrays)
    return math.inf if sure else len(shapes.select(tree)) or 0.4 * bool(arrays)


def read_clouds(source: Source) -> Clouds:
    """Read an `.npz` file, HDF5 files, or a folder or zip with a file for each shape."""
    clouds = _read(source, source.locate() or Path(source.dataset))
    up = source.like["up"] if source.like else clouds.up
    points = turned(clouds.points, clouds.up, up)
    return replace(clouds, points=points, up=up, reading={"up": up, "size": points.shape[1]})


def _read(source: Source, path: Path) -> Clouds:
    if path.suffix.lower() == ".npz":
        return read_npz(path, source)
    if path.is_file() and path.suffix.lower() in hdf5.SUFFIXES:
        return hdf5.read_hdf5(Files(path.parent, _SUFFIXES, depth=1), source, path.name)
    if path.is_file() and path.suffix.lower() in shapes.SUFFIXES and source.like:
        return shapes.read_shapes(source)
    tree = open_tree(path, _SUFFIXES)
    files, arrays = shapes.select(tree), tree.having(*hdf5.SUFFIXES)
    if len(files) > len(arrays) or (files and not arrays):
        return shapes.read_shapes(source)
    if arrays:
        return hdf5.read_hdf5(tree, source, path.name if path != tree.path else None)
    raise DataError(
        f"{path} holds no point clouds. Pass an .npz file, HDF5 files, or class folders of "
        f"{', '.join(shapes.SUFFIXES)} files.{tree.unread_formats()}"
    )
