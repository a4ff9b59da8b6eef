"""``Chunk``. Pickled chunks name this module."""

from abc import ABCMeta
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from pyg_setpool import _compat


class _Pair(NamedTuple):
    x: Tensor
    index: Tensor | None = None  # type: ignore[assignment]  # hides tuple.index


class Chunk(_Pair, metaclass=ABCMeta):
    """Some elements ``x`` ``[N, *]``, the set of each, ``index`` ``[N]``, and their ``weight``
    ``[N]``. ``None`` means set 0, and weight 1. Each may be a tensor, an array or an h5py dataset.

    It unpacks into two values, ``x, index = chunk``, and has the methods of that named tuple.

    Examples:
        >>> import torch
        >>> chunk = Chunk(torch.zeros(2, 8), weight=torch.tensor([1.0, 3.0]))
        >>> x, index = chunk
        >>> chunk._replace(x=x + 1).weight
        tensor([1., 3.])
    """

    __slots__ = ()

    def __new__(cls, x: Any, index: Any = None, *, weight: Any = None) -> "Chunk":
        if weight is None:
            return tuple.__new__(cls, (x, index))
        return _WeightedChunk(x, index, weight=weight)  # type: ignore[return-value]

    @property
    def weight(self) -> Tensor | None:
        return None

    def _replace(self, **changes: Any) -> "Chunk":  # type: ignore[misc]
        return _replaced(self, type(self), changes)


@Chunk.register
@dataclass(frozen=True, repr=False)
class _WeightedChunk:
    """Not a tuple, since torch rebuilds a named tuple from what it unpacks to, as a ``DataLoader``
    does, and so would lose the weight. Other objects it leaves whole."""

    x: Any
    index: Any
    weight: Any = field(kw_only=True)

    _fields = _Pair._fields

    def __iter__(self) -> Iterator[Any]:
        return iter((self.x, self.index))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, place: int | slice) -> Any:
        return (self.x, self.index)[place]

    def _asdict(self) -> dict[str, Any]:
        return {"x": self.x, "index": self.index, "weight": self.weight}

    def _replace(self, **changes: Any) -> Chunk:
        return _replaced(self, Chunk, changes)

    def pin_memory(self) -> Chunk:
        """A ``DataLoader`` with ``pin_memory=True`` calls it."""
        tensors = {name: v for name, v in self._asdict().items() if isinstance(v, Tensor)}
        return self._replace(**{name: tensor.pin_memory() for name, tensor in tensors.items()})

    def __repr__(self) -> str:
        return f"Chunk(x={self.x!r}, index={self.index!r}, weight={self.weight!r})"


def _replaced(chunk: Any, kind: type[Chunk], changes: dict[str, Any]) -> Chunk:
    values = {"x": chunk.x, "index": chunk.index, "weight": chunk.weight}
    if unknown := [name for name in changes if name not in values]:
        raise ValueError(f"A Chunk has no field {unknown[0]!r}. Name x, index or weight")
    x, index, weight = (values | changes).values()
    return Chunk.__new__(kind, x, index, weight=weight)


def _collate(rows: list[Any], *, collate_fn_map: Any = None) -> Chunk:
    """``default_collate`` for rows that are chunks."""
    xs, indices = zip(*rows, strict=True)
    columns = {"x": xs, "index": indices, "weight": [getattr(row, "weight", None) for row in rows]}
    stacked = {}
    for name, values in columns.items():
        if missing := sum(value is None for value in values):
            if missing < len(rows):
                raise ValueError(
                    f"Expected '{name}' in all the chunks of a batch or in none, but {missing} of "
                    f"{len(rows)} lack it. Give it to all; None stands for index 0 and weight 1"
                )
        else:
            stacked[name] = _compat.collate(values, collate_fn_map=collate_fn_map)
    return rows[0]._replace(**stacked)


_compat.COLLATORS[Chunk] = _collate
