"""Whole datasets of graphs: TU and OGB files, the built-in digits, and graphs in memory."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from torch_geometric.data import Data
from torch_geometric.datasets import TUDataset

from pyg_setpool.data.errors import DataError, quote_all
from pyg_setpool.data.io.files import File
from pyg_setpool.data.layouts.listing import Listing
from pyg_setpool.data.manifest import Manifest, Split, make_table
from pyg_setpool.data.readers import ogb
from pyg_setpool.data.readers.attributes import as_list, from_networkx
from pyg_setpool.data.readers.pyg import STRUCTURE, from_pyg, to_numpy
from pyg_setpool.data.readers.raw import Attribute, RawGraphs, has_measurements, sizes_to_ptr
from pyg_setpool.data.readers.table import Table
from pyg_setpool.data.readers.tu import read_tu
from pyg_setpool.data.splits import check_split

_INDICATOR = "_graph_indicator.txt"
_EXPECTED = (
    "Pass a list of networkx graphs, of PyG Data objects, or of [elements, features] arrays."
)
_OGB_SPLITS = ("train", "valid", "test")
_NEIGHBOURS = 4  # of a digit's pixel


def tu_files(listing: Listing) -> Manifest | None:
    """The topmost NAME_graph_indicator.txt, and the files beside it."""
    if listing.chosen or not listing.allows("graphs"):
        return None
    found = [file for file in listing.having(".txt") if file.path.name.lower().endswith(_INDICATOR)]
    # PyG keeps a variant of the dataset in raw_cleaned, beside raw.
    found = [file for file in found if file.path.parent.name != "raw_cleaned"] or found
    found = [f for f in found if len(f.path.parts) == min(len(one.path.parts) for one in found)]
    if not (indicator := _only(listing, found)):
        return None
    name, source = indicator.path.name[: -len(_INDICATOR)], listing.source
    files = {
        file.path.stem[len(name) + 1 :].lower(): file
        for file in listing.having(".txt")
        if file.path.parent == indicator.path.parent
        and file.path.stem.lower().startswith(f"{name.lower()}_")
    }
    # The collection keeps regression targets in graph_attributes, with or without classes.
    is_regression = "graph_attributes" in files and (
        source.task == "regression" or "graph_labels" not in files
    )
    labels = "graph_attributes" if is_regression else "graph_labels"
    for part in ("A", labels) if listing.labelled else ("A",):
        if part.lower() not in files:
            missing = listing.folder.path / indicator.path.with_name(f"{name}_{part}.txt")
            raise DataError(f"{missing} is missing. Add it, with the edges or each graph's labels.")

    raw = read_tu(files)
    count = len(raw.ptr) - 1
    manifest = Manifest(name, "graphs", make_table(range(1, count + 1), range(count)), raw)
    if listing.labelled:
        manifest.task = "regression" if is_regression else None
        _add_labels(manifest, Table(files[labels], spaces=True), as_text=True)
    used = ("a", "graph_indicator", labels, "node", *(["edge"] if source.edge_features else []))
    listing.report(file for part, file in files.items() if {part, part.split("_")[0]} & set(used))
    return manifest


def ogb_files(listing: Listing) -> Manifest | None:
    """A folder with raw/num-node-list.csv.gz, named after its set."""
    if listing.chosen or not listing.allows("graphs"):
        return None
    tables = {str(file.path).removesuffix(".gz"): file for file in listing.having(".csv", ".gz")}
    found = [file for path, file in tables.items() if f"/{path}".endswith("/raw/num-node-list.csv")]
    if not (mark := _only(listing, found)):
        return None
    folder, used = mark.path.parent.parent, []
    record = _identify_ogb(listing, folder.name)
    if listing.source.task not in (None, record["task"]):
        raise DataError(f"The task of {record['name']} is {record['task']}. Leave out --task.")

    def open_table(stem: str) -> Table:
        if (file := tables.get(str(folder / f"{stem}.csv"))) is None:
            missing = listing.folder.path / folder / f"{stem}.csv.gz"
            raise DataError(f"{missing} is missing. Restore it from OGB's archive.")
        used.append(file)
        return Table(file, spaces=True)

    raw = ogb.read_ogb(open_table, record["name"])
    count = len(raw.ptr) - 1
    table = make_table(range(count), range(count))
    manifest = Manifest(record["name"], "graphs", table, raw, record["task"])
    if listing.labelled:
        width = _add_labels(manifest, open_table("raw/graph-label"), as_text=False)
        if width != int(record["num tasks"]):
            cause = f"found {width} label(s), but {record['name']} has {record['num tasks']}"
            raise manifest.error(0, f"{cause}. Name the folder after the set that it holds.")
        parts = (open_table(f"split/{record['split']}/{part}") for part in _OGB_SPLITS)
        split = Split(*(ogb.read_codes(part, [count])[:, 0].astype(np.int64) for part in parts))
        manifest.published_split = check_split(str(listing.folder.path / folder / "split"), split)
    listing.report(used)
    return manifest


def digits() -> Manifest:
    """scikit-learn's digits. Each inked pixel is a node with its column, row and intensity."""
    from sklearn.datasets import load_digits  # slow to import

    data = load_digits()
    image, row, column = np.nonzero(data.images)
    ptr, pos = sizes_to_ptr(np.bincount(image)), np.stack([column, row], axis=1)
    nearest = []
    for start, points in zip(ptr, np.split(pos, ptr[1:-1]), strict=False):
        distance = ((points[:, None] - points) ** 2).sum(axis=2)
        # A grid is full of ties. Integers and a stable sort break them alike on every machine.
        nearest.append(start + distance.argsort(axis=1, kind="stable")[:, 1 : _NEIGHBOURS + 1])
    edges = np.stack([np.arange(len(pos)).repeat(_NEIGHBOURS), np.concatenate(nearest).ravel()], 1)
    x = np.column_stack([pos / 7, data.images[image, row, column] / 16])
    raw = RawGraphs(ptr, edges, {"attributes": Attribute.of_array(x, "attributes")})
    rows, label = range(len(data.target)), pd.Categorical(data.target).rename_categories(str)
    return Manifest("digits", "graphs", make_table(rows, rows, label=label), raw)


