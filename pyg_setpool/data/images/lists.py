"""List files of `/path label` lines, as Places has (Zhou et al., 2017)."""

import re
from collections import defaultdict
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from pyg_setpool.data.class_folders import SPLITS, Listing, own_split
from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.images.decode import SUFFIXES
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.io.text import decode

_IMAGE = rf"(?:{'|'.join(map(re.escape, SUFFIXES))})"
_LABELLED = re.compile(rf"{_IMAGE}\"?[\s,;]+\S", re.IGNORECASE)
_LINE = re.compile(r'"?(.+?)"?[\s,;]+"?(-?\d{1,18})"?')


class _Entry(NamedTuple):
    place: str
    path: str
    label: int


def read_lists(tree: Files, images: list[PurePosixPath]) -> Listing | None:
    """The images in the labelled lists with train, val or test in their names, if there are any."""
    texts = tree.having(".txt")
    known = {str(image): image for image in images}
    entries: dict[PurePosixPath, _Entry] = {}
    splits: list[str | None] = []
    blank = []
    for text in texts:
        if (split := _split_of(text.stem)) is None:
            continue
        lines = _lines(tree, text)
        if not lines:
            blank.append(text)
        if not any(_LABELLED.search(line) for _, line in lines):  # Places' test list has no labels
            continue
        listed = [_parse(place, line) for place, line in lines]
        root = _find_root(listed, known, split)
        for entry in listed:
            if (file := known.get(root + entry.path)) is None:
                raise DataError(
                    f"{entry.place}: there is no image {root}{entry.path} in {tree.path}. "
                    "Add it, or remove the line."
                )
            if file in entries:
                raise DataError(
                    f"{entry.place}: {entry.path} is also listed at {entries[file].place}. "
                    "List each image once."
                )
            entries[file] = entry
        splits += [split] * len(listed)
    for text in blank:  # beside class folders, a blank test.txt is just a stray
        if entries or _split_of(text.stem) == "train":
            raise DataError(f"{tree.locate(text)} is empty. Restore the list, or remove it.")
    if not entries:
        return None

    labels, y = np.unique([entry.label for entry in entries.values()], return_inverse=True)
    classes = _class_names(tree, texts, list(entries.values()), labels.tolist())
    return Listing(tuple(entries), y, classes, own_split(splits))


def _split_of(name: str) -> str | None:
    found = {SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLITS}
    return found.pop() if len(found) == 1 else None


def _lines(tree: Files, file: PurePosixPath) -> list[tuple[str, str]]:
    lines = (line.strip(" \t,;\xa0\ufeff\x1a") for line in decode(tree.read(file)).splitlines())
    return [
        (f"{tree.locate(file)}, line {n}", line)
        for n, line in enumerate(lines, 1)
        if line and not line.startswith(("# ", "sep="))
    ]


def _parse(place: str, line: str) -> _Entry:
    if (match := _LINE.fullmatch(line)) is None:
        raise DataError(
            f"{place}: expected a path and a whole number, found {quote(line)}. "
            "Correct it, or delete the line if it is a heading."
        )
    parts = (part for part in re.split(r"[/\\]", match[1]) if part not in ("", "."))
    return _Entry(place, "/".join(parts), int(match[2]))


def _find_root(listed: list[_Entry], known: dict[str, PurePosixPath], split: str) -> str:
    """The folder that a list's paths start from. Places keeps it apart from the lists."""
    ends = ["/" + entry.path for entry in (listed[0], listed[-1])]
    roots = {
        path[: len(path) + 1 - len(end)]
        for end in ends
        for path in known
        if f"/{path}".endswith(end)
    }
    scores = {
        root: (sum(root + entry.path in known for entry in listed), _split_of(root) == split)
        for root in roots
    }
    best = sorted(root for root in roots if scores[root] == max(scores.values()))
    if len(best) > 1:
        raise DataError(
            f"{listed[0].place}: the listed images are both in {best[0] or './'} and in {best[1]}. "
            "Keep one copy, or begin each path with its folder."
        )
    return best[0] if best else ""


def _class_names(
    tree: Files, texts: list[PurePosixPath], entries: list[_Entry], labels: list[int]
) -> tuple[str, ...]:
    """From a `categories*.txt` that has all the labels, else from folders, else the numbers."""
    for text in texts:
        if text.name.lower().startswith("categories"):
            matches = (_LINE.fullmatch(line) for _, line in _lines(tree, text))
            names = {int(match[2]): match[1] for match in matches if match}
            if names.keys() == set(labels):
                return tuple(_class_name(names[label]) for label in labels)
    folders = defaultdict(set)
    for entry in entries:
        if folder := _class_name(entry.path.rpartition("/")[0]):
            folders[entry.label].add(folder)
    found = tuple(min(folders[label]) for label in labels if len(folders[label]) == 1)
    return found if len(set(found)) == len(labels) else tuple(map(str, labels))


def _class_name(folder: str) -> str:
    """Without a split's folder, or the initial that Places files its classes under."""
    return re.sub(r"^/?((train|val|test)/)?(\w/)?", "", folder)
