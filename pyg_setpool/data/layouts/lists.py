"""List files such as train.txt, with a file and perhaps its label on each line."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pyg_setpool.data.columns import LABELS, role, split_in_name, without_split
from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.io.files import File
from pyg_setpool.data.layouts.listing import Listing, is_output
from pyg_setpool.data.manifest import snake_case
from pyg_setpool.data.readers.table import Table

SUFFIXES = (".txt", ".csv", ".tsv")

_LABEL_AND_BOX = re.compile(r'"?([^\t,;"]+?)"?(?:(?:[\s,;]+[-\d.]+){4})?')  # as in Tiny ImageNet
_NAME_AND_LABEL = re.compile(r'"?([^\s,;"]+)"?[\s,;]+(\S+|\D+)')


class Entry(NamedTuple):
    location: str
    path: str
    label: int | str | None
    split: str | None


Lists = dict[File, list[Entry]]
Rows = list[tuple[int, str, str | None]]  # each line's number, path and label


def is_list(file: File) -> bool:
    return file.suffix in SUFFIXES and bool(split_in_name(file.stem)) and not is_output(file.stem)


def read_lists(listing: Listing, files: Sequence[File]) -> tuple[dict[File, Entry], list[File]]:
    """Returns the entry of each file that is listed, and the lists."""
    known = {str(file.path): file for file in files}
    candidates = [f for f in listing.folder.files if is_list(f) and str(f.path) not in known]
    lists = {file: entries for file in candidates if (entries := read_list(file, files))}
    if any(
        entries[0].label is not None for entries in lists.values()
    ):  # Places' test list has none
        lists = {file: entries for file, entries in lists.items() if entries[0].label is not None}
    _check_unread(listing, candidates, lists)
    firsts = [entries[0] for entries in lists.values()]
    suffixes = tuple({file.path.suffix for file in files})
    if any(e.label is None or "/" not in e.path or not e.path.endswith(suffixes) for e in firsts):
        known |= _short_names(files)  # which the long lists of Places do without

    found: dict[File, Entry] = {}
    lists = _choose_variant(listing, lists)
    for entries in lists.values():
        entries = _strip_prefix(entries, known)
        root = _find_root(entries, known)
        for entry in entries:
            if (file := known.get(root + entry.path)) is None:
                cause = f"there is no file {root}{entry.path} in {listing.folder.path}"
                raise DataError(f"{entry.location}: {cause}. Add it, or remove the line.")
            if file in found:
                cause = f"{entry.path} is also listed at {found[file].location}"
                raise DataError(f"{entry.location}: {cause}. List each file once.")
            found[file] = entry
    return found, list(lists)


def read_list(file: File, examples: Sequence[File]) -> list[Entry]:
    """Returns [] if the file is not a list of some of these examples."""
    names = {name for one in examples for name in (one.path.name, one.path.stem)}
    suffixes = {one.path.suffix for one in examples}
    rows = _text_rows(file, names, suffixes) if file.suffix == ".txt" else _table_rows(file, names)
    labelled = any(label for _, _, label in rows)
    numbered = any(re.fullmatch(r"[-+.\d\s]+", label or "") for _, _, label in rows)
    entries = []
    for line, path, label in rows:
        location = f"{file}, line {line}"
        if labelled and not (label and (not numbered or re.fullmatch(r"-?\d{1,18}", label))):
            raise DataError(
                f"{location}: expected a path and a {'whole number' if numbered else 'class'}, "
                f"found {quote(f'{path} {label or str()}'.strip())}. Correct it, or delete the "
                "line if it is a header."
            )
        value = int(label) if label and numbered else label or None
        entries.append(Entry(location, path, value, split_in_name(file.stem)))
    return entries


def read_lines(file: File) -> dict[int, str]:
    """Returns the lines by number, without empty ones and comments."""
    lines = (
        line.rstrip(" \t,;\xa0\x1a").lstrip(" \t\xa0\ufeff") for line in file.text().split("\n")
    )
    return {
        n: line for n, line in enumerate(lines, 1) if line and not line.startswith(("# ", "sep="))
    }


def _check_unread(listing: Listing, candidates: list[File], lists: Lists) -> None:
    """Beside class folders, an empty test.txt is just a stray file."""
    training = [file for file in candidates if split_in_name(file.stem) == "train"]
    for file in candidates:
        if file.suffix == ".txt" and (lists or file in training) and not read_lines(file):
            raise DataError(f"{file} is empty. Restore the list, or remove it.")
    if training and lists and not lists.keys() & set(training):
        listing.ambiguous(
            f"{training[0]} is not a list of the kind that {next(iter(lists)).path} is. "
            "Give it a line for each training file, in the same form."
        )


def _choose_variant(listing: Listing, lists: Lists) -> Lists:
    """Keeps one list per split: that of the chosen variant, and no trainval beside its parts."""

    def variant(file: File) -> object:
        return file.path.parent, without_split(file.stem)

    def is_trainval(file: File) -> bool:
        return bool(re.search("train_?val", snake_case(file.stem)))

    by_split, chosen = defaultdict(list), listing.chosen
    for file in lists:
        by_split[split_in_name(file.stem)].append(file)
    for split, files in by_split.items():
        if chosen and len(files) > 1:
            files[:] = (
                [chosen] if chosen in files else [f for f in files if variant(f) == variant(chosen)]
            )
        files[:] = [file for file in files if not is_trainval(file)] or files
        if len(files) > 1:
            listing.ambiguous(
                f"{listing.path} has the lists {files[0].path} and {files[1].path} for {split}. "
                "They could be variants of one dataset, or its parts. Pass the path of one list."
            )
    if any(map(is_trainval, by_split["train"])):
        by_split["val"] = []
    return {file: lists[file] for file in lists if file in by_split[split_in_name(file.stem)]}


def _short_names(files: Sequence[File]) -> dict[str, File]:
    """Returns the paths without suffixes, names and stems that only one file has."""
    found = defaultdict(set)
    for file in files:
        for name in (str(file.path.with_suffix("")), file.path.name, file.path.stem):
            found[name].add(file)
    return {name: matches.pop() for name, matches in found.items() if len(matches) == 1}


def _strip_prefix(entries: list[Entry], known: dict[str, File]) -> list[Entry]:
    """Paths may start with folders that are above the dataset."""
    first = entries[0].path.split("/")
    for start in range(len(first) - 1):
        if any(f"/{path}".endswith("/" + "/".join(first[start:])) for path in known):
            prefix = "".join(f"{folder}/" for folder in first[:start])
            return [entry._replace(path=entry.path.removeprefix(prefix)) for entry in entries]
    return entries


def _find_root(entries: list[Entry], known: dict[str, File]) -> str:
    """Returns the folder that a list's paths start from. Places keeps it apart from the lists."""
    ends = ["/" + entry.path for entry in (entries[0], entries[-1])]
    roots = {p[: len(p) + 1 - len(end)] for end in ends for p in known if f"/{p}".endswith(end)}
    fits = {
        root: (
            sum(root + e.path in known for e in entries),
            split_in_name(root) == entries[0].split,
        )
        for root in roots
    }
    best = sorted(root for root in roots if fits[root] == max(fits.values()))
    if len({known.get(root + entries[0].path) for root in best}) > 1:
        raise DataError(
            f"{entries[0].location}: the listed files are both in {best[0] or './'} and in "
            f"{best[1]}. Keep one copy, or begin each path with its folder."
        )
    return best[0] if best else ""


