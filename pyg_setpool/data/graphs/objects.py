"""Graphs that are already in memory: networkx graphs, or a PyG dataset."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch_geometric.data import Data

from pyg_setpool.data.dataset import Source, Split
from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.graphs.attributes import Attributes, distinct, joined, refuse_attributes
from pyg_setpool.data.graphs.dataset import Graphs, labelled_adjacency, sizes_to_ptr
from pyg_setpool.data.graphs.molecules import ogb_files as molecules
from pyg_setpool.data.graphs.networks.flatten import Located, as_cells, flatten, stack
from pyg_setpool.data.tabular.cells import FLOAT32_MAX
from pyg_setpool.data.tabular.folds import check_fold
from pyg_setpool.data.tabular.labels import Blame, choose_target, read_labels

_EXPECTED = "Pass a list of networkx graphs, or a dataset or list of PyG Data objects."
_STRUCTURE = {"x", "pos", "edge_index", "edge_attr", "edge_weight", "num_nodes", "adj_t"}


def read_objects(options: Source) -> Graphs:
    source, task, target = options.dataset, options.task, options.target
    if hasattr(source, "to_data_list"):
        source = source.to_data_list()
    iterable = isinstance(source, Iterable) or hasattr(source, "__getitem__")
    if not iterable or isinstance(source, nx.Graph | Data | Mapping):
        raise DataError(f"A {type(source).__name__} is not a dataset. {_EXPECTED}")
    name = "graphs" if isinstance(source, list | tuple | Iterator) else type(source).__name__
    name = source.name if isinstance(getattr(source, "name", None), str) else name
    items = list(source)
    if not items:
        raise DataError(f"{name} holds no graphs. {_EXPECTED}")

    def blame(graph: int, message: str) -> DataError:
        return DataError(f"{name}, graph {graph}: {message}")

    kind = nx.Graph if isinstance(items[0], nx.Graph) else Data
    for n, item in enumerate(items):
        if not isinstance(item, kind):
            raise blame(n, f"it is a {type(item).__name__}. {_EXPECTED}")
    if kind is Data:
        refuse_attributes(options, "PyG's features")
        records = [{k: v for k, v in item.items() if k not in _STRUCTURE} for item in items]
        fields = _from_pyg(items, blame, ogb := _ogb_record(name, items[0], options), options, name)
        if ogb:
            task = task or molecules.task_of(ogb)
            fields |= {"ogb_name": ogb["name"], "split": _own_split(source, name)}
    else:
        records = [{str(key): value for key, value in item.graph.items()} for item in items]
        sources = [Located(item, partial(_where, name, n)) for n, item in enumerate(items)]
        fields = flatten(name, sources, options)
    if options.like:
        return Graphs(name=name, **fields, **options.no_labels(len(items)))

    keys = list(dict.fromkeys(key for record in records for key in record))
    if kind is Data and "y" in keys:
        target = target or ("y",)
    chosen = choose_target([key for key in keys if key != "name"], target, name)
    cells = [stack([as_cells(r.get(key)) for r in records], key, blame) for key in chosen]
    if cells[0].shape[1] == 0:
        raise blame(0, f"{quote(chosen[0])} is empty. Give each graph a label.")
    columns = {key: [_scalar(record.get(key)) for record in records] for key in keys}
    return Graphs(
        name=name,
        columns={key: tuple(column) for key, column in columns.items() if any(column)},
        targets=tuple(chosen) if all(part.shape[1] == 1 for part in cells) else (),
        **fields,
        **read_labels(np.hstack(cells), task, blame),
    )


def _where(name: str, graph: int, node: Hashable) -> str:
    return f"{name}, graph {graph}: node {quote(node)}"


def _scalar(value: Any) -> str:
    if isinstance(value, torch.Tensor | np.ndarray):
        value = value.item() if np.prod(value.shape) == 1 else None
    return str(value) if isinstance(value, str | int | float | np.generic) else ""


def _ogb_record(name: str, first: Data, source: Source) -> dict[str, str] | None:
    """ogb's record, unless a transform has replaced the features that its encoders take."""
    codes = [first.x, first.edge_attr]
    widths = [c.shape[1:] for c in codes if torch.is_tensor(c) and not c.is_floating_point()]
    intact = widths == [(9,), (3,)]
    if intact and source.like and source.features == "atoms":
        name = "ogbg-molhiv"  # every set has the same features
    return molecules.describe(name) if intact and molecules.NAME.fullmatch(name) else None


