"""Clouds that are already sampled: an `.npz` file, or HDF5 files like ModelNet40's."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from pyg_setpool.data.columns import split_in_name, without_split
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import File, decode
from pyg_setpool.data.layouts.listing import Listing
from pyg_setpool.data.layouts.lists import read_lines
from pyg_setpool.data.manifest import Manifest, make_table
from pyg_setpool.data.readers.arrays import (
    Y_UP,
    check_column,
    check_points,
    read_cloud_hdf5,
    read_hdf5,
    read_npz,
)
from pyg_setpool.data.readers.raw import RawClouds

_HDF5 = (".h5", ".hdf5")
_BEFORE_VARIANT_NUMBER = re.compile(r"fold|split|seed|run|version|severity|level|[kv]|.*\d")

Splits = dict[File, str | None]


def npz_file(listing: Listing) -> Manifest | None:
    """`points` and `labels`. Other arrays with one entry per cloud are the user's columns."""
    file = listing.chosen
    if file is None or file.suffix != ".npz" or not listing.allows("clouds"):
        return None
    arrays = read_npz(file)
    if "points" not in arrays or (listing.labelled and "labels" not in arrays):
        raise DataError(
            f"{file} holds the arrays {', '.join(arrays)}. "
            "Save it with 'points' [clouds, points, 3] and 'labels' [clouds]."
        )
    points = check_points(file, arrays.pop("points"))
    rows = range(len(points))
    known = [key for key in ("labels", "is_train", "names") if key in arrays]
    values = {key: check_column(file, key, arrays.pop(key), len(rows)) for key in known}
    table = make_table(_as_text(values["names"]) if "names" in values else rows, rows)
    manifest = Manifest(file.path.stem, "clouds", table, RawClouds(points))
    if listing.labelled:
        table["label"] = _labels(file, values["labels"], arrays.pop("class_names", ()))
        if not np.isin(values.get("is_train", 1), [0, 1]).all():
            raise DataError(f"{file}: 'is_train' is not all true or false. Save it as booleans.")
        if "is_train" in values:
            table["split"] = np.where(values["is_train"], "train", "test")
        others = {k: _as_text(v) for k, v in arrays.items() if np.shape(v) == (len(rows),)}
        manifest.add_columns(pd.DataFrame(others, rows))
    variant = without_split(file.path.stem)
    beside = [f for f in listing.siblings() if f.suffix == ".npz" and f != file]
    twins = [f.path.name for f in beside if without_split(f.path.stem) == variant]
    left_out = f" Not read as clouds: {', '.join([*arrays, *twins])}." if arrays or twins else ""
    listing.source.notify(f"{manifest.name}: read {', '.join(['points', *known])}.{left_out}")
    return manifest


def hdf5_files(listing: Listing) -> Manifest | None:
    """Files with `data` and `label`, whose names give their split."""
    chosen = listing.chosen
    if not listing.allows("clouds") or (chosen and chosen.suffix not in (*_HDF5, ".txt")):
        return None
    everything = listing.siblings() if chosen else listing.folder.files
    files = [file for file in everything if file.suffix in _HDF5 and listing.includes(file)]
    if not any(map(_holds_clouds, [chosen] if chosen in files else files[:3])):
        return None
    if not chosen and len(listing.examples("clouds")) > len(files):
        return None
    if len(folders := sorted({str(file.path.parent) for file in files})) > 1:
        raise DataError(
            f"{listing.path} has HDF5 files in {' and '.join(folders)}. Pass one folder."
        )
    texts = [f for f in everything if f.suffix == ".txt" and f.path.parent == files[0].path.parent]
    splits, lists = _choose_files(listing, files, texts)

    parts: list[np.ndarray] = []
    labels, tables = [], []
    for file, split in splits.items():
        keys = ("data", "label") if listing.labelled else ("data",)
        data, *label = read_cloud_hdf5(file, keys, sum(part.nbytes for part in parts))
        parts.append(check_points(file, data))
        if data.shape[1] != parts[0].shape[1]:
            raise DataError(
                f"{file} has {data.shape[1]} points per cloud, but {next(iter(splits)).path.name} "
                f"has {parts[0].shape[1]}. Keep files of one size in the folder."
            )
        labels += [check_column(file, "label", array, len(data)) for array in label]
        split = "train" if split == "val" and "test" in splits.values() else split
        names = [f"{file.path.stem}_{row}" for row in range(len(data))]
        tables.append(make_table(names, range(len(data)), split=split))
    table = pd.concat(tables, ignore_index=True)
    class_lists = [file for file in texts if file.path.name == "shape_names.txt"]
    if listing.labelled:
        class_names = [name for file in class_lists for name in read_lines(file).values()]
        table["label"] = _labels(listing.path, np.concatenate(labels), class_names)
    listing.report([*splits, *lists, *class_lists], everything)
    return Manifest(listing.folder.name, "clouds", table, RawClouds(np.concatenate(parts), Y_UP))


