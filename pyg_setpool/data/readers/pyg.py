"""PyG's `Data` objects."""

from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from pyg_setpool.data.errors import DataError, quote_all
from pyg_setpool.data.readers.cells import FLOAT32_MAX
from pyg_setpool.data.readers.raw import DIRECTION, Attribute, RawGraphs, sizes_to_ptr

STRUCTURE = {"x", "pos", "edge_index", "edge_attr", "edge_weight", "num_nodes", "adj_t"}


def from_pyg(items: list[Data], name: str) -> RawGraphs:
    """Integers in `x` and `edge_attr` are labels, and floats and `pos` are attributes."""
    ptr = sizes_to_ptr([item.num_nodes or 0 for item in items])
    pairs = [_edges(item, f"{name}, graph {n}") for n, item in enumerate(items)]
    edges = np.concatenate([one + start for one, start in zip(pairs, ptr, strict=False)])
    x, pos = (_stack(items, key, np.diff(ptr), name) for key in ("x", "pos"))
    counts = list(map(len, pairs))
    edge_attr, weights = (_stack(items, key, counts, name) for key in ("edge_attr", "edge_weight"))

    nodes, edge_attributes, left_out = _attributes(x), _attributes(edge_attr), []
    if pos is not None and (x is None or not np.array_equal(x[:, -pos.shape[1] :], pos)):
        nodes["attributes" if x is None else "pos"] = Attribute.of_array(pos, "attributes")
    if weights is not None:
        edge_attributes["weights"] = Attribute.of_array(weights, "attributes")
        if weights.shape[1] > 1 or (weights < 0).any():
            weights, left_out = None, ["edge_weight, which is not one number from 0 up per edge"]
    if _is_directed(edges, ptr[-1], weights):
        left_out.append(DIRECTION)
    if others := _other_tensors(items):
        left_out.append(f"{quote_all(others)}. Put node features in x")

    is_molecules = all(
        array is not None and array.dtype.kind in "iu" and array.shape[1] == width
        for array, width in ((x, 9), (edge_attr, 3))
    )
    return RawGraphs(
        ptr,
        edges,
        nodes,
        edge_attributes,
        edge_weights=None if weights is None else weights[:, 0].astype(np.float32),
        atoms=x if is_molecules else None,
        bonds=edge_attr if is_molecules else None,
        left_out=left_out,
    )


def decode_one_hot(
    x: Attribute, widths: dict[str, int], labels: dict[str, list[list[str]]]
) -> dict[str, Attribute]:
    """Splits the features of PyG's `TUDataset` into the attributes and labels of the TU files.

    PyG appends a one-hot block per column of labels, which spans its smallest to its largest
    value. Features of any other form are returned as they are.
    """
    values, unchanged = x.numbers(), {"attributes": x}
    if not all(name.lstrip("-").isdecimal() for names in labels["labels"] for name in names):
        return unchanged
    ranges = [np.arange(int(names[0]), int(names[-1]) + 1) for names in labels["labels"]]
    real = values.shape[1] - sum(map(len, ranges))
    if real not in (0, widths.get("attributes", 0)):
        return unchanged
    attributes, *blocks = np.split(values, np.cumsum([real, *map(len, ranges)])[:-1], axis=1)
    if not all(np.isin(block, [0, 1]).all() and (block.sum(axis=1) == 1).all() for block in blocks):
        return unchanged
    codes = np.stack([block.argmax(axis=1) for block in blocks], 1) + [one[0] for one in ranges]
    found = {"labels": Attribute.of_array(codes, "labels")}
    return found | ({"attributes": Attribute.of_array(attributes, "attributes")} if real else {})


def to_numpy(value: Any) -> np.ndarray:
    if not torch.is_tensor(value):
        return np.asarray(value)
    value = value.detach().cpu().to_dense()
    return (value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy()


def _edges(item: Data, location: str) -> np.ndarray:
    """Returns `[E, 2]`."""
    if "edge_index" not in item and "adj_t" in item:
        raise DataError(f"{location}: it has adj_t but no edge_index. Leave out ToSparseTensor.")
    pairs = to_numpy(item.edge_index) if "edge_index" in item else np.empty((2, 0), np.int64)
    if pairs.size and (pairs.ndim != 2 or len(pairs) != 2 or pairs.dtype.kind not in "iu"):
        found = f"{pairs.dtype} {pairs.shape}"
        raise DataError(f"{location}: edge_index is {found}. Make it integers [2, E].")
    size = item.num_nodes or 0
    if (outside := pairs[(pairs < 0) | (pairs >= size)]).size:
        remedy = f"Use the numbers 0 to {size - 1}."
        raise DataError(f"{location}: an edge leads to node {outside[0]}. {remedy}")
    return pairs.reshape(2, -1).T.astype(np.int64)


def _stack(items: list[Data], key: str, counts: Any, name: str) -> np.ndarray | None:
    """Returns the attribute `key` of all graphs as `[rows, columns]`, or None if they lack it."""
    arrays: list[np.ndarray] = []
    unit = "edge" if key.startswith("edge") else "node"
    for n, item in enumerate(items if any(key in item for item in items) else []):
        if key not in item and counts[n] == 0:
            continue
        location = f"{name}, graph {n}"
        if key not in item:
            raise DataError(f"{location}: it lacks {key}. Give it to all graphs, or to none.")
        x = to_numpy(item[key])
        x = x.reshape(len(x), int(np.prod(x.shape[1:])))
        if x.shape != (expected := (int(counts[n]), (arrays[0] if arrays else x).shape[1])):
            cause = f"{key} has shape {x.shape}, not {expected}"
            raise DataError(f"{location}: {cause}. Give it one row per {unit}.")
        if not (finite := np.abs(x) <= FLOAT32_MAX).all():
            row, column = np.argwhere(~finite)[0]
            cause = f"{key}[{row}, {column}] is {x[row, column]}"
            raise DataError(f"{location}: {cause}. Make it a finite number.")
        arrays.append(x)
    return np.concatenate(arrays) if arrays and arrays[0].shape[1] else None


def _attributes(values: np.ndarray | None) -> dict[str, Attribute]:
    if values is None:
        return {}
    kind = "labels" if values.dtype.kind in "iu" else "attributes"
    return {kind: Attribute.of_array(values, kind)}


def _is_directed(edges: np.ndarray, num_nodes: int, weights: np.ndarray | None) -> bool:
    """Whether some edge has no reverse edge of the same weight."""
    (forward, first), (backward, other) = (
        np.unique(ends @ [num_nodes, 1], return_index=True) for ends in (edges, edges[:, ::-1])
    )
    if not np.array_equal(forward, backward):
        return True
    return weights is not None and not np.allclose(weights[first], weights[other])


def _other_tensors(items: list[Data]) -> list[str]:
    """Returns the names of further attributes with several values, such as `z` or `face`."""
    largest = max(items, key=lambda item: item.num_nodes or 0)
    sizes = {largest.num_nodes, largest.num_edges} - {0, 1}
    return [
        key
        for key, value in largest.items()
        if key not in {*STRUCTURE, "y"}
        and (key == "face" or sizes & set(getattr(value, "shape", ())[:1]))
    ]
