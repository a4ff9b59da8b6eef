"""Classes and splits from the names of the folders that files are in."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from pyg_setpool.data.columns import split_in_name, without_split
from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.io.files import File
from pyg_setpool.data.layouts.listing import Listing
from pyg_setpool.data.manifest import snake_case
from pyg_setpool.data.readers.cells import class_key

Paths = dict[File, tuple[str, ...]]  # each file's folders that are still to be interpreted
Subfolders = dict[str, set[str]]

_NO_LABEL = "(unlabell?ed|no_?labels?|unannotated|unsup|unsupervised)"
_UNLABELLED = re.compile(rf"((train|test)_)?{_NO_LABEL}(_?(set|data|images|imgs|\d+))?")
# Beside splits, these folders hold no labels. Beside classes, they might be one.
_MAYBE_UNLABELLED = re.compile(
    r"unknown|unsorted|masks|annotations|thumbnails|val|validation|test(ing)?(_?(set|data|images|\d+))?"
    rf"|(.*_)?(pred|predict|predictions?|inference|{_NO_LABEL})(_.*)?"
)
_IMAGES_AND_MASKS = re.compile(
    r"(image|img)s? (annotation|gt|label|mask)s?|(annotation|gt)s? (image|img)s?"
)
_SHARD = re.compile(r"(.*_)?(part|batch|shard|chunk|fold|images|patient|case|subject|donor)_?\d+")


class Position(NamedTuple):
    split: str | None
    folders: tuple[str, ...]  # the class, and the folders below it


def read_folders(listing: Listing, files: Iterable[File]) -> dict[File, Position]:
    """Reads `class/file`, `class/split/file` or `split/class/file`, under any wrapping folders.

    Files beside the class or split folders are left out.
    """
    paths = {file: file.path.parts[:-1] for file in files}
    if not listing.source.include:
        paths = {
            file: folders
            for file, folders in paths.items()
            if not any(_UNLABELLED.fullmatch(snake_case(folder)) for folder in folders[-2:])
        }
    paths = _unwrap(paths)
    read = _splits_first if _are_splits(_subfolders(paths.values())) else _classes_first
    positions = read(listing, paths)
    _check_classes(listing, _subfolders(position.folders for position in positions.values()))
    return {file: positions[file] for file in paths if file in positions}


def folder_split(file: File) -> str | None:
    """Returns the split in the name of the file's innermost folder that has one."""
    return next(filter(None, map(split_in_name, reversed(file.path.parts[:-1]))), None)


def _splits_first(listing: Listing, paths: Paths) -> dict[File, Position]:
    tops: dict[str, Paths] = defaultdict(dict)
    for file, folders in paths.items():
        tops[folders[0]][file] = folders[1:]
    for top in tops:
        if not split_in_name(top) and not _may_be_unlabelled(top):
            raise _in_no_split(next(iter(tops[top])))

    positions: dict[File, Position] = {}
    folder_of_split: dict[str | None, str] = {}
    classes: set[str] = set()
    for top in sorted(filter(split_in_name, tops), key=lambda top: split_in_name(top) != "train"):
        split, inside = split_in_name(top), _unwrap(tops[top], classes)
        names = {folders[0]: folders[0] for folders in inside.values()}
        if split == "train" or not classes:
            classes.update(names)
        else:
            names = _match_classes(listing, top, names, classes)
        if names and (other := folder_of_split.setdefault(split, top)) != top:
            listing.ambiguous(
                f"In {listing.path}, {quote(other)} and {quote(top)} are both for {split}. "
                "They could be variants of one dataset, or its parts.",
                ",".join(name for name in tops if name != top),
            )
        for file, (name, *rest) in inside.items():
            if name in names:
                positions[file] = Position(split, (names[name], *rest))
    return positions


def _match_classes(
    listing: Listing, top: str, names: Collection[str], classes: set[str]
) -> dict[str, str]:
    """Returns the training class of each folder of another split, except those without labels."""
    found, location = {}, listing.folder.path / top
    for name in names:
        similar = [other for other in classes if _simplify(other) == _simplify(name)]
        is_only_folder = len(names) == 1 < len(classes)
        if name in classes:
            found[name] = name
        elif len(similar) == 1:
            found[name] = similar[0]
            listing.source.notify(f"{location / name} is read as the class {quote(similar[0])}.")
        elif is_only_folder or _may_be_unlabelled(name) or snake_case(name) in ("images", "all"):
            listing.source.notify(
                f"{location / name} is not a training class, so it has no labels."
            )
        else:
            found[name] = name
    if len(found) > 1 and not classes & set(found.values()):
        raise DataError(
            f"No folder of {location}, {quote_all(found)}, is a class of the training part, "
            f"{quote_all(sorted(classes))}. Name them alike, or leave it out with --include."
        )
    return found


