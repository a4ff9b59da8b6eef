"""Files of examples, whose classes and splits are in the names of folders or in list files."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from pyg_setpool.data.columns import split_in_name
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import File
from pyg_setpool.data.layouts import lists
from pyg_setpool.data.layouts.folders import folder_split, read_folders
from pyg_setpool.data.layouts.joins import join_other_tables
from pyg_setpool.data.layouts.label_tables import example_files
from pyg_setpool.data.layouts.listing import MEDIA, STRAYS, Listing
from pyg_setpool.data.layouts.manifests import from_files
from pyg_setpool.data.layouts.matching import name_files
from pyg_setpool.data.manifest import Manifest

_CATEGORY = re.compile(r'"?(.+?)"?[\s,;]+"?(-?\d{1,18})"?')


def class_folders(listing: Listing) -> Manifest | None:
    """Folders that are named after classes and splits, or lists such as train.txt."""
    if chosen := listing.chosen:
        if not lists.is_list(chosen):
            return None
        may_be_apart = chosen.suffix == ".txt" or listing.source.kind in MEDIA
        if may_be_apart and all(file.suffix in lists.SUFFIXES for file in listing.siblings()):
            path = listing.path.absolute()  # the lists have a folder to themselves
            listing = Listing(path.parent.parent, listing.source, listing.schema)
            listing.chosen = chosen = File(listing.folder, f"{path.parent.name}/{path.name}")
    if (kind := _choose_kind(listing)) is None:
        return None
    for error in listing.folder.unreadable:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")
    files = example_files(listing, kind)
    if chosen and (chosen in files or not lists.read_list(chosen, files)):
        return None
    if listing.labelled:
        return _labelled(listing, kind, files)
    if chosen:
        listed = lists.read_lists(listing, files)[0]
        files = [file for file in listed if listed[file].split == split_in_name(chosen.stem)]
    listing.report(files := list(filter(listing.includes, files)))
    return from_files(listing, kind, _ordered(kind, files)) if files else None


def _labelled(listing: Listing, kind: str, files: list[File]) -> Manifest | None:
    listed, used = lists.read_lists(listing, files)
    found = _assign(listing, files, listed)
    values = {label for label, _ in found.values()}
    _check_labels(listing, listed, values, used)
    if len(values) < 2:
        return None
    files = _ordered(kind, found)
    if kind == "clouds":
        _check_one_format(listing, files)
    label = pd.Categorical([found[file][0] for file in files], sorted(values))
    if label.categories.dtype.kind == "i":
        label = label.rename_categories(_class_names(listing, listed.values(), sorted(values)))
    splits = [found[file][1] for file in files]
    if any(splits):
        counts = ", ".join(f"{count} in {split}" for split, count in Counter(splits).items())
        joins = kind in MEDIA and {"val", "test"} <= set(splits)
        splits = ["train" if joins and split == "val" else split for split in splits]
        how = f"split by its {'lists' if used else 'folders'}, {counts}."
        listing.source.notify(f"{listing.folder.name}: {how}{' val joins train.' if joins else ''}")
    manifest = from_files(listing, kind, files, label=label, split=splits if any(splits) else None)
    listing.report([*files, *used, *join_other_tables(listing, manifest, files, lists=used)])
    return manifest


def _assign(
    listing: Listing, files: list[File], listed: dict[File, lists.Entry]
) -> dict[File, tuple[Any, str | None]]:
    """Returns each labelled file's class and split, from its list or else from its folders.

    A split without a list keeps the files of its folder. Training keeps all other files too.
    """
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
    return found


def _choose_kind(listing: Listing) -> str | None:
    """Clouds or images come first, since arrays, tables and JSON files may be their annotations."""
    clouds, images = (len(listing.examples(kind)) for kind in MEDIA)
    if min(clouds, images) > max(STRAYS, max(clouds, images) / 100):
        if len(listing.having(".mtl", ".gltf", ".fbx", ".dae")) > 1:
            return "clouds"  # the images are textures
        raise DataError(
            f"{listing.path} could be {clouds} clouds or {images} images. "
            "Choose with --kind clouds or --kind images."
        )
    if max(clouds, images) > STRAYS:
        return "clouds" if clouds >= images else "images"
    sizes = {kind: len(example_files(listing, kind)) for kind in (*MEDIA, "graphs", "bags")}
    return max(sizes, key=sizes.__getitem__) if any(sizes.values()) else None


def _ordered(kind: str, files: Iterable[File]) -> list[File]:
    return list(files if kind in MEDIA else name_files(list(files)).values())


def _check_one_format(listing: Listing, files: list[File]) -> None:
    seen: dict[PurePosixPath, File] = {}
    for file in files:
        if (other := seen.setdefault(file.path.with_suffix(""), file)) != file:
            both = f"{other.path} and {file.path} could be one shape or two."
            listing.ambiguous(both, f"*{other.suffix}")


def _check_labels(
    listing: Listing, listed: dict[File, lists.Entry], labels: set, used: list[File]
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


def _class_names(listing: Listing, entries: Iterable[lists.Entry], labels: list[int]) -> list[str]:
    """Names numbered classes from a categories*.txt, or else from their folders, if it can."""

    def class_name(folder: str) -> str:  # Places files its classes under their initials
        return re.sub(r"^/?((train|val|test)/)?(\w/)?", "", folder)

    for file in listing.having(".txt"):
        if file.path.name.lower().startswith("categories"):
            matches = map(_CATEGORY.fullmatch, lists.read_lines(file).values())
            names = {int(match[2]): class_name(match[1]) for match in matches if match}
            if names.keys() == set(labels) and len(set(names.values())) == len(labels):
                return [names[label] for label in labels]
    folders = defaultdict(set)
    for entry in entries:
        if folder := class_name(entry.path.rpartition("/")[0]):
            folders[entry.label].add(folder)
    found = [min(folders[label]) for label in labels if len(folders[label]) == 1]
    return found if len(set(found)) == len(labels) else list(map(str, labels))