def _holds_clouds(file: File) -> bool:
    with suppress(DataError):
        return "data" in read_hdf5(file)
    return _split_of(file) is not None  # then reading says what is wrong


def _split_of(file: File) -> str | None:
    found = re.findall(r"(?<![a-z])(train|val|test)", file.path.name.lower())
    return found[-1] if found else split_in_name(file.path.stem)


def _choose_files(
    listing: Listing, files: list[File], texts: list[File]
) -> tuple[Splits, list[File]]:
    """Returns the files to read with their splits, and the lists that named them.

    A chosen file or list stands for its own variant of the dataset.
    """
    chosen = listing.chosen if listing.chosen in files else None
    if not listing.labelled:
        return dict.fromkeys([chosen] if chosen else files), []
    if listing.chosen and not chosen:
        variant = without_split(listing.chosen.path.stem)
        texts = [text for text in texts if without_split(text.path.stem) == variant]
    splits, lists = _read_lists(files, texts)
    if chosen and chosen not in splits:
        if not _split_of(chosen):
            return {chosen: None}, []
        splits, lists = {}, []
    if lists and len(lists) == len(set(splits.values())):
        return splits, lists

    splits = splits or {file: _split_of(file) for file in files}
    variants = {file: _variant(file, len(files)) for file in splits}
    if chosen:
        covered = {splits[file] for file in splits if variants[file] == variants[chosen]}
        is_sole = len({variants[file] for file in splits if splits[file] == splits[chosen]}) == 1
        splits = {
            file: split
            for file, split in splits.items()
            if variants[file] == variants[chosen] or (is_sole and split and split not in covered)
        }
    firsts: dict[str | None, File] = {}
    for file, split in splits.items():
        if split is None and len(splits) > 1:
            remedy = "Put train or test in its name, or pass the path of one file."
            raise DataError(f"{file} has no split. {remedy}")
        if variants[other := firsts.setdefault(split, file)] != variants[file]:
            listing.ambiguous(
                f"In {listing.path}, {other.path.name} and {file.path.name} could be variants of "
                "one dataset, or its parts. For one variant, pass the path of one of its files."
            )
    return splits, lists


def _read_lists(files: list[File], texts: list[File]) -> tuple[Splits, list[File]]:
    """Reads lists such as train_files.txt, whose paths start from another folder."""
    known, lists = {file.path.name: file for file in files}, []
    found: Splits = {}
    for text in (text for text in texts if split_in_name(text.path.stem)):
        split = split_in_name(text.path.stem)
        names = [re.split(r"[/\\]", line.strip('"'))[-1] for line in read_lines(text).values()]
        if names := [name for name in names if name.lower().endswith(_HDF5)]:
            lists.append(text)
        for name in names:
            if name not in known or found.setdefault(known[name], split) != split:
                fault = "another split lists too" if name in known else "is not beside it"
                raise DataError(f"{text} lists {name}, which {fault}. Correct the list.")
    for split in {"train", "test"} - set(found.values()) if lists else ():
        found = {file: split for file in files if _split_of(file) == split} | found
    return {file: found[file] for file in files if file in found}, lists


def _variant(file: File, count: int) -> str:
    """Returns the name without its split, and without small numbers that count a split's shards."""
    name = re.sub(
        r"(part|shard|chunk|batch|file|data)(?=\d)", r"\1_", without_split(file.path.stem)
    )
    words = name.split("_")
    return "_".join(
        word
        for before, word in zip(["", *words], words, strict=False)
        if not (word.isdecimal() and int(word) <= count) or _BEFORE_VARIANT_NUMBER.fullmatch(before)
    )


def _labels(location: object, labels: np.ndarray, names: Sequence[str] | np.ndarray) -> Any:
    """Text and whole numbers are classes. Numbers are indices into `names`, if there are any."""
    values, codes = np.unique(labels, return_inverse=True)
    if values.dtype.kind not in "SU":
        if (values % 1 != 0).any():
            return labels
        values, names = values.astype(np.int64), np.ravel(names)
        if len(names) == len(values):  # also when the labels start at 1
            values = names
        elif len(names) and (values[0] < 0 or values[-1] >= len(names)):
            raise DataError(
                f"{location} has labels from {values[0]} to {values[-1]}, but {len(names)} class "
                "names. Give one name for each label, from 0."
            )
        elif len(names):
            values = names[values]
    if len(set(classes := _as_text(values))) < len(values):
        raise DataError(f"{location} gives two classes one name. Give each its own.")
    return pd.Categorical.from_codes(codes, classes)


def _as_text(array: np.ndarray) -> list[str]:
    return [decode(value) if isinstance(value, bytes) else str(value) for value in array.tolist()]