def _classes_first(listing: Listing, paths: Paths) -> dict[File, Position]:
    below = _subfolders(paths.values())
    prefixes = [without_split(top) for top in below if split_in_name(top)]
    if len(prefixes) - len(set(prefixes)) > (len(prefixes) < len(below)):  # cat_train, cat_test
        for file in (file for file, folders in paths.items() if not split_in_name(folders[0])):
            raise _in_no_split(file)
        return {
            file: Position(split_in_name(top), (without_split(top), *rest))
            for file, (top, *rest) in paths.items()
        }
    if len(below) > 1:
        _check_top_folders(listing, below)

    splits = {name: split_in_name(name) for names in below.values() for name in names}
    all_train = all("train" in map(split_in_name, names) for names in below.values())
    if len(set(splits.values()) - {None}) < 2 or not all_train:  # train_station is not a split
        splits = {name: split for name, split in splits.items() if _is_bare_split(name)}
    for name, names in below.items():
        if len(found := [splits[n] for n in names if splits.get(n)]) > len(set(found)):
            listing.ambiguous(
                f"{listing.folder.path / name} has two folders for one split among "
                f"{quote_all(sorted(names))}. They could be variants of one dataset, or its parts.",
                "train,test",
            )
    positions = {}
    for file, (name, *rest) in paths.items():
        split = splits.get(rest[0]) if rest else None
        if split is None and any(splits.values()):
            raise _in_no_split(file)
        positions[file] = Position(split, (name, *(rest[1:] if split else rest)))
    return positions


def _check_top_folders(listing: Listing, below: Subfolders) -> None:
    """Refuses a folder that may not be a class, and two that may be the same class."""
    spellings: dict[str, str] = {}
    for top in below:
        only_nested = len(below[top]) > 1 and sum(map(bool, below.values())) == 1
        is_split = only_nested and split_in_name(top)
        if is_split or _may_be_unlabelled(top):
            listing.ambiguous(
                f"In {listing.path}, {quote(top)} could be a class, or hold files of any class.",
                top if is_split else ",".join([name for name in below if name != top][:10]),
            )
        if len(top) > 1 and (other := spellings.setdefault(class_key(top), top)) != top:
            listing.ambiguous(
                f"In {listing.path}, {quote(other)} and {quote(top)} could be one class or two. "
                "If they are one, put their files in one folder.",
                other,
            )


def _check_classes(listing: Listing, below: Subfolders) -> None:
    """Refuses folders that look more like variants or shards than like classes."""
    if len(below) < 2:
        return
    inner = {top: set(map(_simplify, names)) for top, names in below.items()}
    fullest = max(inner, key=lambda top: len(inner[top]))
    similar = [
        names for names in inner.values() if len(names & inner[fullest]) > max(1, len(names) / 2)
    ]
    if (
        len(similar) > max(1, len(below) / 2)
        or len(inner[fullest] & set(map(_simplify, below))) > 1
    ):
        names = sorted(below[fullest])
        listing.ambiguous(
            f"In {listing.path}, {quote_all(below)} could be the classes, or else "
            f"{quote_all(names)} inside them. For the first, keep one folder of each, as in "
            f"--include '{names[0]}'. For the second, keep one variant: --include '{fullest}'."
        )
    names = sorted(map(snake_case, below))
    if _IMAGES_AND_MASKS.fullmatch(" ".join(names)) or all(map(_SHARD.fullmatch, names)):
        listing.ambiguous(
            f"In {listing.path}, {quote_all(below)} could be classes, or only places for files. "
            "If a table has the labels, pass its path as --dataset."
        )


def _are_splits(below: Subfolders) -> bool:
    """A class may be called train or bullet_train, but train beside test is a split."""
    others = [top for top in below if split_in_name(top) != "train"]
    for top in below.keys() - others:
        classes = {name for name in below[top] if not _is_bare_split(name)}
        if classes and others and all(split_in_name(n) or _may_be_unlabelled(n) for n in others):
            return True
        if any(split_in_name(name) and classes & below[name] for name in others):
            return True
    return sum(map(_is_bare_split, below)) > 1


def _unwrap(paths: Paths, classes: Collection[str] = ()) -> Paths:
    """Drops each folder that holds all the others, unless it is one of `classes`."""
    while True:
        paths = {file: folders for file, folders in paths.items() if folders}
        below = _subfolders(paths.values())
        if len(below) != 1 or not any(below.values()) or below.keys() & set(classes):
            return paths
        paths = {file: folders[1:] for file, folders in paths.items()}


def _subfolders(paths: Iterable[tuple[str, ...]]) -> Subfolders:
    found: Subfolders = defaultdict(set)
    for folders in paths:
        found[folders[0]].update(folders[1:2])
    return dict(found)


def _is_bare_split(name: str) -> bool:
    return split_in_name(name) is not None and not without_split(name)


def _may_be_unlabelled(name: str) -> bool:
    return bool(_MAYBE_UNLABELLED.fullmatch(snake_case(name)))


def _simplify(name: str) -> str:
    return re.sub(r"[\s_-]", "", class_key(name))


def _in_no_split(file: File) -> DataError:
    return DataError(
        f"{file} is in neither a train nor a test folder, though other files are. "
        "Move it into one, or name the folders to read with --include."
    )
