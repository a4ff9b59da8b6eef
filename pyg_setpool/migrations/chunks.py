"""Weighted chunks that were pickled while ``Chunk`` was a pair."""

from collections.abc import Iterator
from typing import Any

from pyg_setpool.streaming.chunks import Chunk


class WeightedChunk(Chunk):
    """A ``Chunk`` that keeps its fields in ``__dict__``.

    These pickles create an empty object and then fill in its ``__dict__``, which a plain tuple
    does not allow. Every copy of this object is a plain ``Chunk``.
    """

    x = index = weight = None  # type: ignore[assignment]  # so that __dict__ takes precedence
    _make = Chunk._make  # type: ignore[assignment]

    def __new__(cls, *fields: Any) -> Any:
        return Chunk(*fields) if fields else tuple.__new__(cls, (None, None, None))

    def __iter__(self) -> Iterator[Any]:
        return iter((self.x, self.index, self.weight))

    def __getitem__(self, key: Any) -> Any:
        return tuple(self)[key]

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: Any) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Chunk, tuple(self)

    def __repr__(self) -> str:
        return repr(Chunk(*self))