def _own_split(dataset: Any, name: str) -> Split | None:
    # The split counts the graphs of the whole set, so a slice or a shuffle of it has none.
    if not hasattr(dataset, "get_idx_split") or list(dataset.indices()) != [*range(dataset.len())]:
        return None
    split = dataset.get_idx_split()
    return check_fold(name, Split(*(_numpy(split[part]) for part in ("train", "valid", "test"))))


def _from_pyg(
    items: list[Data], blame: Blame, ogb: dict[str, str] | None, source: Source, name: str
) -> dict[str, Any]:
    key = next((key for key in ("x", "pos") if any(key in item for item in items)), None)
    rows: list[np.ndarray] = []
    sizes, edges, start = [], [], 0
    for n, item in enumerate(items):
        size = item.num_nodes or 0
        if "adj_t" in item and "edge_index" not in item:
            raise blame(n, "it has adj_t but no edge_index. Leave out ToSparseTensor.")
        pairs = _numpy(item.edge_index) if "edge_index" in item else np.empty((2, 0), np.int64)
        if pairs.size and (pairs.ndim != 2 or len(pairs) != 2 or pairs.dtype.kind not in "iu"):
            raise blame(n, f"edge_index is {pairs.dtype} {pairs.shape}. Make it integers [2, E].")
        if (outside := pairs[(pairs < 0) | (pairs >= size)]).size:
            raise blame(n, f"an edge leads to node {outside[0]}. Use the numbers 0 to {size - 1}.")
        if key:
            rows.append(_features(item, key, rows[0].shape[1] if rows else None, partial(blame, n)))
        edges.append(pairs.reshape(2, -1).T.astype(np.int64) + start)
        sizes.append(size)
        start += size
    if start == 0:
        raise blame(0, "no graph has a node. Set x or num_nodes.")
    adjacency, origin = labelled_adjacency(np.concatenate(edges), start)
    fields = {"ptr": sizes_to_ptr(np.array(sizes)), "adjacency": adjacency}

    x = np.concatenate(rows) if rows else np.empty(0)
    if ogb:
        bonds = np.concatenate([_numpy(item.edge_attr) for item in items])
        return fields | {"atoms": x.astype(np.int64), "bonds": bonds[origin].astype(np.int64)}
    parts = [_columns(Attributes(source, name, "node"), x, key == "x").fields()]
    if source.edge_features and all("edge_attr" in item for item in items):
        values = np.concatenate([_numpy(item.edge_attr) for item in items])
        if len(values) != sum(map(len, edges)) or not np.isfinite(values).all():
            raise DataError(f"{name}: edge_attr must have one row of finite numbers for each edge.")
        parts.append(_columns(Attributes(source, name, "edge"), values, True).fields(origin))
    return fields | joined(*parts)


def _columns(found: Attributes, x: np.ndarray, categorical: bool) -> Attributes:
    if x.size and categorical and x.dtype.kind in "iu":
        found.add("labels", "labels", lambda: distinct(x.reshape(len(x), -1)))
    elif x.size:
        found.add("attributes", "attributes", lambda: x.reshape(len(x), -1).astype(np.float32))
    return found


def _features(
    item: Data, key: str, width: int | None, blame: Callable[[str], DataError]
) -> np.ndarray:
    if key not in item:
        raise blame(f"it lacks {key}. Give it to every graph, or to none.")
    x = _numpy(item[key])
    x = x.reshape(len(x), int(np.prod(x.shape[1:])))
    expected = item.num_nodes, x.shape[1] if width is None else width
    if x.shape != expected:
        raise blame(f"{key} has shape {x.shape}, not {expected}. Give it one row per node.")
    if not (finite := np.abs(x) <= FLOAT32_MAX).all():
        node, column = np.argwhere(~finite)[0]
        raise blame(f"{key}[{node}, {column}] is {x[node, column]}. Make it a finite number.")
    return x


def _numpy(value: Any) -> np.ndarray:
    if not torch.is_tensor(value):
        return np.asarray(value)
    value = value.detach().cpu()
    value = value if value.layout == torch.strided else value.to_dense()
    return np.asarray((value.float() if value.is_floating_point() else value).numpy())