def _text_rows(file: File, names: set[str], suffixes: set[str]) -> Rows:
    """Paths and labels may both contain spaces, so these lines are not a table."""
    endings = "|".join(map(re.escape, sorted(suffixes)))
    path_and_label = re.compile(rf'"?([^,;\t]+?(?:{endings}))"?[\s,;]+(.+)', re.IGNORECASE)

    def split(line: str) -> tuple[str, str | None]:
        whole = _clean(line.strip('"'))
        match = path_and_label.fullmatch(line) or _NAME_AND_LABEL.fullmatch(line)
        if _name(whole) in names or not match:
            return whole, None
        if match.re is _NAME_AND_LABEL and _name(match[1]) not in names:
            return whole, None
        label = _LABEL_AND_BOX.fullmatch(match[2])
        return _clean(match[1]), label[1] if label else ""

    rows = [(n, *split(line)) for n, line in read_lines(file).items()]
    named = any(_name(path) in names and not re.match(r"\d+\s", path) for _, path, _ in rows)
    return rows if named or any(label for _, _, label in rows) else []


def _table_rows(file: File, names: set[str]) -> Rows:
    """One column must name files, each once. Among several others, the header marks the label."""
    with suppress(DataError):
        cells = Table(file).cells()
        counts = cells.apply(lambda column: len(set(map(_name, column)) & names))
        key = counts.idxmax()
        others = [column for column in cells if column != key]
        if _name(cells[key].iloc[0]) not in names:
            if len(others) > 1:
                others = [column for column in others if role(cells[column].iloc[0]) in LABELS]
            cells = cells[1:]
        if counts[key] and cells[key].is_unique:
            labels = cells[others[0]] if len(others) == 1 else [None] * len(cells)
            if any(re.fullmatch(r"-?\d*\.\d+", label or "") for label in labels):
                return []  # quantities, which a table of labels takes
            return list(zip(cells.index, map(_clean, cells[key]), labels, strict=True))
    return []


def _clean(path: str) -> str:
    return "/".join(part for part in re.split(r"[/\\]", path) if part not in ("", "."))


def _name(path: str) -> str:
    return _clean(path).rpartition("/")[2]
