"""Classes, and a split, from the folders that files lie in."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.io.splits import split_of, variant_of, words

Paths = dict[PurePosixPath, tuple[str, ...]]  # each file's folders that are still to be explained

_NO_LABEL = "(unlabell?ed|no_?labels?|unannotated|unsup|unsupervised)"
_UNLABELLED = re.compile(rf"((train|test)_)?{_NO_LABEL}(_?(set|data|images|imgs|\d+))?")
# Beside splits these hold no labels. Beside classes they might be one.
_DOUBTFUL = re.compile(
    r"unknown|unsorted|masks|annotations|thumbnails|val|validation|test(ing)?(_?(set|data|images|\d+))?"
    rf"|(.*_)?(pred|predict|predictions?|inference|{_NO_LABEL})(_.*)?"
)
_PAIR = re.compile(r"(image|img)s? (annotation|gt|label|mask)s?|(annotation|gt)s? (image|img)s?")
_PART = re.compile(r"(.*_)?(part|batch|shard|chunk|fold|images)_?\d+")


class Place(NamedTuple):
    split: str | None
    folders: tuple[str, ...]  # the class, and those below it


def read_folders(
    tree: Files, files: Iterable[PurePosixPath], source: Source
) -> dict[PurePosixPath, Place]:
    """Read `class/file`, `class/split/file` or `split/class/file`, under any wrapping folders.

    Files that lie beside the class or split folders are left out.
    """
    paths = {file: file.parts[:-1] for file in files}
    if not source.include:
        paths = {
            file: folders
            for file, folders in paths.items()
            if not any(_UNLABELLED.fullmatch(words(folder)) for folder in folders[-2:])
        }
    paths = _unwrap(paths)
    below = _subfolders(paths.values())
    read = _splits_first if _are_splits(below) else _classes_first
    places = read(tree, paths, source)

    _check_classes(tree, _subfolders(place.folders for place in places.values()), source)
    return {file: places[file] for file in paths if file in places}


def _check_classes(tree: Files, below: dict[str, set[str]], source: Source) -> None:
    """Doubt folders that look more like variants, or parts, than like classes."""
    if len(below) < 2:
        return
    plain = {top: set(map(_plain, names)) for top, names in below.items()}
    fullest, tops = max(plain, key=lambda top: len(plain[top])), set(map(_plain, below))
    alike = [top for top, own in plain.items() if len(own & plain[fullest]) > max(1, len(own) / 2)]
    if len(alike) > max(1, len(below) / 2) or len(plain[fullest] & tops) > 1:
        inner = sorted(below[fullest])
        source.doubt(
            f"In {tree.path}, {quote_all(below)} could be the classes, or else {quote_all(inner)} "
            f"inside them. For the first, keep one folder of each, as in --include '{inner[0]}'. "
            f"For the second, keep one variant, as in --include '{fullest}'."
        )
    names = sorted(map(words, below))
    if _PAIR.fullmatch(" ".join(names)) or all(map(_PART.fullmatch, names)):
        source.doubt(
            f"In {tree.path}, {quote_all(below)} could be classes, or only places for files. "
            "Classes come from folders, or from lists such as train.csv."
        )


def _subfolders(paths: Iterable[tuple[str, ...]]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = defaultdict(set)
    for folders in paths:
        found[folders[0]].update(folders[1:2])
    return dict(found)


def _unwrap(paths: Paths, classes: Collection[str] = ()) -> Paths:
    """Drop each folder that holds all the others, unless it is one of `classes`."""
    while True:
        paths = {file: folders for file, folders in paths.items() if folders}
        below = _subfolders(paths.values())
        if len(below) != 1 or not any(below.values()) or below.keys() & set(classes):
            return paths
        paths = {file: folders[1:] for file, folders in paths.items()}


def _is_bare_split(name: str) -> bool:
    return split_of(name) is not None and not variant_of(name)


def _holds_no_class(name: str) -> bool:
    return bool(_DOUBTFUL.fullmatch(words(name)))


def _are_splits(below: dict[str, set[str]]) -> bool:
    """A class may be called train or bullet_train, but train beside test is a split."""
    others = [top for top in below if split_of(top) != "train"]
    for top in below.keys() - others:
        classes = {name for name in below[top] if not _is_bare_split(name)}
        if classes and others and all(split_of(name) or _holds_no_class(name) for name in others):
            return True
        if any(split_of(name) and classes & below[name] for name in others):
            return True
    return sum(map(_is_bare_split, below)) > 1


def _splits_first(tree: Files, paths: Paths, source: Source) -> dict[PurePosixPath, Place]:
    tops: dict[str, Paths] = defaultdict(dict)
    for file, folders in paths.items():
        tops[folders[0]][file] = folders[1:]
    for top in tops:
        if not split_of(top) and not _holds_no_class(top):
            raise _in_no_split(tree, next(iter(tops[top])))

    places: dict[PurePosixPath, Place] = {}
    taken: dict[str, str] = {}
    classes: set[str] = set()
    for top in sorted(filter(split_of, tops), key=lambda top: split_of(top) != "train"):
        split, own = split_of(top), _unwrap(tops[top], classes)
        names = {folders[0]: folders[0] for folders in own.values()}
        if split == "train" or not classes:
            classes.update(names)
        else:
            names = _match(f"{tree.path}/{top}", names, classes, source)
        if split and names and taken.setdefault(split, top) != top:
            source.doubt(
                f"In {tree.path}, {quote(taken[split])} and {quote(top)} are both for {split}. "
                "They could be variants of one dataset, or its parts.",
                ",".join(name for name in tops if name != top),
            )
        for file, (name, *rest) in own.items():
            if name in names:
                places[file] = Place(split, (names[name], *rest))
    return places


def _match(place: str, names: Collection[str], classes: set[str], source: Source) -> dict[str, str]:
    """The training class of each folder of another split. Those without labels have none."""
    found = {}
    for name in names:
        alike = [other for other in classes if _plain(other) == _plain(name)]
        if name in classes:
            found[name] = name
        elif len(alike) == 1:
            found[name] = alike[0]
            source.notify(f"{place}/{name} is taken for the class {quote(alike[0])}.")
        elif (
            len(names) == 1 < len(classes)
            or _holds_no_class(name)
            or words(name) in ("images", "all")
        ):
            source.notify(f"{place}/{name} is no class of the training part, so it has no labels.")
        else:
            found[name] = name
    if len(found) > 1 and not classes & set(found.values()):
        raise DataError(
            f"No folder of {place}, {quote_all(found)}, is a class of the training part, "
            f"{quote_all(sorted(classes))}. Name them alike, or leave it out with --include."
        )
    return found


def _classes_first(tree: Files, paths: Paths, source: Source) -> dict[PurePosixPath, Place]:
    below = _subfolders(paths.values())
    named = [variant_of(top) for top in below if split_of(top)]
    if len(named) - len(set(named)) > (len(named) < len(below)):  # cat_train, cat_test
        for file in (file for file, folders in paths.items() if not split_of(folders[0])):
            raise _in_no_split(tree, file)
        return {f: Place(split_of(p[0]), (variant_of(p[0]), *p[1:])) for f, p in paths.items()}
    spellings: dict[str, str] = {}
    for top in below if len(below) > 1 else ():
        alone = split_of(top) and len(below[top]) > 1 and sum(map(bool, below.values())) == 1
        if _holds_no_class(top) or alone:
            source.doubt(
                f"In {tree.path}, {quote(top)} could be a class, or hold files of any class.",
                top if alone else ",".join([name for name in below if name != top][:10]),
            )
        if len(top) > 1 and (other := spellings.setdefault(top.casefold(), top)) != top:
            source.doubt(
                f"In {tree.path}, {quote(other)} and {quote(top)} could be one class or two. "
                "If they are one, put their files in one folder.",
                other,
            )

    inner = {name: split_of(name) for names in below.values() for name in names}
    if len(set(inner.values()) - {None}) < 2 or not all(
        "train" in map(split_of, names) for names in below.values()
    ):  # then only the bare word counts, and train_station is none
        inner = {name: split for name, split in inner.items() if _is_bare_split(name)}
    places = {}
    for file, (name, *rest) in paths.items():
        split = inner.get(rest[0]) if rest else None
        if split is None and any(inner.values()):
            raise _in_no_split(tree, file)
        places[file] = Place(split, (name, *rest[bool(split) :]))
    for name, names in below.items():
        if len(splits := [inner[n] for n in names if inner.get(n)]) > len(set(splits)):
            source.doubt(
                f"{tree.path}/{name} has two folders for one split among "
                f"{quote_all(sorted(names))}. They could be variants of one dataset, or its parts.",
                "train,test",
            )
    return places


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def _in_no_split(tree: Files, file: PurePosixPath) -> DataError:
    return DataError(
        f"{tree.locate(file)} is in neither a train nor a test folder, though other files are. "
        "Move it into one, or name the folders to read with --include."
    )
