"""Files of named arrays: the features of one bag, as CLAM writes them (Lu et al., 2021), or clouds.

Arrays are mapped from the file where that is possible, and no code is ever unpickled.
"""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyg_setpool.data.errors import DataError, reading
from pyg_setpool.data.io.extras import require
from pyg_setpool.data.io.files import File, check_unpacked_size
from pyg_setpool.data.readers.cells import FLOAT32_MAX

FEATURE_KEYS = ("features", "feats")
Y_UP = 1  # the vertical axis in ModelNet40's HDF5 files, and so in ModelNet40-C


def read_hdf5(file: File) -> Mapping[str, Any]:
    h5py = require("h5py", "vision", "Reading HDF5 files")
    with reading(file):
        return dict(h5py.File(file.open(), "r"))  # which closes with the last of its arrays


def read_npy(file: File) -> Mapping[str, Any]:
    stream = file.open()
    with reading(file):
        return {"features": np.load(stream, mmap_mode="r" if isinstance(stream, Path) else None)}


def read_pt(file: File) -> Mapping[str, Any]:
    stream = file.open()
    with reading(file):
        # torch's old format is no zip, and cannot be mapped.
        mapped = isinstance(stream, Path) and zipfile.is_zipfile(stream)
        saved = torch.load(stream, map_location="cpu", weights_only=True, mmap=mapped)
    return saved if isinstance(saved, dict) else {"features": saved}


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
