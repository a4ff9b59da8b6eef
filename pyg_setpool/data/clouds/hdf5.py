"""HDF5 files of `data` and `label`, as ModelNet40 and ScanObjectNN have. Names give the split."""

import io
import re
from pathlib import PurePosixPath

import numpy as np

from pyg_setpool.data.clouds.arrays import Y_UP, checked_points, column, number_classes, reading
from pyg_setpool.data.clouds.dataset import Clouds
from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.extras import require
from pyg_setpool.data.io.files import Files, check_unpacked_size
from pyg_setpool.data.io.splits import own_split, split_of, variant_of
from pyg_setpool.data.io.text import decode, normalize

SUFFIXES = (".h5", ".hdf5")
_NUMBERED = re.compile(r"fold|split|seed|run|version|severity|level|[kv]|.*\d")  # before no part
Splits = dict[PurePosixPath, str | None]


def split_in(file: PurePosixPath) -> str | None:
    found = re.findall(r"(?<![a-z])(train|val|test)", file.name.lower())
    return found[-1] if found else split_of(file.stem)


def read_hdf5(tree: Files, source: Source, chosen: str | None = None) -> Clouds:
    """`chosen` names one file or list, which stands for its own variant of the dataset."""
    h5py = require("h5py", "vision", "Reading HDF5 files")
    files, used = _choose(tree, source, chosen and normalize(chosen))
    parts, labels, splits, names = [], [], [], []
    size, first = 0, next(iter(files))
    for file, split in files.items():
        place, content = tree.locate(file), io.BytesIO(tree.read(file))
        with reading(place, "HDF5 with 'data' and 'label'"), h5py.File(content) as arrays:
            keys = ["data"] if source.like else ["data", "label"]
            size += sum(arrays[key].nbytes for key in keys)  # they may be compressed
            check_unpacked_size(tree.path, size)
            data, *label = (arrays[key][()] for key in keys)
        parts.append(checked_points(place, data))
        if data.shape[1] != parts[0].shape[1]:
            raise DataError(
                f"{place} has {data.shape[1]} points a cloud, but {first.name} has "
                f"{parts[0].shape[1]}. Keep files of one size in the folder."
            )
        labels += [column(place, "label", array, len(data)) for array in label]
        splits += [split] * len(data)
        names += [f"{file.stem}_{row}" for row in range(len(data))]

    listed = [name for name in tree.names if name == first.with_name("shape_names.txt")]
    source.notify(tree.account([*files, *used, *listed]))
    if source.like:
        fields = source.no_labels(len(names))
    else:
        text = decode(tree.read(listed[0])) if listed else ""
        class_names = [line.strip() for line in text.splitlines() if line.strip()]
        y, classes = number_classes(tree.path, np.concatenate(labels), class_names)
        fields = {"y": y, "classes": classes, "split": own_split(splits)}
    points = np.concatenate(parts)
    return Clouds(name=tree.title, points=points, names=tuple(names), up=Y_UP, **fields)


def _choose(tree: Files, source: Source, chosen: str | None) -> tuple[Splits, list[PurePosixPath]]:
    """Each file to read, with its split, and the lists that named them."""
    files = list(filter(source.includes, tree.having(*SUFFIXES)))
    if len(folders := sorted({str(file.parent) for file in files})) != 1:
        held = f"HDF5 files in {' and '.join(folders)}" if folders else "no such HDF5 files"
        raise DataError(f"{tree.path} has {held}. Pass one folder.")
    own = next((file for file in files if file.name == chosen), None)
    if own and (source.like or not split_in(own)) and not _listed(tree, files, None)[0].get(own):
        return {own: None}, []
    if source.like:
        return dict.fromkeys([own] if own else files), []
    splits, lists = _listed(tree, files, None if own else chosen)
    if own and own not in splits:
        splits, lists = {}, []
    if lists and len(lists) == len(set(splits.values())):
        return splits, lists

    splits = splits or {file: split_in(file) for file in files}
    variants = {file: _variant(file, len(files)) for file in splits}
    if own:
        alike = {splits[file] for file in splits if variants[file] == variants[own]}
        sole = len({variants[file] for file in splits if splits[file] == splits[own]}) == 1
        splits = {
            file: split
            for file, split in splits.items()
            if variants[file] == variants[own] or (sole and split and split not in alike)
        }
    firsts: dict[str | None, PurePosixPath] = {}
    for file, split in splits.items():
        if split is None and len(splits) > 1:
            raise DataError(
                f"{tree.locate(file)} has no split. Put train or test in its name, or pass the "
                "path of one file."
            )
        if variants[other := firsts.setdefault(split, file)] != variants[file]:
            source.doubt(
                f"In {tree.path}, {other.name} and {file.name} could be variants of one dataset, "
                "or its parts. For one variant, pass the path of one of its files as --dataset.",
            )
    return splits, lists


def _listed(
    tree: Files, files: list[PurePosixPath], chosen: str | None
) -> tuple[Splits, list[PurePosixPath]]:
    """What lists such as `train_files.txt` name. They start their paths from another folder."""
    known, lists = {file.name: file for file in files}, []
    found: Splits = {}
    for text in tree.having(".txt"):
        other = chosen and variant_of(text.stem) != variant_of(PurePosixPath(chosen).stem)
        if other or not (split := split_of(text.stem)) or text.parent != files[0].parent:
            continue
        lines = (line.strip(' \t",;') for line in decode(tree.read(text)).splitlines())
        names = [re.split(r"[/\\]", line)[-1] for line in lines if line.lower().endswith(SUFFIXES)]
        for name in names:
            if name not in known or found.setdefault(known[name], split) != split:
                fault = "another split lists too" if name in known else "is not beside it"
                raise DataError(f"{tree.locate(text)} lists {name}, which {fault}. Mend the list.")
        lists += [text] * bool(names)
    for split in {"train", "test"} - set(found.values()) if lists else ():
        found = {file: split for file in files if split_in(file) == split} | found
    return {file: found[file] for file in files if file in found}, lists


def _variant(file: PurePosixPath, count: int) -> str:
    """The name without its split, and without small numbers that count the parts of a split."""
    name = re.sub(r"(part|shard|chunk|batch|file|data)(?=\d)", r"\1_", variant_of(file.stem))
    tokens = name.split("_")
    return "_".join(
        token
        for before, token in zip(["", *tokens], tokens, strict=False)
        if not (token.isdecimal() and int(token) <= count) or _NUMBERED.fullmatch(before)
    )
