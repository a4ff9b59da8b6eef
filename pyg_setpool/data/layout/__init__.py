"""Which files of a folder are the examples, and what their classes and their split are."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from pyg_setpool.data.dataset import Source, Split
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.io.splits import own_split, split_of
from pyg_setpool.data.io.text import normalize
from pyg_setpool.data.layout import lists
from pyg_setpool.data.layout.folders import read_folders

Names = Sequence[PurePosixPath]
Labels = dict[PurePosixPath, tuple[int | str, str | None]]  # each file's label and split


class Listing(NamedTuple):
    tree: Files
    files: tuple[PurePosixPath, ...]
    y: np.ndarray  # [files], places in `classes`
    classes: tuple[str, ...]
    split: Split | None


def open_tree(path: Path, suffixes: tuple[str, ...]) -> Files:
    """A list file stands for its folder, or for the one above if that holds only lists."""
    wanted = (*suffixes, *lists.SUFFIXES)
    if not (path.is_file() and path.suffix.lower() in lists.SUFFIXES):
        return Files(path, wanted)
    tree = Files(path.parent, wanted)
    alone = all(len(f.parts) == 1 and f.suffix.lower() in lists.SUFFIXES for f in tree.names)
    return Files(path.absolute().parent.parent, wanted) if alone and _is_list(path) else tree


def list_examples(
    source: Source, suffixes: tuple[str, ...], what: str, select: Callable[[Files], Names]
) -> Listing:
    """Of the files that `select` gives, by their lists or else by their class folders."""
    path = source.locate() or Path(source.dataset)
    if path.is_file() and path.suffix.lower() in suffixes and not _is_list(path):
        if not source.like:
            raise DataError(f"{path} is one of the {what}. Pass the folder of their classes.")
        tree = Files(path.parent, suffixes, depth=1)
        return _unlabelled(tree, [PurePosixPath(normalize(path.name))], source, what)
    tree = open_tree(path, suffixes)
    inner = normalize(path.absolute().relative_to(tree.path.absolute()).as_posix())
    files, chosen = select(tree), PurePosixPath(inner) if path != tree.path else None
    if source.like and not chosen:
        return _unlabelled(tree, list(filter(source.includes, files)), source, what)
    listed, used = lists.read_lists(tree, files, source, chosen)
    if source.like:
        own = [file for file, entry in listed.items() if entry.split == split_of(path.stem)]
        return _unlabelled(tree, own, source, what)

    labels = _labels(tree, list(filter(source.includes, files)), listed, source)
    if len({type(label) for label, _ in labels.values()}) > 1:
        raise DataError(
            f"{tree.locate(used[0])} gives classes by number, and other files have them by name. "
            "Give every split a list of one kind, or read one folder with --include."
        )
    values, y = np.unique([label for label, _ in labels.values()], return_inverse=True)
    if len(values) < 2:
        raise DataError(
            f"{tree.path} does not hold two or more class folders of {what}. Lay them out as "
            "CLASS/FILE, or with a split as CLASS/train/FILE and CLASS/test/FILE."
            + tree.unread_formats()
        )
    classes = tuple(map(str, values))
    if values.dtype.kind == "i":
        classes = lists.class_names(tree, list(listed.values()), values.tolist())
    splits = [split for _, split in labels.values()]
    source.notify(tree.account(labels, used))
    if split := own_split(splits):
        counts = ", ".join(f"{count} in {name}" for name, count in Counter(splits).items())
        joined = " val joins train." * ("val" in splits and "test" in splits)
        source.notify(
            f"{tree.title}: split by its {'lists' if used else 'folders'}, {counts}.{joined}"
        )
    return Listing(tree, tuple(labels), y, classes, split)


def _is_list(path: Path) -> bool:
    return path.suffix.lower() in lists.SUFFIXES and split_of(path.stem) is not None


def _unlabelled(tree: Files, files: Names, source: Source, what: str) -> Listing:
    if not files:
        raise DataError(f"{tree.path} holds no {what}. Check the path.{tree.unread_formats()}")
    source.notify(tree.account(files))
    fields = source.no_labels(len(files))
    return Listing(tree, tuple(files), fields["y"], fields["classes"], None)


def _labels(
    tree: Files, files: Names, listed: dict[PurePosixPath, lists.Entry], source: Source
) -> Labels:
    """A split that has no list keeps the files of its folder. Training keeps any others too."""
    labels: Labels = {
        file: (entry.label, entry.split)
        for file, entry in listed.items()
        if entry.label is not None and source.includes(file)
    }
    splits = {entry.split for entry in listed.values()}
    numbered = any(isinstance(label, int) for label, _ in labels.values())

    def folder_split(file: PurePosixPath) -> str | None:
        return next(filter(None, map(split_of, reversed(file.parts[:-1]))), None)

    def is_kept(file: PurePosixPath) -> bool:
        own = not numbered and folder_split(file) not in (None, *splits)
        return file in listed or "train" not in splits or own

    places = read_folders(tree, [f for f in files if f not in labels and is_kept(f)], source)
    if not labels or len({place.folders[0] for place in places.values()}) > 1:
        for file, (split, folders) in places.items():
            if listed:
                split = listed[file].split if file in listed else folder_split(file) or "train"
            labels[file] = folders[0], split
    classes = {label for label, _ in labels.values()}
    for file, entry in listed.items():
        if entry.label and file.parent.name in classes and file.parent.name != entry.label:
            source.doubt(
                f"{entry.place} gives the class {entry.label!r} to a file in the folder "
                f"{file.parent.name!r}. If it is no list of labels, move it out of the dataset."
            )
    return labels