def graph_objects(dataset: Any) -> Manifest:
    """networkx graphs or PyG's `Data`. Their graph-level attributes are the user's columns."""
    dataset = dataset.to_data_list() if hasattr(dataset, "to_data_list") else dataset
    iterable = isinstance(dataset, Iterable) or hasattr(dataset, "__getitem__")
    if not iterable or isinstance(dataset, nx.Graph | Data | Mapping):
        raise DataError(f"A {type(dataset).__name__} is not a dataset. {_EXPECTED}")
    name = "graphs" if isinstance(dataset, list | tuple | Iterator) else type(dataset).__name__
    name = dataset.name if isinstance(getattr(dataset, "name", None), str) else name
    if not (items := list(dataset)):
        raise DataError(f"{name} holds no graphs. {_EXPECTED}")
    rows = range(len(items))
    locations = [f"{name}, graph {n}" for n in rows]
    kind = nx.Graph if isinstance(items[0], nx.Graph) else Data
    for location, item in zip(locations, items, strict=True):
        if not isinstance(item, kind):
            raise DataError(f"{location}: it is a {type(item).__name__}. {_EXPECTED}")

    raw = from_pyg(items, name) if kind is Data else from_networkx(items, locations)
    features = [one for one in raw.nodes.values() if one.is_feature]
    measured = any(one.kind == "attributes" and has_measurements(one) for one in features)
    if not measured and (isinstance(dataset, TUDataset) or not features):
        raw = replace(raw, keys=list(rows))  # equal graphs are merely isomorphic
    manifest = Manifest(name, "graphs", make_table(rows, rows, location=locations), raw)
    records = [item.to_dict() if kind is Data else item.graph for item in items]
    skipped = STRUCTURE if kind is Data else ()
    keys = dict.fromkeys(key for record in records for key in record if key not in skipped)
    cells = {str(key): [_as_cell(record.get(key)) for record in records] for key in keys}
    manifest.add_columns(pd.DataFrame(cells, rows, dtype=object))
    manifest.targets = ("y",) if kind is Data and "y" in keys else ()
    if raw.atoms is not None and ogb.OGB_NAME.fullmatch(name):
        record = ogb.describe(name)
        manifest.raw = replace(raw, nodes={}, edge_attributes={}, ogb_name=record["name"])
        manifest.task, manifest.published_split = record["task"], _ogb_split(dataset, name)
    return manifest


def _only(listing: Listing, found: list[File]) -> File | None:
    if len(found) > 1:
        names = quote_all(file.path for file in found)
        raise DataError(f"{listing.path} holds several datasets: {names}. Pass one's folder.")
    return found[0] if found else None


def _add_labels(manifest: Manifest, table: Table, as_text: bool) -> int:
    """Adds a file with one row per graph. An empty row counts only if rows would be lacking."""
    rows = table.values(text_columns=range(table.max_width) if as_text else ())
    rows = rows.apply(lambda column: column.str.strip()) if as_text else rows
    if len(filled := rows.dropna(how="all")) == len(manifest):
        rows = filled
    while rows.shape[1] > 1 and rows.iloc[:, -1].isna().all():
        rows = rows.iloc[:, :-1]  # a separator at the end of each line
    table.check_rows(len(rows), len(manifest), "graph")
    manifest.decimal_comma = table.decimal_comma
    manifest.table["location"] = table.locations(rows.index)
    manifest.table = manifest.table.join(rows.add_prefix("label").reset_index(drop=True))
    return rows.shape[1]


def _identify_ogb(listing: Listing, folder: str) -> dict[str, str]:
    """OGB's loader calls the folder ogbg_molbace, and its archive calls it bace."""
    known = {record["download_name"]: name for name, record in ogb.catalogue().items()}
    for word in (folder, listing.path.absolute().stem):
        if name := (match[0] if (match := ogb.OGB_NAME.search(word)) else known.get(word.lower())):
            return ogb.describe(name)
    raise DataError(
        f"{listing.path} has OGB's layout, but does not say which set it is. "
        "Name the folder after the set, as in ogbg_molbace."
    )


def _ogb_split(dataset: Any, name: str) -> Split | None:
    # The split counts the graphs of the whole set, so a slice or a shuffle of it has none.
    if not hasattr(dataset, "get_idx_split") or list(dataset.indices()) != [*range(dataset.len())]:
        return None
    split = dataset.get_idx_split()
    return check_split(name, Split(*(to_numpy(split[part]) for part in _OGB_SPLITS)))


def _as_cell(value: Any) -> Any:
    """Returns one value, or a tuple of several. Long arrays are features, and not labels."""
    if np.prod(getattr(value, "shape", ())) > 10_000:
        return None
    values = as_list(value)
    return values[0] if len(values) == 1 else tuple(values)
