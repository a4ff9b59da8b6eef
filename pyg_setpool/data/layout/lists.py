"""List files, whose names give a split and whose lines each name a file, perhaps with its label."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.io.splits import split_of, variant_of, words
from pyg_setpool.data.io.text import decode
from pyg_setpool.data.tabular.columns import Columns
from pyg_setpool.data.tabular.find import open_table
from pyg_setpool.data.tabular.labels import LABEL

SUFFIXES = (".txt", ".csv", ".tsv")
_OUTPUT = re.compile(r"pred|result|submi|duplicate|error|score|misclass|exclu|(^|_)(log|bad)(_|$)")
_LABEL = re.compile(r'"?([^\t,;"]+?)"?(?:(?:[\s,;]+[-\d.]+){4})?')  # Tiny ImageNet adds a box
_NUMBERED = re.compile(r'"?(.+?)"?[\s,;]+"?(-?\d{1,18})"?')


class Entry(NamedTuple):
    place: str
    path: str
    label: int | str | None
    split: str | None


class _Line(NamedTuple):
    place: str
    text: str
    path: str
    label: str | None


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
    lines = {text: _lines(tree, text) for text in texts if text.suffix.lower() == ".txt"}
    parts = {
        text: _cut_lines(lines[text], suffix, names)
        if text in lines
        else _cut_table(tree, text, names)
        for text in texts
    }
    lists = {text: _entries(own, split_of(text.stem)) for text, own in parts.items() if own}
    if any(own[0].label is not None for own in lists.values()):  # Places' test list has none
        lists = {text: own for text, own in lists.items() if own[0].label is not None}
    if any(
        "/" not in own[0].path or own[0].label is None or not re.search(suffix, own[0].path)
        for own in lists.values()
    ):
        known |= _short_names(files)
    for text in lines:  # beside class folders, a blank test.txt is just a stray
        if not lines[text] and (lists or split_of(text.stem) == "train"):
            raise DataError(f"{tree.locate(text)} is empty. Restore the list, or remove it.")

    unread = [text for text in texts if split_of(text.stem) == "train"]
    if unread and lists and not any(split_of(text.stem) == "train" for text in lists):
        source.doubt(
            f"{tree.locate(unread[0])} is not a list of the kind that {next(iter(lists))} is. "
            "Give it a line for each training file, in the same form."
        )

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


def _cut_lines(lines: list[tuple[str, str]], suffix: str, names: set[str]) -> list[_Line]:
    """Empty, unless some line starts with one of the files' `names`, or with a path like theirs."""
    path = re.compile(rf'"?([^,;\t]+?(?:{suffix}))"?[\s,;]+(.+)', re.IGNORECASE)

    def cut(place: str, line: str) -> _Line:
        whole = _Line(place, line, _path(line.strip('"')), None)
        if _name(whole.path) in names:
            return whole
        match = path.fullmatch(line) or re.fullmatch(r'"?([^\s,;"]+)"?[\s,;]+(\S+|\D+)', line)
        if not match or not (match.re is path or _name(match[1]) in names):
            return whole
        label = _LABEL.fullmatch(match[2])
        return _Line(place, line, _path(match[1]), label[1] if label else "")

    found = [cut(*line) for line in lines]
    named = any(_name(one.path) in names and not re.match(r"\d+\s", one.path) for one in found)
    return found if named or any(one.label for one in found) else []


def _cut_table(tree: Files, text: PurePosixPath, names: set[str]) -> list[_Line]:
    """Empty, unless a column names files, each once. Of several others, a heading tells labels."""
    try:
        table = Columns(open_table(tree, text))
    except DataError:
        return []
    counts = [len(set(map(_name, cells)) & names) for cells in zip(*table.rows, strict=True)]
    key = counts.index(max(counts))
    heading = [] if _name(table.rows[0][key]) in names else table.pop_heading()
    if not counts[key] or len({row[key] for row in table.rows}) < len(table.rows):
        return []
    others = [column for column in range(len(counts)) if column != key]
    if heading and len(others) > 1:
        others = [column for column in others if LABEL.fullmatch(heading[column])]
    return [
        _Line(
            f"{table.path}, line {n}",
            ",".join(row),
            _path(row[key]),
            row[others[0]] if len(others) == 1 else None,
        )
        for n, row in zip(table.lines, table.rows, strict=True)
    ]


def _entries(lines: list[_Line], split: str | None) -> list[Entry]:
    if not any(line.label for line in lines):
        return [Entry(line.place, line.path, None, split) for line in lines]
    numbered = any(re.fullmatch(r"[-+.\d\s]+", line.label or "") for line in lines)
    entries = []
    for place, text, path, label in lines:
        if not label or (numbered and not re.fullmatch(r"-?\d{1,18}", label)):
            raise DataError(
                f"{place}: expected a path and a {'whole number' if numbered else 'class'}, found "
                f"{quote(text)}. Correct it, or delete the line if it is a heading."
            )
        entries.append(Entry(place, path, int(label) if numbered else label, split))
    return entries


def _name(path: str) -> str:
    return _path(path).rpartition("/")[2]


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
