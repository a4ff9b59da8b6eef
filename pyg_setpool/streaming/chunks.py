"""What counts as a chunk, and how to tell that a second pass gave the same ones."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ODD = 0x5851F42D4C957F2D


class Chunk(NamedTuple):
    """Some elements ``x`` ``[N, *]``, and the set of each, ``index`` ``[N]``; ``None`` is set 0."""

    x: Tensor
    index: Tensor | None = None  # type: ignore[assignment]  # hides tuple.index


def select(chunk: Chunk, rows: Tensor | None) -> Chunk:
    """The given rows, or all of them."""
    if rows is None:
        return chunk
    return _map(lambda values: values.index_select(0, rows.to(values.device)), chunk)


def move(chunk: Chunk, device: torch.device) -> Chunk:
    return _map(lambda values: values.to(device), chunk)


def _map(function: Callable[[Tensor], Tensor], chunk: Chunk) -> Chunk:
    return Chunk(function(chunk.x), None if chunk.index is None else function(chunk.index))


def check_source(chunks: Any) -> None:
    matrix = isinstance(chunks, Tensor | np.ndarray) and chunks.ndim < 3
    iterable = isinstance(chunks, Iterable) or hasattr(chunks, "__getitem__")
    if matrix or isinstance(chunks, Chunk | Data) or not iterable:
        raise TypeError(
            f"Expected a list or loader of chunks, got one {type(chunks).__name__}. "
            f"Pass [chunk], or cut a tensor with x.split(4096)"
        )


def inputs_among(chunks: list[Any]) -> dict[int, Tensor]:
    """The elements that need a gradient, by their chunk's place. It reads no mapped array."""
    tensors = enumerate(getattr(item, "x", item) for item in chunks)
    return {i: x for i, x in tensors if isinstance(x, Tensor) and x.requires_grad}


def as_chunk(item: Any) -> Chunk:
    if isinstance(item, Tensor | np.ndarray):
        item = Chunk(item)  # type: ignore[arg-type]
    elif isinstance(item, Data):
        item = Chunk(item.x, item.batch)
    elif not isinstance(item, Chunk):
        raise TypeError(
            f"Expected a chunk to be a tensor, an array, a Chunk or a PyG Data, got "
            f"{type(item).__name__}. A loader's (x, y) would pass for (x, index), so give x alone, "
            f"or Chunk(x, index)"
        )
    x = _as_tensor("x", item.x)
    index = None if item.index is None else _as_tensor("index", item.index)
    if index is not None and index.shape != x.shape[:1]:
        raise ValueError(
            f"Expected a chunk's 'index' to have one entry for each of its {x.size(0)} elements, "
            f"got shape {list(index.shape)}. Cut both at the same places"
        )
    return Chunk(x, index)


def _as_tensor(name: str, value: Any) -> Tensor:
    if isinstance(value, np.ndarray):  # torch cannot share memory that is mapped read-only
        value = torch.from_numpy(np.require(value, requirements=["C", "W"]))
    if not isinstance(value, Tensor) or value.dim() == 0 or value.layout != torch.strided:
        came = f"{value.layout} {list(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise TypeError(
            f"Expected a chunk's '{name}' to be a dense tensor with a row for each element, got "
            f"{came[:60]}. Convert it with torch.as_tensor or to_dense()"
        )
    return value


class Digest:
    """A running checksum of chunks. It stays on their device, which therefore never waits."""

    def __init__(self) -> None:
        self.value = torch.zeros((), dtype=torch.long, device="cpu")

    def add(self, chunk: Chunk) -> None:
        # Row sums notice any new order of the elements, and column sums one of the channels.
        x = chunk.x.detach().reshape(chunk.x.size(0), -1)
        bits = _bits(x)
        parts = [_bits(x.sum(1)), bits.sum(0, dtype=bits.dtype)]
        if chunk.index is not None:
            parts.append(chunk.index.to(x.device))
        words = torch.cat([part.long() for part in parts])
        place = torch.arange(1, words.size(0) + 1, device=x.device)
        self.value = (self.value.to(x.device) + ((words ^ (words >> 32)) * place).sum()) * _ODD

    def matches(self, other: "Digest") -> bool:
        return int(self.value) == int(other.value)


def _bits(x: Tensor) -> Tensor:
    return x.view(_BITS[x.element_size()])
