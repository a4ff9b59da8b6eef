"""A table with a row for each instance: its bag, the bag's label, and its features."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyg_setpool.data.bags.dataset import Bags, survey
from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.io.splits import own_split, words
from pyg_setpool.data.tabular.cells import FLOAT32_MAX, find_name, spell
from pyg_setpool.data.tabular.columns import body, check_distinct
from pyg_setpool.data.tabular.find import read_tables
from pyg_setpool.data.tabular.labels import GROUP, LABEL, choose_columns, choose_target, read_labels
from pyg_setpool.data.tabular.table import Rows, Table

_BAG = re.compile(r"(bag|slide|wsi|set)s?([ _.-]?(id|name|number|index))?", re.IGNORECASE)
_COORDS = re.compile(r"(coords?_)?[xy]|[xy]_coords?")
_NO_FEATURE = re.compile(
    r"|unnamed_0|index|name|fold|split|instance|patch|tile|(.*_)?(id|label|class|target)s?(_.*)?"
)


class _Layout(NamedTuple):
    """What the columns are, by their names."""

    heading: list[str]
    bag: str
    targets: list[str]
    features: list[str]
    coords: list[str]


@dataclass
class _HeldBag:
    line: int  # its first
    place: str
    split: str | None
    cells: dict[str, str]  # of the other columns, where all its rows agree
    x: list[np.ndarray] = field(default_factory=list)
    places: list[list[float | str]] = field(default_factory=list)

    def blocks(self, size: int) -> Iterator[np.ndarray]:
        return (np.stack(self.x[start : start + size]) for start in range(0, len(self.x), size))

    def coords(self) -> np.ndarray | None:
        return np.array(self.places) if self.places[0] else None


def read_instances(path: Path, source: Source) -> Bags:
    """Bags come in the order of their first rows."""
    name, tables = read_tables(source, path)
    bags: dict[str, _HeldBag] = {}
    layouts: list[_Layout] = []
    for split, table in tables.items():
        layout, rows = _layout(table, source)
        layouts.append(layout)
        if set(layout.heading) != set(layouts[0].heading):
            raise DataError(
                f"{table.path} has other columns than the training table. Give both the same."
            )
        layout = layouts[0]._replace(heading=layout.heading)
        for line, row in rows:
            _add(bags, table, line, dict(zip(layout.heading, row, strict=True)), layout, split)
        if not bags:
            raise DataError(f"{table.path} has only a heading. Give it a row for each instance.")
    held = list(bags.values())
    others = [
        key for key in layout.heading if key not in {layout.bag, *layout.targets, *layout.features}
    ]
    source.notify(
        f"{name}: bags from {quote(layout.bag)}, "
        + f"labels from {quote_all(layout.targets)}, " * bool(layout.targets)
        + f"{len(layout.features)} features from {quote(layout.features[0])} on."
        + f" No features: {quote_all(others)}." * bool(others)
    )
    fields: dict[str, Any] = survey(held, source) | {"name": name, "names": tuple(bags)}
    if source.like:
        return Bags(**fields, **source.no_labels(len(held)))

    steady = np.all([np.ptp(bag.x, axis=0) == 0 for bag in held], axis=0)
    steady &= np.ptp([bag.x[0] for bag in held], axis=0) > 0
    if steady.any() and fields["sizes"].max() > 1:
        source.notify(
            f"{name}: {quote_all(np.array(layout.features)[steady])} vary only between bags. If "
            "they are outcomes, leave them out with --attributes."
        )

    def blame(bag: int, message: str) -> DataError:
        return tables[held[bag].split].at(held[bag].line, message)

    cells = [[tables[bag.split].parse(bag.cells[key]) for key in layout.targets] for bag in held]
    shared = [key for key in held[0].cells if all(key in bag.cells for bag in held)]
    return Bags(
        **fields,
        **read_labels(np.array(cells, object), source.task, blame),
        columns={key: tuple(bag.cells[key] for bag in held) for key in shared},
        targets=tuple(layout.targets),
        split=own_split([bag.split for bag in held], validate=True),
        reading={"width": len(layout.features), "columns": layout.features}
        | ({"bag": layout.heading.index(layout.bag)} if layout.bag.startswith("column ") else {}),
    )


def _add(
    bags: dict[str, _HeldBag],
    table: Table,
    line: int,
    cells: dict[str, str],
    layout: _Layout,
    split: str | None,
) -> None:
    if not (name := cells[layout.bag]):
        raise table.at(line, f"{quote(layout.bag)} is empty. Name the instance's bag.")
    name = f"{split}/{name}" if split else name
    values = [table.parse(cells[key]) for key in layout.features]
    for key, value in zip(layout.features, values, strict=True):
        if isinstance(value, str) or not abs(value) <= FLOAT32_MAX:
            raise table.at(
                line,
                f"{quote(cells[key])} in {quote(key)} is not a finite number. Correct it, or name "
                "the features with --attributes.",
            )
    if name not in bags:
        features = set(layout.features)
        own = {key: cell for key, cell in cells.items() if key not in features}
        bags[name] = _HeldBag(line, f"{table.path}, bag {quote(name)}", split, own)
    bag = bags[name]
    for key, cell in list(bag.cells.items()):
        if key in layout.targets and spell(table.parse(cell)) != spell(table.parse(cells[key])):
            raise table.at(
                line,
                f"bag {quote(name)} has {quote(cells[key])} in {quote(key)}, but {quote(cell)} on "
                f"line {bag.line}. Give all its rows the bag's label.",
            )
        if key not in layout.targets and cell != cells[key]:
            del bag.cells[key]
    bag.x.append(np.array(values, np.float32))
    bag.places.append([table.parse(cells[key]) for key in layout.coords])


def _layout(table: Table, source: Source) -> tuple[_Layout, Rows]:
    rows = body(table, _BAG)
    line, heading = next(rows)
    if not any(map(_BAG.fullmatch, heading)):
        if any(isinstance(table.parse(cell), str) for cell in heading[2:]) or len(heading) < 2:
            raise table.at(
                line,
                "no column is called 'smiles' or 'bag'. Call that of the molecules or of the bags "
                "so, or pass the folder of the files that these labels are for.",
            )
        return _without_heading(table, len(heading), source), chain([(line, heading)], rows)
    check_distinct(table.path, heading)
    keys = [key for key in heading if _BAG.fullmatch(key)]
    keys = [key for key in keys if key.lower().startswith("bag")] or keys
    keys = [key for key in keys if not key.lower().startswith("set")] or keys
    if len(keys) > 1:
        raise table.at(line, f"any of {quote_all(keys)} could name the bags. Call one 'bag'.")
    coords = [key for key in heading if _COORDS.fullmatch(words(key))]
    coords = coords if len(coords) == 2 else []
    names = [key for key in heading if key and key not in keys]
    labels = [key for key in names if source.target or (LABEL.fullmatch(key) and key not in coords)]
    targets = [] if source.like else choose_target(labels, source.target, table.path)
    names = [key for key in names if key not in targets]

    first = next(rows, None)
    cells = dict(zip(heading, first[1] if first else heading, strict=True))
    features = [
        key
        for key in names
        if not (key in coords or _NO_FEATURE.fullmatch(words(key)) or GROUP.fullmatch(key))
        and key.lower() not in ("y", str(source.groups).lower())
        and not (first and isinstance(table.parse(cells[key]), str) and _is_text(table, key))
    ]
    trained = (source.like or {}).get("columns", [])
    if source.attributes:
        features = choose_columns(names, source.attributes, table.path, "--attributes")
    elif trained and not trained[0].startswith("column "):
        if lacking := [key for key in trained if not find_name(key, names)]:
            raise DataError(
                f"{table.path} lacks {quote_all(lacking)} of the {len(trained)} features that the "
                "model was trained on. Give it the same columns."
            )
        features = [find_name(key, names) or key for key in trained]
    if not features:
        raise DataError(
            f"{table.path} has no columns of features. If it holds the labels of .h5, .pt or .npy "
            "files, put it in their folder."
        )
    return _Layout(heading, keys[0], targets, features, coords), chain(
        [first] if first else [], rows
    )


def _is_text(table: Table, key: str) -> bool:
    """A column without any number. In one that has some, text is a slip."""
    rows = body(table, _BAG)
    column = next(rows)[1].index(key)
    cells = (table.parse(row[column]) for _, row in rows)
    return not any(not isinstance(cell, str) and np.isfinite(cell) for cell in cells)


def _without_heading(table: Table, width: int, source: Source) -> _Layout:
    """The label and the bag come first, in either order. New data may lack the label."""
    heading = [f"column {number + 1}" for number in range(width)]
    pairs = [tuple(row[:2]) for _, row in body(table)]
    fits = []
    for bag in (0, 1):
        labels = defaultdict(set)
        for pair in pairs:
            labels[pair[bag]].add(pair[1 - bag])
        whole = not any(isinstance(v := table.parse(name), float) and v % 1 for name in labels)
        repeats = len(labels) < len(pairs) or source.like
        if whole and repeats and all(len(own) == 1 for own in labels.values()):
            fits.append(bag)
    if source.like and width == source.like["width"] + 1:
        # Unless it has a label and a bag, and lacks a feature.
        firsts = {spell(table.parse(first)) for first, _ in pairs}
        if (
            fits != [1]
            or not firsts <= set(source.like["classes"])
            or len(set(pairs)) == len(pairs)
        ):
            return _Layout(heading, heading[0], [], heading[1:], [])
    if source.like and len(fits) == 2 and "bag" in source.like:
        fits = [source.like["bag"]]
    if len(fits) != 1 or width < 3:
        raise DataError(
            f"{table.path} has no heading, and its first two columns are not clearly a bag and "
            "its label. Add a heading, such as 'bag,label,f0,f1'."
        )
    targets = [] if source.like else [heading[1 - fits[0]]]
    return _Layout(heading, heading[fits[0]], targets, heading[2:], [])
