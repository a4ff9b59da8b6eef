"""``Chunk``. Pickled chunks name this module, so it must not move."""

from typing import Any, NamedTuple


class Chunk(NamedTuple):
    """Some elements of one or more sets. Each field may be a tensor, an array or an h5py dataset.

    Attributes:
        x: The elements, ``[N, *]``.
        index: The set of each element, ``[N]``. ``None`` means set 0.
        weight: The weight of each element, ``[N]``. ``None`` means 1.

    Examples:
        >>> import torch
        >>> x, index, weight = Chunk(torch.zeros(2, 8), weight=torch.tensor([1.0, 3.0]))
        >>> index, weight
        (None, tensor([1., 3.]))
    """

    x: Any
    index: Any = None  # type: ignore[assignment]  # hides tuple.index
    weight: Any = None


def __getattr__(name: str) -> Any:
    if name == "_WeightedChunk":  # which older pickles ask for
        from pyg_setpool.migrations.chunks import WeightedChunk

        return WeightedChunk
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
