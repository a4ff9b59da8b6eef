"""List files, whose names give a split and whose lines each name a file, perhaps with its label."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.io.text import decode
from pyg_setpool.data.layout.splits import split_of, variant_of, words

SUFFIXES = (".txt", ".csv", ".tsv")
_OUTPUT = re.compile(r"pred|result|submi|duplicate|error|score|misclass|exclu|(^|_)(log|bad)(_|$)")
_LABEL = re.compile(r'"?([^\t,;"]+?)"?(?:(?:[\s,;]+[-\d.]+){4})?')  # Tiny ImageNet adds a box
_NUMBERED = re.compile(r'"?(.+?)"?[\s,;]+"?(-?\d{1,18})"?')


class Entry(NamedTuple):
    place: str
    path: str
    label: int | str | None
    split: str | None


Lists = dict[PurePosixPath, list[Entry]]


def read_lists(
    tree: Files, files: Sequence[PurePosixPath], source: Source, chosen: PurePosixPath | None
) -> tuple[dict[PurePosixPath, Entry], list[PurePosixPath]]:
    """The entry of each of `files` that is listed, and the lists. `chosen` is one of those."""
    known = {str(file): file for file in files}
    texts = [
        text
        for text in tree.having(*SUFFIXES)
        if str(text) not in known and split_of(text.stem) and not _OUTPUT.search(words(text.stem))
    ]
    if not texts or not files:
        return {}, []
    names = {name for file in files for name in (file.name, file.stem)}
    suffix = "|".join(sorted({re.escape(file.suffix) for file in files}))
    lines = {text: _lines(tree, text) for text in texts}
    lists = {text: own for text in texts if (own := _entries(text, lines[text], suffix, names))}
    if any(own[0].label is not None for own in lists.values()):  # Places' test list has none
        lists = {text: own for text, own in lists.items() if own[0].label is not None}
    if any(
        "/" not in own[0].path or own[0].label is None or not re.search(suffix, own[0].path)
        for own in lists.values()
    ):
        known |= _short_names(files)
    for text in texts:  # beside class folders, a blank test.txt is just a stray
        if not lines[text] and text.suffix == ".txt" and (lists or split_of(text.stem) == "train"):
            raise DataError(f"{tree.locate(text)} is empty. Restore the list, or remove it.")

    found: dict[PurePosixPath, Entry] = {}
    lists = _one_variant(tree, lists, source, chosen)
    for entries in lists.values():
        entries = _without_prefix(entries, known)
        root = _find_root(entries, known)
        for entry in entries:
            if (file := known.get(root + entry.path)) is None:
                raise DataError(
                    f"{entry.place}: there is no file {root}{entry.path} in {tree.path}. "
                    "Add it, or remove the line."
                )
            if file in found:
                raise DataError(
                    f"{entry.place}: {entry.path} is also listed at {found[file].place}. "
                    "List each file once."
                )
            found[file] = entry
    return found, list(lists)


def class_names(tree: Files, entries: list[Entry], labels: list[int]) -> tuple[str, ...]:
    """From a `categories*.txt` that has all the labels, else from folders, else the numbers."""
    for text in tree.having(".txt"):
        if text.name.lower().startswith("categories"):
            matches = (_NUMBERED.fullmatch(line) for _, line in _lines(tree, text))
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


def _lines(tree: Files, file: PurePosixPath) -> list[tuple[str, str]]:
    lines = (
        line.rstrip(" \t,;\xa0\x1a").lstrip(" \t\xa0\ufeff")
        for line in decode(tree.text(file)).splitlines()
    )
    return [
        (f"{tree.locate(file)}, line {n}", line)
        for n, line in enumerate(lines, 1)
        if line and not line.startswith(("# ", "sep="))
    ]


def _entries(
    text: PurePosixPath, lines: list[tuple[str, str]], suffix: str, names: set[str]
) -> list[Entry]:
    """Empty, unless some line starts with one of the files' `names`, or with a path like theirs."""
    split = split_of(text.stem)
    path = re.compile(rf'"?([^,;\t]+?(?:{suffix}))"?(?:[\s,;]+(.+))?', re.IGNORECASE)

    def cut(line: str) -> tuple[str, str | None] | None:
        whole = _path(line.strip('"'))
        if whole.rpartition("/")[2] in names and not re.search(r"([,;\t]|^\d+ ).*/", whole):
            return whole, None
        match = path.fullmatch(line) or re.fullmatch(r'"?([^\s,;"]+)"?[\s,;]+(\S+|\D+)', line)
        known = match and (match.re is path or _path(match[1]).rpartition("/")[2] in names)
        return (_path(match[1]), match[2]) if match and known else None

    parts = [cut(line) for _, line in lines]
    if text.suffix.lower() != ".txt" and lines:  # a table, which may have a heading
        if len(re.split("[,;\t]", lines[0][1])) > 2:
            return []
        lines, parts = (lines, parts) if parts[0] else (lines[1:], parts[1:])
    if not any(part and (part[1] or part[0].rpartition("/")[2] in names) for part in parts):
        return []
    if not any(part and part[1] for part in parts):
        return [Entry(place, _path(line.strip('"')), None, split) for place, line in lines]

    labels = [part and _LABEL.fullmatch(part[1] or "") for part in parts]
    numbered = any(label and re.fullmatch(r"[-+.\d\s]+", label[1]) for label in labels)
    entries = []
    for (place, line), part, label in zip(lines, parts, labels, strict=True):
        if not part or not label or (numbered and not re.fullmatch(r"-?\d{1,18}", label[1])):
            raise DataError(
                f"{place}: expected a path and a {'whole number' if numbered else 'class'}, found "
                f"{quote(line)}. Correct it, or delete the line if it is a heading."
            )
        entries.append(Entry(place, part[0], int(label[1]) if numbered else label[1], split))
    return entries


