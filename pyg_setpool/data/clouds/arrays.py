"""Clouds that are already sampled: `.npz` files and ModelNet40-C."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from pyg_setpool.data.clouds.dataset import Clouds
from pyg_setpool.data.dataset import Source, Split
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import Files, check_unpacked_size
from pyg_setpool.data.io.splits import own_split, variant_of
from pyg_setpool.data.io.text import decode

Y_UP = 1  # in ModelNet40's HDF5 files, and so in ModelNet40-C
_NPZ = ("points", "labels", "is_train", "class_names", "names")


def read_npz(path: Path, source: Source) -> Clouds:
    """Needs `points` and `labels`; reads `is_train`, `class_names` and `names` if present."""
    with reading(path, "an .npz file of plain arrays"), np.load(path, allow_pickle=False) as file:
        check_unpacked_size(path, sum(member.file_size for member in file.zip.infolist()))
        present, arrays = list(file), {key: file[key] for key in _NPZ if key in file}
    if source.like and "points" in arrays:
        arrays["labels"] = np.zeros(arrays["points"].shape[:1])
    if "points" not in arrays or "labels" not in arrays:
        raise DataError(
            f"{path} holds the arrays {', '.join(present)}. "
            "Save it with 'points' [clouds, points, 3] and 'labels' [clouds]."
        )
    points = checked_points(path, arrays["points"])
    arrays = {"is_train": np.ones(len(points)), "names": np.arange(len(points))} | arrays
    labels, is_train, names = (
        column(path, key, arrays[key], len(points)) for key in ("labels", "is_train", "names")
    )
    if not np.isin(is_train, [0, 1]).all():
        raise DataError(f"{path}: 'is_train' is not all true or false. Save it as booleans.")
    used = ", ".join(key for key in present if key in _NPZ)
    others = [key for key in present if key not in _NPZ]
    others += [file.name for file in sorted(path.parent.glob("*.npz")) if _is_twin(file, path)]
    left = f" Left out {', '.join(others)}." if others else ""
    source.notify(f"{path.stem}: read the arrays {used} of {path.name}.{left}")
    if source.like:
        return Clouds(
            name=path.stem, points=points, names=_texts(names), **source.no_labels(len(points))
        )
    y, classes = number_classes(path, labels, arrays.get("class_names", np.empty(0)).ravel())
    split = own_split(np.where(is_train, "train", "test").tolist())
    return Clouds(
        name=path.stem, points=points, y=y, classes=classes, split=split, names=_texts(names)
    )


def _is_twin(file: Path, path: Path) -> bool:
    return file.name != path.name and variant_of(file.stem) == variant_of(path.stem)


def turned(points: np.ndarray, up: int, wanted: int) -> np.ndarray:
    """With the vertical moved between y and z, by a quarter turn about x."""
    signs = np.array([1, -1, 1] if up == Y_UP else [1, 1, -1], np.float32)
    return points if up == wanted else points[..., [0, 2, 1]] * signs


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
        with reading(tree.locate(file), "an .npy file of a plain array"):
            return np.lib.format.read_array(content, allow_pickle=False)

    labels, place = load(label_files[0]), tree.locate(label_files[0])
    if not np.array_equal(np.unique(labels), np.arange(len(clean.classes))):
        raise DataError(
            f"{place} has {len(np.unique(labels))} classes, which are not {clean.name}'s, 0 to "
            f"{len(clean.classes) - 1}. Train on the dataset that these files were made from."
        )

    def read(file: PurePosixPath) -> Clouds:
        points = checked_points(tree.locate(file), load(file))
        y = column(tree.locate(file), "label", labels, len(points)).astype(np.int64)
        points = turned(points, Y_UP, clean.up)
        split = Split(np.arange(0), np.arange(0), np.arange(len(y)))
        return replace(clean, name=file.stem, points=points, y=y, split=split, names=())

    return ((*key, read(file)) for key, file in sorted(found.items()))


@contextmanager
def reading(place: Path | str, what: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # the libraries report damage through many classes
        cause = str(error)
        if "pickle" in cause:
            cause = "it holds Python objects or is of another format, and is never unpickled"
        raise DataError(f"Cannot read {place} ({cause}). Replace it with {what}.") from error


def checked_points(place: Path | str, array: np.ndarray) -> np.ndarray:
    if array.ndim != 3 or array.shape[2] != 3 or array.size == 0 or array.dtype.kind not in "fiu":
        raise DataError(
            f"{place} has points of shape {list(array.shape)} and type {array.dtype}. "
            "Save them as numbers, [clouds, points, 3]."
        )
    points = array.astype(np.float32, copy=False)
    if not (finite := np.isfinite(points).all(axis=(1, 2))).all():
        raise DataError(f"{place}: cloud {finite.argmin()} has NaN or infinity. Mend or remove it.")
    return points


def column(place: Path | str, key: str, array: np.ndarray, count: int) -> np.ndarray:
    if array.shape not in [(count,), (count, 1)]:
        raise DataError(
            f"{place} has {count} clouds, but '{key}' has shape {list(array.shape)}. "
            "Give it one entry per cloud."
        )
    return array.ravel()


def number_classes(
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
