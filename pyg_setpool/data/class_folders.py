"""Classes, and a train/test split, from the folders that files lie in."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from pyg_setpool.data.dataset import Split
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import Files

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class Listing(NamedTuple):
    files: tuple[PurePosixPath, ...]
    y: np.ndarray  # [files], places in `classes`
    classes: tuple[str, ...]
    split: Split | None


def list_class_folders(tree: Files, files: Sequence[PurePosixPath], what: str) -> Listing:
    """Read `class/file`, `class/split/file` or `split/class/file`, under any wrapping folders.

    Files that lie beside the class or split folders are strays.
    """
    depth = 0
    while True:
        files = [file for file in files if len(file.parts) > depth + 1]
        tops = {file.parts[depth] for file in files}
        if len(tops) != 1:
            break
        depth += 1
    # A class may be called train, but train beside test is a split.
    splits_first = sum(top.lower() in SPLITS for top in tops) > 1
    if splits_first:
        files = [
            file
            for file in files
            if len(file.parts) > depth + 2 or file.parts[depth].lower() not in SPLITS
        ]
    labels = [file.parts[depth + splits_first] for file in files]
    classes, y = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise DataError(
            f"{tree.path} does not hold two or more class folders of {what}. Lay them out as "
            "CLASS/FILE, or with a split as CLASS/train/FILE and CLASS/test/FILE."
        )

    splits = [SPLITS.get(file.parts[depth + (not splits_first)].lower()) for file in files]
    if None in splits and any(splits):
        raise DataError(
            f"{tree.locate(files[splits.index(None)])} is in neither a train nor a test folder, "
            "though other files are. Move it into one."
        )
    return Listing(tuple(files), y, tuple(map(str, classes)), own_split(splits))


def own_split(splits: Sequence[str | None]) -> Split | None:
    """The test part is `test`, or else `val`. All the rest is for training."""
    is_test = np.array(splits, dtype=object) == ("test" if "test" in splits else "val")
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    return Split(train, test[:0], test) if len(train) and len(test) else None


def label_bytes(y: np.ndarray, split: Split | None) -> bytes:
    """The labels and the split, in the form that the hashes of stored runs were made from."""
    is_train = b"none" if split is None else np.isin(np.arange(len(y)), split.train).tobytes()
    return y.astype(np.int64).tobytes() + is_train