def _without_prefix(entries: list[Entry], known: dict[str, PurePosixPath]) -> list[Entry]:
    """Paths may start with folders that lie above the dataset."""
    first = entries[0].path.split("/")
    for start in range(len(first) - 1):
        end = "/" + "/".join(first[start:])
        if any(f"/{path}".endswith(end) for path in known):
            prefix = "".join(f"{folder}/" for folder in first[:start])
            return [entry._replace(path=entry.path.removeprefix(prefix)) for entry in entries]
    return entries


def _path(text: str) -> str:
    return "/".join(part for part in re.split(r"[/\\]", text) if part not in ("", "."))


def _short_names(files: Sequence[PurePosixPath]) -> dict[str, PurePosixPath]:
    """Paths without their suffixes, and those names that only one file has."""
    found = defaultdict(set)
    for file in files:
        for name in str(file.with_suffix("")), file.name, file.stem:
            found[name].add(file)
    return {name: own.pop() for name, own in found.items() if len(own) == 1}


def _one_variant(tree: Files, lists: Lists, source: Source, chosen: PurePosixPath | None) -> Lists:
    """One list for each split: the chosen one and its like, and no `trainval` beside its parts."""
    by_split = defaultdict(list)
    for text in lists:
        by_split[split_of(text.stem)].append(text)
    for split, texts in by_split.items():
        if chosen and len(texts) > 1:
            wanted = chosen.parent, variant_of(chosen.stem)
            alike = [text for text in texts if (text.parent, variant_of(text.stem)) == wanted]
            texts[:] = [chosen] if chosen in texts else alike
        texts[:] = [text for text in texts if not _is_joint(text)] or texts
        if len(texts) > 1:
            source.doubt(
                f"{tree.path} has the lists {texts[0]} and {texts[1]} for {split}. They could be "
                "variants of one dataset, or its parts. Pass the path of one list as --dataset.",
            )
    if any(map(_is_joint, by_split["train"])):
        by_split["val"] = []
    return {text: own for text, own in lists.items() if text in by_split[split_of(text.stem)]}


def _is_joint(text: PurePosixPath) -> bool:
    return bool(re.search("train_?val", words(text.stem)))


def _find_root(listed: list[Entry], known: dict[str, PurePosixPath]) -> str:
    """The folder that a list's paths start from. Places keeps it apart from the lists."""
    ends = ["/" + entry.path for entry in (listed[0], listed[-1])]
    roots = {
        path[: len(path) + 1 - len(end)]
        for end in ends
        for path in known
        if f"/{path}".endswith(end)
    }
    scores = {
        root: (sum(root + e.path in known for e in listed), split_of(root) == listed[0].split)
        for root in roots
    }
    best = sorted(root for root in roots if scores[root] == max(scores.values()))
    if len({known.get(root + listed[0].path) for root in best}) > 1:
        raise DataError(
            f"{listed[0].place}: the listed files are both in {best[0] or './'} and in {best[1]}. "
            "Keep one copy, or begin each path with its folder."
        )
    return best[0] if best else ""
