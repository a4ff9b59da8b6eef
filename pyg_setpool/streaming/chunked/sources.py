"""What ``pool_chunks`` takes as a chunk, and as a source of chunks."""

import sys
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_setpool.segments import to_device_async
from pyg_setpool.streaming.chunks import Chunk

FieldKey = tuple[int, str]  # a chunk's position in its source, and the name of a field
_BLOCK_ROWS = 4096


def fields_of(chunk: Chunk) -> dict[str, Any]:
    """Returns the fields that are not None."""
    return {name: value for name, value in chunk._asdict().items() if value is not None}


def map_chunk(function: Callable[[Any], Any], chunk: Chunk) -> Chunk:
    return Chunk(**{name: function(value) for name, value in fields_of(chunk).items()})


def select(chunk: Chunk, rows: Tensor | None) -> Chunk:
    """Selects ``rows``, a tensor on the host, from each field. None selects all."""
    if rows is None:
        return chunk
    return map_chunk(lambda values: values.index_select(0, to_device_async(rows, values)), chunk)


def fields_requiring_grad(chunk: Chunk) -> dict[str, Tensor]:
    return {n: v for n, v in fields_of(chunk).items() if isinstance(v, Tensor) and v.requires_grad}


def as_source(chunks: Any) -> Any:
    """Checks the ``chunks`` argument, and returns an iterable of chunks."""
    if isinstance(chunks, Chunk) and _is_dataset(chunks.x) and chunks.x.ndim > 0:
        return _Blocks(chunks)
    if _is_dataset(chunks) and 0 < chunks.ndim < 3:
        return _Blocks(Chunk(chunks))
    matrix = isinstance(chunks, Tensor | np.ndarray) and chunks.ndim < 3
    iterable = isinstance(chunks, Iterable) or hasattr(chunks, "__getitem__")
    if matrix or isinstance(chunks, Chunk | Data) or not iterable:
        got = "Chunk" if isinstance(chunks, Chunk) else type(chunks).__name__
        raise TypeError(
            f"Expected a list or loader of chunks, got one {got}. "
            f"Pass [chunk], or split it: [x[i : i + 4096] for i in range(0, len(x), 4096)]"
        )
    # The caller's list may change before the backward pass.
    return list(chunks) if isinstance(chunks, list | tuple) else chunks


class _Blocks:
    """One h5py dataset, a few rows at a time. Slicing it all at once would read it all."""

    def __init__(self, whole: Chunk) -> None:
        for name, values in fields_of(whole).items():
            if name != "x":
                _check_column(name, np.shape(values), len(whole.x))
        self._whole = whole

    def __iter__(self) -> Iterator[Chunk]:
        for start in range(0, max(len(self._whole.x), 1), _BLOCK_ROWS):
            yield map_chunk(itemgetter(slice(start, start + _BLOCK_ROWS)), self._whole)


def _is_dataset(value: Any) -> bool:
    h5py = sys.modules.get("h5py")  # whoever holds a dataset has imported it
    return h5py is not None and isinstance(value, h5py.Dataset)


def inputs_requiring_grad(chunks: list[Any]) -> dict[FieldKey, Tensor]:
    """Finds the elements and weights that need a gradient, without reading any array."""
    found: dict[FieldKey, Tensor] = {}
    for step, item in enumerate(map(_unwrap, chunks)):
        chunk = item if isinstance(item, Chunk) else Chunk(getattr(item, "x", item))
        found |= {(step, name): tensor for name, tensor in fields_requiring_grad(chunk).items()}
    return found


def _unwrap(item: Any) -> Any:
    """A loader over ``TensorDataset(x)`` gives ``[x]``."""
    return item[0] if isinstance(item, list | tuple) and len(item) == 1 else item


def as_chunk(item: Any) -> Chunk:
    """Converts an item of the source to a ``Chunk`` of tensors, reading arrays and datasets."""
    item = _unwrap(item)
    if isinstance(item, Tensor | np.ndarray) or _is_dataset(item):
        item = Chunk(item)
    elif isinstance(item, Data):
        item = Chunk(item.x, item.batch)
    elif not isinstance(item, Chunk):
        raise TypeError(
            f"Expected a chunk to be a tensor, an array, an h5py dataset, a Chunk or a PyG Data, "
            f"got {type(item).__name__}. A loader's (x, y) would be mistaken for (x, index), so "
            f"give x alone, or Chunk(x, index), as a loader does with "
            f"collate_fn=lambda rows: Chunk(*default_collate(rows))"
        )
    x = _as_tensor("x", item.x)
    columns = {name: _as_tensor(name, v) for name, v in fields_of(item).items() if name != "x"}
    for name, column in columns.items():
        _check_column(name, column.shape, x.size(0))
    return Chunk(x, **columns)


def _check_column(name: str, shape: tuple[int, ...], num_rows: int) -> None:
    if shape != (num_rows,):
        raise ValueError(
            f"Expected a chunk's '{name}' to have one entry for each of its {num_rows} elements, "
            f"got shape {list(shape)}. Split both at the same rows, and flatten a column"
        )


def _as_tensor(name: str, value: Any) -> Tensor:
    if _is_dataset(value):
        value = value[()]
    if isinstance(value, np.ndarray):  # torch cannot share memory that is mapped read-only
        value = torch.from_numpy(np.require(value, value.dtype.newbyteorder("="), ["C", "W"]))
    if not isinstance(value, Tensor) or value.dim() == 0 or value.layout != torch.strided:
        got = f"{value.layout} {list(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise TypeError(
            f"Expected a chunk's '{name}' to be a dense tensor with a row for each element, got "
            f"{got[:60]}. Convert it with torch.as_tensor or to_dense()"
        )
    if name == "weight" and value.is_complex():
        raise TypeError(f"Expected a chunk's 'weight' to be real, got {value.dtype}. Take abs()")
    if name != "x" and value.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return value.long()  # files often store these, and torch can do little with them
    return value
