"""Many clouds in one array: `.npz` files, HDF5 files and ModelNet40-C's `.npy` files."""

from collections.abc import Collection
from typing import Any

import numpy as np

from pyg_setpool.data.errors import DataError, reading
from pyg_setpool.data.io.files import File, check_unpacked_size
from pyg_setpool.data.readers.bags import read_hdf5
from pyg_setpool.data.readers.cells import FLOAT32_MAX

Y_UP = 1  # the vertical axis in ModelNet40's HDF5 files, and so in ModelNet40-C


def read_npz(file: File) -> dict[str, Any]:
    """Returns all arrays by name. One of Python objects, which is never unpickled, is None."""
    with reading(file), np.load(file.open(), allow_pickle=False) as archive:
        check_unpacked_size(file, sum(member.file_size for member in archive.zip.infolist()))
        arrays = {}
        for key in archive:
            try:
                arrays[key] = archive[key]
            except ValueError:
                if key in ("points", "labels", "is_train", "class_names", "names"):
                    raise
                arrays[key] = None
        return arrays


def read_cloud_hdf5(file: File, keys: Collection[str], size_before: int) -> list[np.ndarray]:
    """Returns these arrays. They may be compressed, so they count towards the size limit."""
    arrays = read_hdf5(file)
    if lacking := [key for key in keys if key not in arrays]:
        raise DataError(f"{file} has no {lacking[0]!r}. Save the clouds as 'data' and 'label'.")
    with reading(file):
        check_unpacked_size(file, size_before + sum(arrays[key].nbytes for key in keys))
        return [arrays[key][()] for key in keys]


def check_points(file: File, array: np.ndarray) -> np.ndarray:
    if array.ndim != 3 or array.shape[2] != 3 or array.size == 0 or array.dtype.kind not in "fiu":
        raise DataError(
            f"{file} has points of shape {list(array.shape)} and type {array.dtype}. "
            "Save them as numbers, [clouds, points, 3]."
        )
    if not (finite := (np.abs(array).max(axis=(1, 2)).astype(np.float64) <= FLOAT32_MAX)).all():
        raise DataError(
            f"{file}: cloud {finite.argmin()} has NaN or infinity. Correct or remove it."
        )
    return array


def check_column(file: File, key: str, array: np.ndarray, count: int) -> np.ndarray:
    if array.shape not in [(count,), (count, 1)]:
        raise DataError(
            f"{file} has {count} clouds, but '{key}' has shape {list(array.shape)}. "
            "Give it one entry per cloud."
        )
    return array.ravel()
