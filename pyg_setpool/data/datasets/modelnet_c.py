"""ModelNet40-C (Sun et al., 2022): corrupted copies of a dataset's test clouds."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from pyg_setpool.data.datasets.clouds import Clouds, rotate_up
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import File, Folder
from pyg_setpool.data.manifest import Split
from pyg_setpool.data.readers.arrays import Y_UP, check_column, check_points, read_npy


def read_modelnet_c(path: Path, clean: Clouds) -> Iterator[tuple[str, int, Clouds]]:
    """Returns each `(corruption, severity, test clouds)` in a folder or zip.

    `clean` is the dataset that the model was trained on. The clouds get its classes and its
    vertical axis. The folder is checked at once, and each file is read when it is reached.
    """
    files = Folder(path).files
    found = {
        (match[1], int(match[2])): file
        for file in files
        if (match := re.fullmatch(r"data_(\w+)_([1-5])\.npy", file.path.name))
    }
    label_files = [file for file in files if file.path.name == "label.npy"]
    if not found or len(label_files) != 1:
        raise DataError(
            f"{path} is not ModelNet40-C. Pass a folder or zip with one label.npy and files such "
            "as data_gaussian_1.npy."
        )
    labels = np.array(read_npy(label_files[0])["features"])
    if not np.array_equal(np.unique(labels), np.arange(len(clean.classes))):
        raise DataError(
            f"{label_files[0]} has {len(np.unique(labels))} classes, which are not {clean.name}'s, "
            f"0 to {len(clean.classes) - 1}. Train on the dataset that these files were made from."
        )

    def read(file: File) -> Clouds:
        points = np.array(check_points(file, read_npy(file)["features"]), np.float32)
        y = check_column(file, "label", labels, len(points)).astype(np.int64)
        split = Split(np.arange(0), np.arange(0), np.arange(len(y)))
        return replace(clean, points=rotate_up(points, Y_UP, clean.up), y=y, split=split)

    return ((*key, read(found[key])) for key in sorted(found))
