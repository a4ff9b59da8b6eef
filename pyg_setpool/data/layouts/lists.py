"""Labels and splits from list files such as train.txt, and from folders where those have none."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pyg_setpool.data.columns import split_in_name, without_split
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import File
from pyg_setpool.data.layouts.folders import read_folders
from pyg_setpool.data.layouts.list_files import Entry, read_lines, read_list
from pyg_setpool.data.layouts.listing import Listing, is_output
from pyg_setpool.data.manifest import snake_case

_CATEGORY = re.compile(r'"?(.+?)"?[\s,;]+"?(-?\d{1,18})"?')

Lists = dict[File, list[Entry]]


class Assignment(NamedTuple):
    label: str
    split: str | None


def could_be_list(file: File) -> bool:
    return file.suffix in (".txt", ".csv", ".tsv")


def is_list(file: File) -> bool:
    stem = file.path.stem
    return could_be_list(file) and bool(split_in_name(stem)) and not is_output(stem)


def folder_split(file: File) -> str | None:
    return next(filter(None, map(split_in_name, reversed(file.path.parts[:-1]))), None)


def names_any(file: File, examples: Sequence[File]) -> bool:
    """Whether `file` is a list of some of these examples."""
    return file not in examples and bool(read_list(file, *_names_and_suffixes(examples)))


def _names_and_suffixes(files: Sequence[File]) -> tuple[set[str], set[str]]:
    names = {name for file in files for name in (file.path.name, file.path.stem)}
    return names, {file.path.suffix for file in files}


def listed_files(listing: Listing, files: Sequence[File]) -> list[File]:
    """Returns the files in the chosen list."""
    split = listing.chosen and split_in_name(listing.chosen.path.stem)
    return [file for file, entry in _read_lists(listing, files)[0].items() if entry.split == split]


def label_files(
    listing: Listing, files: Sequence[File]
) -> tuple[dict[File, Assignment], list[str], list[File]]:
    """Returns each labelled file's class and split, the classes, and the lists that were used.

    A split without a list keeps the files of its folder. Training keeps all other files too.
    """
    listed, used = _read_lists(listing, files)
    found = {
        file: (entry.label, entry.split)
        for file, entry in listed.items()
        if entry.label is not None and listing.includes(file)
    }
    splits = {entry.split for entry in listed.values()}
    numbered = any(isinstance(label, int) for label, _ in found.values())

    def needs_folder(file: File) -> bool:
        has_no_list = not numbered and folder_split(file) not in (None, *splits)
        return file not in found and (file in listed or "train" not in splits or has_no_list)

    positions = read_folders(listing, filter(needs_folder, filter(listing.includes, files)))
    if not found or len({position.folders[0] for position in positions.values()}) > 1:
        for file, (split, folders) in positions.items():
            if listed:
                split = listed[file].split if file in listed else folder_split(file) or "train"
            found[file] = folders[0], split
    labels = {label for label, _ in found.values()}
    _check_labels(listing, listed, labels, used)
    values: list = sorted(labels)
    names = _class_names(listing, list(listed.values()), values) if numbered else values
    classes = dict(zip(values, names, strict=True))
    return (
        {file: Assignment(classes[label], split) for file, (label, split) in found.items()},
        names,
        used,
    )


def _check_labels(
    listing: Listing, listed: dict[File, Entry], labels: set, used: list[File]
) -> None:
    for file, entry in listed.items():
        if entry.label and (folder := file.path.parent.name) in labels and folder != entry.label:
            listing.ambiguous(
                f"{entry.location} gives the class {entry.label!r} to a file in the folder "
                f"{folder!r}. If it is not a list of labels, move it out of the dataset."
            )
    if len(set(map(type, labels))) > 1:
        raise DataError(
            f"{used[0]} gives classes by number, and other files have them by name. "
            "Give every split a list of one kind, or read one folder with --include."
        )


def _read_lists(listing: Listing, files: Sequence[File]) -> tuple[dict[File, Entry], list[File]]:
    """Returns the entry of each file that is listed, and the lists."""
    known = {str(file.path): file for file in files}
    candidates = [f for f in listing.folder.files if is_list(f) and str(f.path) not in known]
    if not candidates:
        return {}, []
    names, suffixes = _names_and_suffixes(files)
    lists = {file: entries for file in candidates if (entries := read_list(file, names, suffixes))}
    if any(
        entries[0].label is not None for entries in lists.values()
    ):  # Places' test list has none
        lists = {file: entries for file, entries in lists.items() if entries[0].label is not None}
    _check_unread(listing, candidates, lists)
    firsts = [entries[0] for entries in lists.values()]
    if not all(
        "/" in e.path and e.label is not None and e.path.endswith(tuple(suffixes)) for e in firsts
    ):
        known |= _short_names(files)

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


def _check_unread(listing: Listing, candidates: list[File], lists: Lists) -> None:
    """Beside class folders, an empty test.txt is just a stray file."""
    training = [file for file in candidates if split_in_name(file.path.stem) == "train"]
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
        return file.path.parent, without_split(file.path.stem)

    def is_trainval(file: File) -> bool:
        return bool(re.search("train_?val", snake_case(file.path.stem)))

    by_split, chosen = defaultdict(list), listing.chosen
    for file in lists:
        by_split[split_in_name(file.path.stem)].append(file)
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
    return {file: lists[file] for file in lists if file in by_split[split_in_name(file.path.stem)]}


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


def _class_names(listing: Listing, entries: list[Entry], labels: list[int]) -> list[str]:
    """Names numbered classes from a categories*.txt, or else from their folders, if it can."""

    def class_name(folder: str) -> str:  # Places files its classes under their initials
        return re.sub(r"^/?((train|val|test)/)?(\w/)?", "", folder)

    for file in listing.having(".txt"):
        if file.path.name.lower().startswith("categories"):
            matches = map(_CATEGORY.fullmatch, read_lines(file).values())
            names = {int(match[2]): class_name(match[1]) for match in matches if match}
            if names.keys() == set(labels) and len(set(names.values())) == len(labels):
                return [names[label] for label in labels]
    folders = defaultdict(set)
    for entry in entries:
        if folder := class_name(entry.path.rpartition("/")[0]):
            folders[entry.label].add(folder)
    found = [min(folders[label]) for label in labels if len(folders[label]) == 1]
    return found if len(set(found)) == len(labels) else list(map(str, labels))
