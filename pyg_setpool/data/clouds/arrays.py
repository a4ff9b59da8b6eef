"""Clouds that are already sampled: `.npz`, ModelNet40's HDF5 files, and ModelNet40-C."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from pyg_setpool.data.class_folders import own_split
from pyg_setpool.data.clouds.dataset import Clouds
from pyg_setpool.data.dataset import Split
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.extras import require
from pyg_setpool.data.io.files import Files, check_unpacked_size
from pyg_setpool.data.io.text import decode

HDF5 = (".h5", ".hdf5")
_Y_UP = 1  # in ModelNet40's HDF5 files, and so in ModelNet40-C
_NPZ = ("points", "labels", "is_train", "class_names", "names")


def read_npz(path: Path) -> Clouds:
    """Needs `points` and `labels`; reads `is_train`, `class_names` and `names` if present."""
    with _reading(path, "an .npz file of plain arrays"), np.load(path, allow_pickle=False) as file:
        check_unpacked_size(path, sum(member.file_size for member in file.zip.infolist()))
        present, arrays = list(file), {key: file[key] for key in _NPZ if key in file}
    if "points" not in arrays or "labels" not in arrays:
        raise DataError(
            f"{path} holds the arrays {', '.join(present)}. "
            "Save it with 'points' [clouds, points, 3] and 'labels' [clouds]."
        )
    points = _points(path, arrays["points"])
    arrays = {"is_train": np.ones(len(points)), "names": np.arange(len(points))} | arrays
    labels, is_train, names = (
        _column(path, key, arrays[key], len(points)) for key in ("labels", "is_train", "names")
    )
    if not np.isin(is_train, [0, 1]).all():
        raise DataError(f"{path}: 'is_train' is not all true or false. Save it as booleans.")
    y, classes = _classes(path, labels, arrays.get("class_names", np.empty(0)).ravel())
    split = own_split(np.where(is_train, "train", "test").tolist())
    return Clouds(
        name=path.stem, points=points, y=y, classes=classes, split=split, names=_texts(names)
    )


def read_hdf5(tree: Files, files: list[PurePosixPath]) -> Clouds:
    """Files with `data` and `label`, whose names give their split, and `shape_names.txt`."""
    h5py = require("h5py", "vision", "Reading HDF5 files")
    if len(folders := sorted({str(file.parent) for file in files})) > 1:
        raise DataError(f"{tree.path} has HDF5 files in {' and '.join(folders)}. Pass one folder.")
    parts, labels, splits, names = [], [], [], []
    size = 0
    for file in files:
        place, content = tree.locate(file), io.BytesIO(tree.read(file))
        with _reading(place, "HDF5 with 'data' and 'label'"), h5py.File(content) as arrays:
            size += arrays["data"].nbytes + arrays["label"].nbytes  # they may be compressed
            check_unpacked_size(tree.path, size)
            data, label = arrays["data"][()], arrays["label"][()]
        parts.append(_points(place, data))
        if data.shape[1] != parts[0].shape[1]:
            raise DataError(
                f"{place} has {data.shape[1]} points a cloud, but {files[0].name} has "
                f"{parts[0].shape[1]}. Keep files of one size in the folder."
            )
        split = re.findall(r"(?<![a-z])(train|val|test)", file.name.lower())
        if not split and len(files) > 1:
            raise DataError(f"{place} has no split. Put train or test in its name, or remove it.")
        labels.append(_column(place, "label", label, len(data)))
        splits += (split[-1:] or ["train"]) * len(data)
        names += [f"{file.stem}_{row}" for row in range(len(data))]

    listed = files[0].with_name("shape_names.txt")
    text = decode(tree.read(listed)) if listed in tree.names else ""
    class_names = [line.strip() for line in text.splitlines() if line.strip()]
    y, classes = _classes(tree.path, np.concatenate(labels), class_names)
    return Clouds(
        name=tree.title,
        points=np.concatenate(parts),
        y=y,
        classes=classes,
        split=own_split(splits),
        names=tuple(names),
        up=_Y_UP,
    )


def read_modelnet_c(path: Path, clean: Clouds) -> Iterator[tuple[str, int, Clouds]]:
    """Each `(corruption, severity, test clouds)` in a folder or zip of ModelNet40-C's files.

    `clean` is the dataset that the model was trained on. The clouds get its classes and are turned
    to its vertical axis. The folder is checked at once, and each file is read when it is reached.
    """
    tree = Files(path, (".npy",))
    found = {
        (match[1], int(match[2])): file
        for file in tree.names
        if (match := re.fullmatch(r"data_(\w+)_([1-5])", file.stem))
    }
    label_files = [file for file in tree.names if file.stem == "label"]
    if not found or len(label_files) != 1:
        raise DataError(
            f"{path} is not ModelNet40-C. Pass a folder or zip with one label.npy and files such "
            "as data_gaussian_1.npy."
        )

    def load(file: PurePosixPath) -> np.ndarray:
        content = io.BytesIO(tree.read(file))
        with _reading(tree.locate(file), "an .npy file of a plain array"):
            return np.lib.format.read_array(content, allow_pickle=False)

    labels, place = load(label_files[0]), tree.locate(label_files[0])
    if not np.array_equal(np.unique(labels), np.arange(len(clean.classes))):
        raise DataError(
            f"{place} has {len(np.unique(labels))} classes, which are not {clean.name}'s, 0 to "
            f"{len(clean.classes) - 1}. Train on the dataset that these files were made from."
        )

    def read(file: PurePosixPath) -> Clouds:
        points = _points(tree.locate(file), load(file))
        y = _column(tree.locate(file), "label", labels, len(points)).astype(np.int64)
        if clean.up != _Y_UP:  # a quarter turn about x
            points = points[..., [0, 2, 1]] * np.array([1, -1, 1], np.float32)
        split = Split(np.arange(0), np.arange(0), np.arange(len(y)))
        return replace(clean, name=file.stem, points=points, y=y, split=split, names=())

    return ((*key, read(file)) for key, file in sorted(found.items()))


@contextmanager
def _reading(place: Path | str, what: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # the libraries report damage through many classes
        cause = str(error)
        if "pickle" in cause:
            cause = "it holds Python objects or is of another format, and is never unpickled"
        raise DataError(f"Cannot read {place} ({cause}). Replace it with {what}.") from error


def _points(place: Path | str, array: np.ndarray) -> np.ndarray:
    if array.ndim != 3 or array.shape[2] != 3 or array.size == 0 or array.dtype.kind not in "fiu":
        raise DataError(
            f"{place} has points of shape {list(array.shape)} and type {array.dtype}. "
            "Save them as numbers, [clouds, points, 3]."
        )
    points = array.astype(np.float32, copy=False)
    if not (finite := np.isfinite(points).all(axis=(1, 2))).all():
        raise DataError(f"{place}: cloud {finite.argmin()} has NaN or infinity. Mend or remove it.")
    return points


def _column(place: Path | str, key: str, array: np.ndarray, count: int) -> np.ndarray:
    if array.shape not in [(count,), (count, 1)]:
        raise DataError(
            f"{place} has {count} clouds, but '{key}' has shape {list(array.shape)}. "
            "Give it one entry a cloud."
        )
    return array.ravel()


def _classes(
    place: Path, labels: np.ndarray, names: Sequence[str] | np.ndarray
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Number the labels that occur from 0. Numeric labels are places in `names`, if any."""
    values, y = np.unique(labels, return_inverse=True)
    if values.dtype.kind in "SU":
        return y, _texts(values)
    if values.dtype.kind not in "fiub" or not (np.isfinite(values) & (values % 1 == 0)).all():
        raise DataError(f"{place} has labels that are not classes. Use whole numbers or text.")
    values = values.astype(np.int64)
    if len(names) == 0:
        return y, _texts(values)
    if len(names) == len(values):  # also when the labels start at 1
        return y, _texts(np.array(names))
    if values[0] < 0 or values[-1] >= len(names):
        raise DataError(
            f"{place} has labels from {values[0]} to {values[-1]}, but {len(names)} class names. "
            "Give one name for each label, from 0."
        )
    return y, _texts(np.array(names)[values])


def _texts(array: np.ndarray) -> tuple[str, ...]:
    return tuple(decode(v) if isinstance(v, bytes) else str(v) for v in array.tolist())
